"""Evening out the channels of a layer's input, which share one range.

Dividing a channel by `s` and multiplying its weights by `s` leaves the product as it is, and moves
rounding error between the input and the weights. A layer before takes the division into its own
weights, even across a ReLU (cross-layer equalisation). A tensor that is float anyway gets a Mul
(as in SmoothQuant), if that gains enough.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import helper

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.onnx.body import ImportedNode
from wingrad.quantization.batches import Batch
from wingrad.quantization.layers import Layer
from wingrad.quantization.network import operator_of, watch
from wingrad.quantization.placement import Structure
from wingrad.quantization.ranges import not_finite
from wingrad.quantization.rounding import STEPS, highest_level

_STRENGTHS = (0.0, 0.25, 0.5, 0.75)  # 1 would leave no channel any room for unseen samples
_LEAST_SHARE = 1 / 256  # of the widest channel: one that is quieter may only be so in these samples
_GAIN_FOR_A_MUL = 2.0


class _Channels:
    """The extremes and the power of each channel."""

    def __init__(self, count: int) -> None:
        self.low, self.high, self.power = np.zeros((3, count))
        self.rows = 0

    def add(self, x: Tensor, axis: int) -> None:
        x = x if x.ndim > 1 else x[None]
        others = [each for each in range(x.ndim) if each != axis % x.ndim]
        if x.numel():
            self.low = np.minimum(self.low, x.amin(others).numpy())
            self.high = np.maximum(self.high, x.amax(others).numpy())
            self.power += x.square().sum(others).numpy()
            self.rows += x.numel() // len(self.low)


def equalize(structure: Structure, batches: Iterable[Batch]) -> None:
    """Changes the network, so that `structure` no longer describes it."""
    network, groups = structure.network, defaultdict[str, list[Layer]](list)
    for layer in structure.layers:
        if layer.input:
            groups[layer.input].append(layer)
    statistics = _observe(structure, groups, batches)
    makers, narrow = _makers(structure), structure.place().narrow
    shared = {x for x in structure.layers if len(structure.readers[x.weight_name]) > 1}
    for name, layers in groups.items():
        if not np.isfinite(statistics[name].power).all():
            raise not_finite(name)
        if len({x.weight.ndim for x in layers}) > 1 or not shared.isdisjoint(layers):
            continue
        maker = makers.get(name) if len(structure.readers[name]) == len(layers) else None
        is_free = maker is not None and maker not in shared
        if not is_free and name in narrow:  # a Mul would come between two integer kernels
            continue
        factors, gain = _best_factors(statistics[name], layers)
        if gain <= (1 if is_free else _GAIN_FOR_A_MUL):
            continue
        for layer in layers:
            layer.scale_inputs(factors)
        if maker and is_free:
            maker.scale_outputs(1 / factors)
            continue
        spread = (1 / factors).reshape(-1, *[1] * (layers[0].weight.ndim - 2))
        operands = [name, network.store(f"{name}.smoothing", spread)]
        smooth = network.fresh(f"{name}.smooth")
        first = next(at for at, node in enumerate(network.nodes) if node is layers[0].node)
        network.nodes.insert(first, helper.make_node("Mul", operands, [smooth], smooth))
        for layer in layers:
            layer.node.input[0] = smooth
    network.prune()


def _observe(
    structure: Structure, groups: dict[str, list[Layer]], batches: Iterable[Batch]
) -> dict[str, _Channels]:
    firsts = {layers[0].product: layers[0] for layers in groups.values()}
    found = {x.input: _Channels(len(x.filters) * x.filters.shape[2]) for x in firsts.values()}

    def observe(step: ImportedNode, inputs: list[Any], result: Tensor) -> Tensor:
        if layer := firsts.get(step.outputs[0]):
            found[layer.input].add(inputs[0], layer.channel_axis)
        return result

    watch(structure.network, batches, observe)
    return found


def _makers(structure: Structure) -> dict[str, Layer]:
    """The tensors whose channels can be scaled by scaling the outputs of a layer."""
    makers = {}
    for layer in structure.layers:
        name, (reader, *others) = layer.output, structure.readers[layer.output]
        if operator_of(reader) in ("LeakyRelu", "Relu") and not others:
            name = reader.output[0]
        after = {"Conv"} if layer.is_conv else {"Gemm", "MatMul"}  # with channels on the same axis
        if not layer.is_table and after.issuperset(map(operator_of, structure.readers[name])):
            makers[name] = layer
    return makers


def _best_factors(channels: _Channels, layers: list[Layer]) -> tuple[Array, float]:
    """What to divide each channel by, and by how much that divides the squared error."""
    extents = np.maximum(channels.high, -channels.low)
    if not extents.any():
        return extents, 1.0
    shares = np.maximum(extents / extents.max(), _LEAST_SHARE)
    candidates = [(shares**strength).astype(np.float32) for strength in _STRENGTHS]
    errors = sum(_errors(channels, layer, candidates) for layer in layers) + np.finfo(float).tiny
    return candidates[np.argmin(errors)], float(np.take(errors, 0) / np.min(errors))


def _errors(channels: _Channels, layer: Layer, candidates: list[Array]) -> Array:
    """Of the layer's result, if each rounding adds noise in proportion to its step."""
    filters, errors = layer.filters, []
    groups, taps = len(filters), filters.shape[3]
    peaks, norms = np.abs(filters).max(3), np.square(filters).sum((1, 3)).ravel()
    for factors in candidates:
        step = ((channels.high / factors).max() - (channels.low / factors).min()) / STEPS
        from_input = step**2 * (norms * factors**2).sum()
        steps = (peaks * factors.reshape(groups, 1, -1)).max(2) / highest_level(layer)
        power = (channels.power / channels.rows / factors**2).reshape(groups, -1).sum(1) * taps
        errors.append(from_input + np.square(steps).sum(1) @ power)
    return np.array(errors)
