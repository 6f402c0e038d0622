"""Imported quantised operators, and whole models from ONNX Runtime's quantiser."""

import numpy as np
import onnx
import onnxruntime
import pytest
from exchange.one_node import agree, normal, run
from graph.programs import kinds, steps
from onnx.reference import ReferenceEvaluator

import wingrad as wg
from wingrad import nn
from wingrad.backends.cpu import runtime
from wingrad.backends.cpu.launches import is_native
from wingrad.nn import functional as F


def levels(rng, dtype, *shape):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(rng, *shape):
    return rng.uniform(0.01, 0.02, shape).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((), {}), ((5,), {}), ((3,), {"axis": -1}), ((2, 3, 3), {"block_size": 2})],
)
def test_there_and_back(dtype, shape, attributes):
    rng = np.random.default_rng(0)
    settings = scales(rng, *shape), levels(rng, dtype, *shape)
    agree("QuantizeLinear", 21, normal(rng, 2, 5, 3), *settings, **attributes)
    agree("DequantizeLinear", 21, levels(rng, dtype, 2, 5, 3), *settings, **attributes)


def test_halves_round_to_even_before_the_zero_point_is_added():
    x = np.float32([0.5, 1.5, 2.5, -9, np.inf])
    assert run("QuantizeLinear", 10, x, np.float32(1), np.uint8(1))[0].tolist() == [1, 3, 3, 0, 255]


def test_long_sums_are_exact():
    a, b = np.full((1, 3001), 255, np.uint8), np.full((3001, 1), 251, np.uint8)
    assert run("MatMulInteger", 10, a, b)[0].item() == 255 * 251 * 3001


def test_matrix_products():
    rng = np.random.default_rng(0)
    a, b = levels(rng, np.uint8, 2, 3, 9), levels(rng, np.uint8, 9, 4)
    a_zero, b_zero = np.uint8(120), levels(rng, np.uint8, 4)
    agree("MatMulInteger", 10, a, b, a_zero, b_zero)
    operands = a, scales(rng), a_zero, b, scales(rng, 4), b_zero
    agree("QLinearMatMul", 10, *operands, np.float32(0.1), np.uint8(100))


@pytest.mark.parametrize(("left", "right"), [((9,), (9, 4)), ((3, 9), (9,)), ((3, 9), (2, 9, 4))])
def test_vectors_and_batches_without_zero_points(left, right):
    rng = np.random.default_rng(0)
    a, b = levels(rng, np.uint8, *left), levels(rng, np.int8, *right)
    np.testing.assert_array_equal(run("MatMulInteger", 10, a, b)[0], a.astype(np.int32) @ b)


@pytest.mark.parametrize("shift", [0, 9, -9])
def test_dynamic_quantisation(shift):
    x = normal(np.random.default_rng(0), 3, 50, 7) + np.float32(shift)
    agree("DynamicQuantizeLinear", 11, x, outputs=3, tolerance=0)


def test_convolutions_pad_with_the_zero_point():
    rng = np.random.default_rng(0)
    x, weight = levels(rng, np.uint8, 2, 4, 6, 5), levels(rng, np.uint8, 6, 2, 3, 3)
    zero, attributes = np.uint8(120), {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1]}
    agree("ConvInteger", 10, x, weight, zero, zero, **attributes)
    operands = x, scales(rng), zero, weight, scales(rng, 6), zero, np.float32(0.1), zero
    agree("QLinearConv", 10, *operands, levels(rng, np.int16, 6).astype(np.int32), **attributes)


def test_scales_must_fit_the_axis():
    with pytest.raises(wg.ShapeError, match=r"needs scales and zero points \(3,\)"):
        run("DequantizeLinear", 13, np.zeros((2, 3), np.int8), np.ones(2, np.float32))


class Network(nn.Module):
    """It has a part of each of ResNet, EfficientNet, DenseNet, Inception and U-Net."""

    def __init__(self, up):
        super().__init__()
        self.stem, self.block = nn.Conv2d(3, 12, 3, 2, 1), nn.Conv2d(12, 12, 3, padding=1)
        self.depthwise, self.gate = nn.Conv2d(12, 12, 5, 1, 2, groups=12), nn.Conv2d(12, 12, 1)
        self.norm, self.up = nn.BatchNorm2d(24), up
        self.head = nn.Linear(6, 10)

    def forward(self, x):
        x = F.max_pool2d(self.stem(x).relu(), 3, 2, 1)
        x = (x + self.block(x)).relu()
        y = F.silu(self.depthwise(x))
        y = y * self.gate(F.adaptive_avg_pool2d(y, 1)).sigmoid()
        x = self.up(self.norm(wg.cat([F.avg_pool2d(x, 3, 1, 1), y], 1)).relu())
        return x, self.head(F.adaptive_avg_pool2d(x, 1).flatten(1))


def quantized_by_onnx_runtime(model, x, folder, form="QDQ", dtype="QUInt8"):
    """With 7-bit weights, whose sums it cannot saturate."""
    from onnxruntime import quantization

    source, target = folder / "floats.onnx", folder / "levels.onnx"
    wg.onnx.export(model.eval(), (wg.tensor(x),), source, dynamic_batch=True)
    options = {"per_channel": True, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(source, target, **options)
        return target

    class Batches(quantization.CalibrationDataReader):
        left = iter([{onnx.load(source).graph.input[0].name: x}])

        def get_next(self):
            return next(self.left, None)

    options["activation_type"] = quantization.QuantType[dtype]
    quantization.quantize_static(
        source, target, Batches(), quantization.QuantFormat[form], **options
    )
    return target


def unfused_in_onnx_runtime(path, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {session.get_inputs()[0].name: x})


def assert_rarely_a_step_apart(ours, theirs):
    step = np.diff(np.unique(theirs)).min()
    errors = np.abs(ours - theirs) / step
    assert errors.max() < 2.01 and errors.mean() < 0.05, (errors.max(), errors.mean())


@pytest.mark.parametrize(
    ("form", "dtype"),
    [
        ("QDQ", "QUInt8"),
        pytest.param("QDQ", "QInt8", marks=pytest.mark.slow),
        pytest.param("QOperator", "QUInt8", marks=pytest.mark.slow),
        pytest.param("QOperator", "QInt8", marks=pytest.mark.slow),
    ],
)
def test_a_static_network_stays_in_bytes_and_gives_the_same_on_every_processor(
    form, dtype, tmp_path
):
    wg.manual_seed(0)
    x = normal(np.random.default_rng(0), 4, 3, 29, 35)
    up = nn.ConvTranspose2d(24, 6, 2, 2)
    if form == "QOperator":  # it has no operator for that, and a float product depends on the FMA
        up = nn.Sequential(nn.Conv2d(24, 6, 1), nn.Upsample(scale_factor=2))
    path = quantized_by_onnx_runtime(Network(up), x, tmp_path, form, dtype)
    found = []
    for name in runtime.instruction_sets():
        with runtime.use_instruction_set(name), wg.no_grad():
            traced = wg.function(model := wg.onnx.load(path))
            found.append(
                [each.numpy() for each in (*traced(wg.tensor(x)), *traced(wg.tensor(x[:3])))]
            )
    for results in found[1:]:
        np.testing.assert_equal(results, found[0])
    np.testing.assert_equal([each[:3] for each in found[0][:2]], found[0][2:])
    with wg.no_grad():
        eager, program = [each.numpy() for each in model(x)], traced.graph(wg.tensor(x))
    for reference in (eager, unfused_in_onnx_runtime(path, x)):
        assert_rarely_a_step_apart(found[0][0], reference[0])
        np.testing.assert_allclose(found[0][1], reference[1], 0, np.ptp(reference[1]) / 200)
    assert all(is_native(n.op, [v.spec for v in n.inputs], n.attrs) for n in steps(program))
    floats = [node.kind for node in steps(program) if node.output.spec.dtype is wg.float32]
    assert floats == ["dequantize"] * 3  # the gate, and the two results
    assert kinds(program)["quantized_conv"] == 5


@pytest.mark.slow
def test_a_dynamic_transformer_keeps_its_fusions(tmp_path):
    wg.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)
    x = normal(np.random.default_rng(0), 2, 11, 32)
    path = quantized_by_onnx_runtime(layer, x, tmp_path, "dynamic")
    traced = wg.function(wg.onnx.load(path))
    with wg.no_grad():
        ours, program = traced(wg.tensor(x)).numpy(), traced.graph(wg.tensor(x))
    evaluator = ReferenceEvaluator(str(path))
    for (theirs,) in (
        unfused_in_onnx_runtime(path, x),
        evaluator.run(None, {evaluator.input_names[0]: x}),
    ):
        assert np.median(np.abs(ours - theirs)) < 1e-5 and np.abs(ours - theirs).max() < 0.02
    found = kinds(program)
    assert (found["attention"], found["layer_norm"], found["quantize_dynamically"]) == (1, 2, 4)
    assert not {"fused_matmul", "integer_matmul", "gelu", "add"} & found.keys()
