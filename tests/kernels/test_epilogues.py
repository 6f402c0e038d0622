"""`activation(result + bias + residual)` at the end of each kind of product."""

from itertools import product

import numpy as np
import pytest
import torch

from kernels.harness import (
    ACTIVATIONS,
    assert_close,
    channels_last,
    cropped,
    cropped_channels_last_backwards,
    exact,
    normal,
)
from wingrad.backends.cpu import _native, correlation
from wingrad.backends.cpu.correlation import Correlation, Epilogue, Window
from wingrad.backends.cpu.matmul import gemm
from wingrad.winograd.tiles import TILES

pytestmark = pytest.mark.usefixtures("each_build")


def assert_epilogues(run, result, bias, residuals):
    """`run(epilogue)` for every activation, and for every choice of the two addends."""
    addends = list(product((None, bias), (None, *residuals)))
    cases = [(*pair, None) for pair in addends]
    cases += [(*addends[-1 - i % len(addends)], each) for i, each in enumerate(ACTIVATIONS)]
    for bias, residual, activation in cases:
        expected = result + sum(exact(addend) for addend in (bias, residual) if addend is not None)
        if activation:
            expected = ACTIVATIONS[activation](expected)
        epilogue = Epilogue(None if bias is None else bias.ravel(), residual, activation)
        # The rounding error is that of the sum, which may be larger than its activation.
        assert_close(run(epilogue), expected, 1e-5, activation)
    gate = residuals[0].copy(order="K")
    gate.flat[:3] = 0, np.nan, -np.inf
    expected = torch.where(exact(gate) <= 0, 0, result + exact(residuals[1]))
    assert_close(run(Epilogue(None, residuals[1], None, gate)), expected, 1e-5, "gate")


def assert_convolution(x, weight, groups, algorithm, once=False):
    kernel = weight.shape[2:]
    padding, weight = (kernel[0] // 2, 1), weight / np.float32(np.sqrt(weight[0].size))
    result = torch.conv2d(exact(x), exact(weight), padding=padding, groups=groups)
    window, shape = Window(kernel, (1, 1), padding, (1, 1)), tuple(result.shape)
    plan = Correlation(x.shape[1], shape, window, groups, "direct", transforms_weights=once)
    assert plan.algorithm == algorithm
    packed = plan.pack(weight)

    def run(epilogue):
        y = cropped_channels_last_backwards(np.zeros(shape, np.float32))
        plan.run(x, lambda: weight, packed, y, epilogue)
        assert np.isnan(y.base).sum() - np.isnan(y).sum() == y.base.size - y.size
        return y

    residual = normal(shape, 3)
    residuals = channels_last(residual), np.broadcast_to(channels_last(residual)[:1, :, :1], shape)
    assert_epilogues(run, result, normal((shape[1], 1, 1), 2), residuals)


def test_every_activation_is_covered():
    assert {function for function, _, _ in ACTIVATIONS} == set(_native.Unary)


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
    result = exact(a) @ exact(b)

    def run(epilogue):
        c = np.full(result.shape, np.nan, np.float32)
        gemm(a, b, c, epilogue)
        return c

    residual = normal(result.shape, 3)
    assert_epilogues(run, result, normal(83, 2), (residual, cropped(residual)[:, ::-1]))


def test_an_epilogue_alone():
    x, residual = (channels_last(normal((2, 37, 30, 9), seed)) for seed in (0, 1))

    def run(epilogue):
        y = cropped_channels_last_backwards(np.zeros_like(x))
        _native.apply_epilogue(x, y, *epilogue)
        return y

    assert_epilogues(run, exact(x), normal((37, 1, 1), 2), (residual, residual[::-1]))


def test_channel_affine():
    x, addend = normal((2, 501, 37), 0)
    center, scale, shift, factor = vectors = normal((4, 37), 1)
    middle, gain, offset, weight = exact(vectors)
    result = (exact(x) - middle) * gain + offset + exact(addend) * weight
    for activation, function in ACTIVATIONS.items():
        y = np.empty_like(x)
        _native.channel_affine(x, center, scale, shift, addend, factor, activation, y)
        assert_close(y, function(result), context=activation)
