"""Activations, arithmetic and softmax."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from kernels.harness import assert_close, channels_last, exact, in_layouts, native, normal
from wingrad.core.op import OPS
from wingrad.ops import activations as ops
from wingrad.ops.elementwise import ADD, DIV, MUL, SUB
from wingrad.ops.unary import ERF

pytestmark = pytest.mark.usefixtures("each_build")

SHAPE = (3, 19, 17, 21)
CASES = [
    (ops.RELU, F.relu, {}),
    (ops.HARDTANH, F.hardtanh, {"min_val": -0.5, "max_val": 2.0}),
    (ops.LEAKY_RELU, F.leaky_relu, {"negative_slope": 0.25}),
    (ops.SIGMOID, torch.sigmoid, {}),
    (ops.TANH, torch.tanh, {}),
    (ops.GELU, F.gelu, {"approximate": "none"}),
    (ops.GELU, F.gelu, {"approximate": "tanh"}),
    (ops.SILU, F.silu, {}),
    (ops.HARDSWISH, F.hardswish, {}),
    (ERF, torch.erf, {}),
]
GRADIENT_OF = {op: OPS[f"{op}_grad"] for op, _, _ in CASES if op is not ERF}


def for_each(cases):
    names = ["-".join(map(str, (op, *attrs.values()))) for op, _, attrs in cases]
    return pytest.mark.parametrize(("op", "function", "attrs"), cases, ids=names)


def every_magnitude(largest):
    sizes = np.concatenate([np.geomspace(1e-44, largest, 2001), np.arange(0, 110, 1 / 32)])
    return np.concatenate([sizes, -sizes]).astype(np.float32)


@for_each(CASES)
def test_activation_at_every_magnitude(op, function, attrs):
    # Hardswish forms 6x on the way, which overflows in PyTorch's float32 too.
    x = every_magnitude(5e37 if op is ops.HARDSWISH else 3.4e38)
    actual, expected = native(op, x, **attrs), function(exact(x), **attrs).numpy()
    # The negative tail of GELU is so steep that it magnifies the rounding of its argument.
    slack = np.where((op is ops.GELU) & (x < -1), 1e-7, 1e-36)
    assert not x[~(np.abs(actual - expected) <= 5e-7 * np.abs(expected) + slack)].tolist()


@for_each(CASES)
def test_activation_of_non_finite_values(op, function, attrs):
    x = np.resize(np.float32([np.nan, np.inf, -np.inf, 1, -np.nan]), 8195)
    assert_close(native(op, x, **attrs), function(exact(x), **attrs))


@for_each([case for case in CASES if case[0] in GRADIENT_OF])
def test_activation_gradient_at_every_magnitude(op, function, attrs):
    # The tanh form of GELU cubes x.
    x = every_magnitude(7e12 if attrs.get("approximate") == "tanh" else 3.4e38)
    grad, variable = normal(x.shape, 0), exact(x).requires_grad_()
    y = function(variable, **attrs)
    y.backward(exact(grad))
    kept = y.detach().float().numpy() if op.keeps_outputs else x
    assert_close(native(GRADIENT_OF[op], grad, kept, **attrs), variable.grad)


@for_each([case for case in CASES if case[0] in GRADIENT_OF])
def test_activation_gradient_of_non_finite_values_is_the_reference(op, function, attrs):
    values = np.float32([np.nan, np.inf, -np.inf, 0.5, -4, 0])
    grad, kept = np.meshgrid(values, values)
    expected = GRADIENT_OF[op].reference(grad.astype(float), kept.astype(float), **attrs)
    assert_close(native(GRADIENT_OF[op], grad, kept, **attrs), expected)


def test_activations_in_any_layout():
    x, grad = normal((2, *SHAPE), 0)
    for laid_out, incoming in in_layouts(x, grad):
        assert np.array_equal(native(ops.RELU, laid_out), np.maximum(x, 0))
        assert np.array_equal(native(ops.RELU_GRAD, incoming, laid_out), grad * (x > 0))
    repeating = np.broadcast_to(grad[:, :, :1], SHAPE)
    assert np.array_equal(native(ops.RELU_GRAD, repeating, x), repeating * (x > 0))


@pytest.mark.parametrize(
    ("op", "function"), [(ADD, np.add), (SUB, np.subtract), (MUL, np.multiply), (DIV, np.divide)]
)
def test_arithmetic_is_correctly_rounded(op, function):
    a = normal(SHAPE, 0)
    a.flat[:5] = [np.nan, np.inf, -np.inf, 0, 3e38]
    for shape in [SHAPE, (), (21,), (19, 1, 1), (17, 21), (3, 1, 1, 1), (19, 1, 21)]:
        b = normal(shape, 1)
        with np.errstate(all="ignore"):
            expected = function(a, b, dtype=np.float64).astype(np.float32)
        pairs = [(a, b), (channels_last(a), b), (channels_last(a), np.broadcast_to(b, SHAPE))]
        for left, right in [*pairs, *(in_layouts(a, b) if shape in (SHAPE, (17, 21)) else ())]:
            assert np.array_equal(native(op, left, right), expected, equal_nan=True), shape
        if op in (ADD, MUL):
            assert np.array_equal(native(op, b, a), expected, equal_nan=True), shape


def test_a_result_stays_channels_last():
    x = channels_last(normal(SHAPE, 0))
    for y in (native(ops.RELU, x), native(ADD, x.copy(), x), native(MUL, x, normal((19, 1, 1), 1))):
        assert y.strides == x.strides


@pytest.mark.parametrize(
    ("op", "function"), [(ops.SOFTMAX, torch.softmax), (ops.LOG_SOFTMAX, torch.log_softmax)]
)
class TestSoftmax:
    def test_any_axis_in_any_layout(self, op, function):
        x = normal((5, 19, 67), 0)
        for axis in range(3):
            for (laid_out,) in in_layouts(x):
                assert_close(native(op, laid_out, axis=axis), function(exact(x), axis))

    def test_any_length(self, op, function):
        for length in (*range(1, 35), 1025, 100_003):
            x = normal((3, length), length) + np.float32([[0], [1000], [-1000]])
            assert_close(native(op, x, axis=1), function(exact(x), 1), context=length)

    @pytest.mark.parametrize("length", [3, 37])
    def test_extreme_values(self, op, function, length):
        for value in (np.nan, np.inf, -np.inf, 3e38, -3e38, 100):
            x = normal((4, length), 0)
            x[0, 0] = x[1, -1] = x[2] = value
            expected = function(exact(x), 1)
            np.testing.assert_allclose(native(op, x, axis=1), expected, 1e-5, 1e-37)
