"""The levels of activations, of weights and of biases."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.quantization.layers import Layer

STEPS = 255
_LEAST_SCALE = 1e-12  # the product of two is still a normal float32
_DAMPING = 0.01  # of the mean variance, which is added to each: the samples do not show all
_MOST_BIAS = 2**30  # which leaves the sum half of int32


class Grid(NamedTuple):
    """The 256 numbers that an unsigned activation can hold. Zero is one of them."""

    scale: float
    zero_point: int

    @classmethod
    def over(cls, low: float, high: float) -> Grid:
        scale = float(np.float32(max((high - low) / STEPS, _LEAST_SCALE)))
        return cls(scale, min(round(-low / scale), STEPS))

    def nearest(self, x: Tensor) -> Tensor:
        steps = (x / self.scale).round()
        return steps.clamp(-self.zero_point, STEPS - self.zero_point) * self.scale


class Weights(NamedTuple):
    levels: Array  # int8, in the weight's shape
    scales: Array  # one for each output
    axis: int

    def numbers(self) -> Array:
        shape = [-1 if axis == self.axis else 1 for axis in range(self.levels.ndim)]
        return self.levels * self.scales.reshape(shape)


def highest_level(layer: Layer, full_range: bool = False) -> int:
    """ONNX Runtime and OpenVINO multiply with `pmaddubsw` on x86 without VNNI. That adds two
    products of a uint8 and an int8 in 16 bits, and saturates; but 2 * 255 * 64 fits. They do not
    use it for a depthwise convolution."""
    is_depthwise = layer.is_conv and layer.filters.shape[1:3] == (1, 1)
    return 127 if full_range or layer.is_table or is_depthwise else 64


def round_weights(
    layer: Layer, grid: Grid | None, covariance: Array | None, full_range: bool
) -> Weights:
    """`grid` and `covariance` are those of the layer's input."""
    filters, highest = layer.filters, highest_level(layer, full_range)
    rows = filters.reshape(*filters.shape[:2], -1)
    scales = np.abs(rows).max(2).ravel() / highest
    if grid is not None and layer.adder is None:  # a dead filter may have any bias
        scales = np.maximum(scales, np.abs(layer.bias) / (grid.scale * _MOST_BIAS))
    scales = np.maximum(scales, _LEAST_SCALE).astype(np.float32)
    steps = rows / scales.reshape(*rows.shape[:2], 1)
    levels = np.rint(steps) if covariance is None else _compensated(steps, covariance, highest)
    return Weights(layer.as_weight(levels).astype(np.int8, order="C"), scales, layer.output_axis)


def _compensated(steps: Array, covariance: Array, highest: int) -> Array:
    """Rounds one term after another, and lets the later ones make up for the errors so far.

    Neighbouring pixels are much alike, so that rounding each weight to its nearest level lets a
    filter for edges answer to flat areas. With the covariance as `L D L'`, the squared error of
    the sum is that of `errors @ L`, weighted by `D`. Going from the last term to the first, each
    column of that has one error that is still free, and gets the level that brings it nearest to
    zero. This is Babai's algorithm, which GPTQ applies to language models.
    """
    count = steps.shape[2]
    power = np.trace(covariance, axis1=1, axis2=2)[:, None, None] / count
    shares = np.divide(covariance, power, np.zeros_like(covariance), where=power > 0)
    try:
        lower = np.linalg.cholesky(shares + _DAMPING * np.eye(count))
    except np.linalg.LinAlgError:  # the input is all but constant, and its covariance is noise
        return np.rint(steps)
    lower = (lower / lower.diagonal(0, 1, 2)[:, None]).mT.astype(np.float32)
    exact = np.ascontiguousarray(steps.mT)
    errors = np.zeros_like(exact)
    for at in reversed(range(count)):
        owed = (lower[:, at, None, at + 1 :] @ errors[:, at + 1 :])[:, 0]
        errors[:, at] = exact[:, at] - np.rint(exact[:, at] + owed).clip(-highest, highest)
    return np.rint(exact - errors).mT  # type: ignore[no-any-return]


def round_bias(bias: Array, scales: Array) -> Array:
    limit = np.iinfo(np.int32).max
    return np.rint(bias.astype(np.float64) / scales).clip(-limit, limit).astype(np.int32)
