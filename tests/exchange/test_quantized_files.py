"""Whole files from ONNX Runtime's quantiser and optimiser: run at other sizes, and exported."""

import logging
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from exchange.exported import runner
from exchange.one_node import model_of, normal, run
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 8, 3, padding=1), nn.Linear(16, 40)
        self.depthwise, self.gate = nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(8, 8, 1)

    def forward(self, x):
        x = F.max_pool2d(self.stem(x).relu(), 2)
        y = F.leaky_relu(self.depthwise(x)) + x
        return self.head(
            F.adaptive_avg_pool2d(wg.cat([y * self.gate(y).sigmoid(), x], 1), 1).flatten(1)
        )


def images(batch, side=8):
    return normal(np.random.default_rng(batch), batch, 3, side, side)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self._feeds = ({"x": image[None]} for image in images(4))

    def get_next(self):
        return next(self._feeds, None)


def write(folder, form, **free):
    """Weights have 7 bits, so that ONNX Runtime's sums do not saturate."""
    wg.manual_seed(0)
    floats, path = folder / "floats.onnx", folder / f"{form}.onnx"
    wg.onnx.export(Network(), (images(1),), floats, input_names=["x"], **free)
    logging.disable(logging.WARNING)  # it advises to preprocess
    try:
        if form == "dynamic":
            quantization.quantize_dynamic(floats, path, weight_type=QuantType.QUInt8)
        else:
            quantization.quantize_static(
                floats,
                path,
                Calibration(),
                QuantFormat.QOperator if form == "operators" else QuantFormat.QDQ,
                per_channel=True,
                reduce_range=True,
                activation_type=QuantType.QInt8 if form == "signed" else QuantType.QUInt8,
            )
    finally:
        logging.disable(logging.NOTSET)
    return path


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def assert_near(actual, expected):
    """One level of the output is about a hundredth of its largest value."""
    gaps = abs(np.asarray(actual) - expected) / abs(expected).max()
    assert gaps.max() < 0.025 and gaps.mean() < 0.002


FORMS = pytest.mark.parametrize("form", ["unsigned", "signed", "operators", "dynamic"])


@FORMS
def test_a_file_runs_at_any_size_and_exports_as_it_came(form, tmp_path):
    path, again = write(tmp_path, form, dynamic_axes={"x": [0, 2, 3]}), tmp_path / "again.onnx"
    module, peer = wg.onnx.load(path), runner(path, check=False)
    wg.onnx.export(module, (images(2),), again)
    before, after = operators(path), operators(again)
    kept = "Conv", "ConvInteger", "DynamicQuantizeLinear", "QLinearConv"
    kept += ("DequantizeLinear", "QuantizeLinear") if before["Conv"] else ()
    assert [after[each] for each in kept] == [before[each] for each in kept]
    assert not any(node.domain for node in onnx.load(again).graph.node)
    traced, exported = wg.function(module), runner(again)
    for x in (images(2), images(5, side=11)):
        (expected,) = peer(x)
        assert_near(traced(x).detach().numpy(), expected)
        assert_near(exported(x)[0], expected)


@FORMS
def test_a_file_for_one_sample_takes_a_batch(form, tmp_path):
    path, x = write(tmp_path, form), images(3)
    module, peer = wg.onnx.load(path), runner(path, check=False)
    expected = np.concatenate([peer(image[None])[0] for image in x])
    assert_near(module(x).detach().numpy(), expected)
    if form == "dynamic":  # its scales depend on all the samples
        with pytest.raises(wg.GraphError, match="DynamicQuantizeLinear"):
            wg.onnx.export(module, (x,), tmp_path / "again.onnx", dynamic_batch=True)
    else:
        wg.onnx.export(module, (x,), tmp_path / "again.onnx", dynamic_batch=True)
        assert_near(runner(tmp_path / "again.onnx")(x)[0], expected)


def test_a_file_that_onnx_runtime_has_optimised_keeps_its_weights(tmp_path):
    write(tmp_path, "dynamic")
    options, path = onnxruntime.SessionOptions(), tmp_path / "fused.onnx"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    (expected,) = onnxruntime.InferenceSession(tmp_path / "floats.onnx", options).run(
        None, {"x": images(1)}
    )
    module = wg.onnx.load(path)
    assert operators(path)["FusedConv"] == 3
    assert dict(module.named_parameters()).keys() == dict(Network().named_parameters()).keys()
    np.testing.assert_allclose(module(images(1)).detach().numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("x_type", [np.uint8, np.int8])
@pytest.mark.parametrize("weight_type", [np.uint8, np.int8])
def test_exported_sums_are_exact_for_any_signs_and_zero_points(x_type, weight_type, tmp_path):
    rng = np.random.default_rng(0)

    def levels(dtype, *shape):
        return rng.choice([np.iinfo(dtype).min, 3, np.iinfo(dtype).max], shape).astype(dtype)

    for operator, shapes, attributes in (
        ("ConvInteger", [(2, 4, 5, 6), (6, 2, 3, 2), (), (6,)], {"group": 2, "pads": [1, 0, 2, 1]}),
        ("MatMulInteger", [(5, 33), (33, 7), (5,), (7,)], {}),
        ("MatMulInteger", [(2, 5, 33), (2, 33, 7), (), (2, 1, 7)], {}),
    ):
        inputs = [levels(t, *s) for t, s in zip([x_type, weight_type] * 2, shapes, strict=True)]
        module = wg.onnx.load(model_of(operator, 18, inputs, **attributes))
        wg.onnx.export(module, tuple(inputs), tmp_path / "sums.onnx")
        expected = run(operator, 18, *inputs, **attributes)
        np.testing.assert_array_equal(
            runner(tmp_path / "sums.onnx")(*inputs), expected, strict=True
        )
