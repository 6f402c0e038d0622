"""`activation(result + bias + residual)` at the end of each kind of product."""

from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from kernels.harness import (
    assert_close,
    channels_last,
    cropped_channels_last_backwards,
    exact,
    launch,
    normal,
)
from wingrad.backends.cpu import correlation
from wingrad.backends.cpu.correlation import Correlation
from wingrad.backends.cpu.forms import packed_for
from wingrad.backends.cpu.formulas import Epilogue
from wingrad.backends.cpu.window import Window
from wingrad.ops import activations as ops
from wingrad.ops.elementwise import ADD, MUL
from wingrad.ops.fused import GATE, Formula, Instruction
from wingrad.winograd.tiles import TILES

pytestmark = pytest.mark.usefixtures("each_build")


def formula(inputs, *steps):
    listed = tuple(Instruction(step[0], (), step[1:]) for step in steps)
    return Formula(inputs, listed, (inputs + len(steps) - 1,))


# The further inputs are one of the result's shape, one for each channel, and one for each row.
ACTIVATIONS = {
    Formula.of(ops.RELU): F.relu,
    Formula.of(ops.HARDTANH, min_val=-0.5, max_val=2.0): lambda x: F.hardtanh(x, -0.5, 2.0),
    Formula.of(ops.LEAKY_RELU, negative_slope=0.25): lambda x: F.leaky_relu(x, 0.25),
    Formula.of(ops.GELU, approximate="none"): F.gelu,
    formula(1, (ops.RELU, 0), (ops.TANH, 1)): lambda x: x.relu().tanh(),
    formula(1, (ops.RELU, 0), (MUL, 0, 1)): lambda x: x * x.relu(),
    formula(2, (ops.RELU, 0), (ADD, 1, 2)): lambda x, whole: x.relu() + whole,
    formula(4, (MUL, 0, 2), (ADD, 4, 3), (MUL, 1, 5)): lambda x, a, b, c: a * (x * b + c),
}


def assert_epilogues(record, arrays, result):
    """`record(launches, *views, y, epilogue)` for each activation and choice of the two addends."""
    shape = tuple(result.shape)
    bias, residual = normal((shape[1], 1, 1), 2), channels_last(normal(shape, 3))
    residuals = residual, np.broadcast_to(residual[:1, :, :1], shape)
    operands = normal(shape, 4), normal(bias.shape, 5), normal((shape[2], 1), 6)

    def run(bias, residual, activation, operands):
        given = [each for each in (bias, residual) if each is not None]
        y = cropped_channels_last_backwards(np.zeros(shape, np.float32))

        def recorded(launches, y, *views):
            own, rest = views[: len(arrays)], list(views[len(arrays) :])
            vector = None if bias is None else launches.reshape(rest.pop(0), shape[1])
            addend = None if residual is None else rest.pop(0)
            stretched = tuple(each.broadcast_to(shape) for each in rest)
            record(launches, *own, y, Epilogue(vector, addend, activation, stretched))

        launch(recorded, y, *arrays, *given, *operands)
        assert np.isnan(y.base).sum() - np.isnan(y).sum() == y.base.size - y.size
        return y

    addends = list(product((None, bias), (None, *residuals)))
    cases = [(*pair, None) for pair in addends]
    cases += [(*addends[-1 - i % len(addends)], each) for i, each in enumerate(ACTIVATIONS)]
    for *pair, activation in cases:
        expected = result + sum(exact(addend) for addend in pair if addend is not None)
        own = operands[: activation.inputs - 1] if activation else ()
        if activation:
            expected = ACTIVATIONS[activation](expected, *map(exact, own))
        # The rounding error is that of the sum, which may be larger than its activation.
        assert_close(run(*pair, activation, own), expected, 1e-5, activation)
    gate = residual.copy(order="K")
    gate.flat[:3] = 0, np.nan, -np.inf
    expected = torch.where(exact(gate) <= 0, 0, result + exact(residuals[1]))
    assert_close(run(None, residuals[1], GATE, [gate]), expected, 1e-5, "gate")


def assert_convolution(x, weight, groups, algorithm, once=False):
    kernel = weight.shape[2:]
    padding, weight = (kernel[0] // 2, 1), weight / np.float32(np.sqrt(weight[0].size))
    result = torch.conv2d(exact(x), exact(weight), padding=padding, groups=groups)
    window, shape = Window(kernel, (1, 1), padding, (1, 1)), tuple(result.shape)
    plan = Correlation.cheapest(
        x.shape, shape, window, None, groups, "direct", transforms_weights=once
    )
    assert plan.algorithm == algorithm

    def record(launches, x, weight, y, epilogue):
        plan.run(launches, x, weight, *packed_for(launches, plan, weight), y, epilogue)

    assert_epilogues(record, (x, weight), result)


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups"), [(3, 21, 1), (70, 83, 1), (10, 38, 2), (37, 37, 37)]
)
def test_direct_convolution(inputs, outputs, groups):
    x, weight = normal((2, inputs, 5, 15), 0), normal((outputs, inputs // groups, 3, 3), 1)
    assert_convolution(x, weight, groups, "depthwise" if groups == inputs else "direct")


@pytest.mark.parametrize("tile", TILES, ids=str)
@pytest.mark.parametrize("has_doubts", [False, True])
@pytest.mark.parametrize(("inputs", "transforms_late"), [(19, False), (147, True)])
def test_winograd_convolution(tile, has_doubts, inputs, transforms_late, monkeypatch):
    monkeypatch.setattr(correlation, "choose_tile", lambda *_, **__: tile)
    monkeypatch.setattr(correlation, "suits_late_transform", lambda *_: True)
    x = normal((2, inputs, 5, 9), 0)
    if has_doubts:
        x[1, 2, 3, 4] = np.nan
    assert_convolution(x, normal((83, inputs, *tile.taps), 1), 1, str(tile), once=transforms_late)


@pytest.mark.parametrize("kernel", [1, 3])
def test_direct_convolution_that_skips_zeros(kernel):
    x = np.maximum(normal((2, 256, 9, 15), 0) - 1, 0)
    assert_convolution(x, normal((256, 256, kernel, kernel), 1), 1, "direct")


@pytest.mark.parametrize("depth", [9, 530])
def test_gemm(depth):
    a, b = normal((2, 3, 13, depth), 0), normal((depth, 83), 1) / np.float32(np.sqrt(depth))

    def record(launches, a, b, c, epilogue):
        launches.add("gemm", a, b.broadcast_to((2, 3, *b.shape)), c, True, epilogue.arguments())

    assert_epilogues(record, (a, b), (exact(a) @ exact(b)).permute(0, 3, 1, 2))


@pytest.mark.parametrize("shape", [(2, 37, 30, 9), (1, 1100, 2, 5)])
def test_an_epilogue_alone(shape):
    def record(launches, x, y, epilogue):
        launches.add("apply_epilogue", y, x, epilogue.arguments())

    assert_epilogues(record, [x := channels_last(normal(shape, 0))], exact(x))


def test_channel_affine():
    x, (center, scale) = channels_last(normal((2, 37, 3, 167), 0)), normal((2, 37), 1)

    def record(launches, x, center, scale, y, epilogue):
        bias = epilogue.bias or launches.dense(launches.filled(0, (37,)))
        launches.add(
            "channel_affine", y, x, center, scale, None, epilogue._replace(bias=bias).arguments()
        )

    result = (exact(x) - exact(center)[:, None, None]) * exact(scale)[:, None, None]
    assert_epilogues(record, (x, center, scale), result)
