"""How the numbers that meet in one of a layer's sums vary together."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from wingrad.core.op import Array
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor, from_array
from wingrad.onnx.body import ImportedNode
from wingrad.quantization.layers import Layer
from wingrad.quantization.network import attribute

# Memory grows with the square of this. In a longer sum, rounding errors mostly cancel anyway.
_MOST_TERMS = 640
_WINDOWS = 512  # that are drawn from one batch


class Covariances:
    """An observer of the float network. For each group of each layer it keeps one matrix."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = {
            layer.product: layer
            for layer in layers
            if layer.input and 1 < prod(layer.filters.shape[2:]) <= _MOST_TERMS
        }
        self._moments = dict[Layer, Array]()
        self._random = np.random.default_rng(0)

    def __call__(self, step: ImportedNode, inputs: list[Any], result: Tensor) -> Tensor:
        if (layer := self._layers.get(step.outputs[0])) and result.numel():
            x = inputs[0].numpy()
            rows = self._windows(layer, x, result.shape) if layer.is_conv else self._rows(x)
            groups = rows.reshape(len(rows), len(layer.filters), -1).transpose(1, 0, 2)
            # With a last term of 1, the products hold the sums and the count too.
            terms = from_array(np.pad(groups, ((0, 0), (0, 0), (0, 1)), constant_values=1))
            self._moments[layer] = self._moments.get(layer, 0) + (terms.mT @ terms).numpy()
        return result

    def of(self, layer: Layer) -> Array | None:
        """Without a bias to take the mean error back, the mean counts too."""
        if layer not in self._moments:
            return None
        moments = self._moments[layer].astype(np.float64)
        moments /= moments[:, -1:, -1:]
        means = moments[:, :-1, -1:] * layer.takes_bias
        return moments[:, :-1, :-1] - means * means.mT

    def _chosen(self, total: int) -> Array:
        return self._random.choice(total, min(total, _WINDOWS), replace=False)

    def _rows(self, x: Array) -> Array:
        rows = x.reshape(-1, x.shape[-1])
        return rows[self._chosen(len(rows))]

    def _windows(self, layer: Layer, x: Array, result: Shape) -> Array:
        """(windows, channels, taps), with zeros for the padding."""
        node, kernel = layer.node, layer.weight.shape[2:]
        ones, places = [1] * len(kernel), (len(x), *result[2:])
        samples, *positions = np.unravel_index(self._chosen(prod(places)), places)
        taps = np.indices(kernel).reshape(len(kernel), -1)
        indices, inside = [samples[:, None]], np.ones((1, 1), bool)
        for axis, size in enumerate(x.shape[2:]):
            stride, dilation = (attribute(node, x, ones)[axis] for x in ("strides", "dilations"))
            overhang = (result[2 + axis] - 1) * stride + (kernel[axis] - 1) * dilation + 1 - size
            pads = attribute(node, "pads", None)
            before = pads[axis] if pads else max(overhang, 0) // 2  # near enough for `auto_pad`
            index = positions[axis][:, None] * stride + taps[axis] * dilation - before
            inside = inside & (index >= 0) & (index < size)
            indices.append(index.clip(0, size - 1))
        windows: Array = np.moveaxis(x, 1, -1)[tuple(indices)] * inside[..., None]
        return windows.mT
