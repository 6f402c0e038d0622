import numpy as np
import pytest
from exchange.conformance import cases, judge, operator_of, page


@pytest.fixture(scope="module")
def verdicts():
    return [judge(case) for case in cases()]


def test_no_node_test_gets_a_wrong_answer(verdicts):
    pairs = zip(cases(), verdicts, strict=True)
    assert {case.name: reason for case, (verdict, reason) in pairs if verdict == "wrong"} == {}


def test_at_least_1600_node_tests_pass(verdicts):
    assert sum(verdict == "pass" for verdict, _ in verdicts) >= 1600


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
