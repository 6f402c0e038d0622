import re

import numpy as np
import onnx
import pytest
from exchange.conformance import cases, judge, operator_of, page

REFUSED_OPERATORS = {"DequantizePacked", "ImageDecoder", "TfIdfVectorizer"}
REFUSED_CASE = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
NEWEST_PINNED_OPSET = 29  # what ONNX defines later may be refused
# ONNX has changed what these expect. With each is a release whose version of it must pass.
ERRATA = {
    r"test_l2normalization_axis_0": (1, 21),
    r"test_qlinearmatmul_[23]D_int8_float(16|32)": (1, 23),
    r"test_maxunpool_export_with_output_shape": (1, 24),
    r"test_resize_downsample_scales_(cubic|linear)_align_corners": (1, 24),
}
RELEASE = tuple(map(int, onnx.__version__.split(".")[:2]))


@pytest.fixture(scope="module")
def verdicts():
    outdated = "|".join(pattern for pattern, release in ERRATA.items() if release > RELEASE)
    return [(case, *judge(case)) for case in cases() if not re.fullmatch(outdated, case.name)]


def test_no_node_test_gets_a_wrong_answer(verdicts):
    assert {case.name: reason for case, verdict, reason in verdicts if verdict == "wrong"} == {}


def test_exactly_the_pinned_node_tests_are_refused(verdicts):
    pinned = [
        (case, verdict)
        for case, verdict, _ in verdicts
        if max(opset.version for opset in case.model.opset_import) <= NEWEST_PINNED_OPSET
    ]
    expected = {case.name for case, _ in pinned if operator_of(case) in REFUSED_OPERATORS}
    refused = {case.name for case, verdict in pinned if verdict == "refused"}
    assert refused == expected | {REFUSED_CASE}


def test_the_judge_notices_a_wrong_value(monkeypatch):
    case = next(case for case in cases() if case.name == "test_add")
    inputs, (expected,) = case.data_sets[0]
    monkeypatch.setattr(case, "data_sets", [(inputs, [expected + np.float32(0.01)])])
    assert judge(case)[0] == "wrong"


def test_the_page_counts_by_operator():
    is_softmax = [operator_of(case) == "Softmax" for case in cases()]
    text = page(["refused" if each else "pass" for each in is_softmax])
    count = sum(case.name.startswith("test_softmax") for case in cases())
    assert f"| Softmax | 0 | 0 | {count} | 0 |" in text
    assert f"| all | {len(is_softmax) - count:,} | 0 | {count} | 0 |" in text
