"""Each layer's rounding error: its mean, which the bias takes back, and its effect on the output.

One forward and one backward pass measure all layers. With `d` the error of a layer's result, the
pass runs on `result + t * d` at `t = 0`. The derivative of `signs . output` by `t` is then the
change that `d` makes to the output, projected on random signs. Its square is an unbiased estimate
of the squared change, to first order.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from math import isfinite, nan
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.backward import grad
from wingrad.core.mode import enable_grad, no_grad
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import AutogradError
from wingrad.onnx.body import ImportedNode
from wingrad.ops.creation import zeros
from wingrad.quantization.batches import Batch
from wingrad.quantization.layers import Layer
from wingrad.quantization.network import Interpreter
from wingrad.quantization.placement import Structure
from wingrad.quantization.rounding import Grid, Weights


class Effect(NamedTuple):
    error: float  # squared, as a share of the output's power
    drift: Array  # the mean error of each channel of the layer's result
    multiplications: int  # over all the samples


def measure(
    structure: Structure,
    grids: Mapping[str, Grid],
    weights: Mapping[Layer, Weights],
    batches: Iterable[Batch],
) -> dict[Layer, Effect]:
    """Where the output has no gradient, an error is that of the layer's own result."""
    probe, run = _Probe(structure, grids, weights), Interpreter(structure.network)
    with enable_grad():
        for batch in batches:
            probe.trace_back(run(batch.inputs, probe.observe))
    errors = probe.at_output if all(map(isfinite, probe.at_output.values())) else probe.local
    return {
        layer: Effect(errors[layer] / probe.batches, probe.drift(layer), probe.work[layer])
        for layer in structure.layers
    }


class _Probe:
    def __init__(
        self, structure: Structure, grids: Mapping[str, Grid], weights: Mapping[Layer, Weights]
    ) -> None:
        placement = structure.place()
        self.grids, self.layers = grids, {layer.product: layer for layer in structure.layers}
        self.weights = {layer: from_array(each.numbers()) for layer, each in weights.items()}
        # The rounding of a tensor that a layer reads is in that layer's error. That of any other
        # counts against the layer before, as it is float when that one is.
        read = {layer.input for layer in structure.layers}
        self.between = {name: x for name, x in placement.narrow.items() if name not in read}
        self.local = dict.fromkeys(structure.layers, 0.0)
        self.at_output = dict.fromkeys(structure.layers, 0.0)
        self.sums = {layer: np.zeros(len(each.scales)) for layer, each in weights.items()}
        self.rows, self.work, self.batches = Counter[Layer](), Counter[Layer](), 0
        self.dials: list[tuple[Layer, Tensor]] = []
        self.random = np.random.default_rng(0)

    def drift(self, layer: Layer) -> Array:
        return (self.sums[layer] / max(self.rows[layer], 1)).astype(np.float32)

    def observe(self, step: ImportedNode, inputs: list[Any], result: Tensor) -> Tensor:
        name, errors = step.outputs[0], []
        if not result.numel():
            return result
        with no_grad():
            if layer := self.layers.get(name):
                errors.append((layer, self._error_of(layer, step, inputs, result)))
            if layer := self.between.get(name):
                errors.append((layer, self.grids[name].nearest(result) - result))
            for layer, error in errors:
                self.local[layer] += _power(error) / (_power(result) or 1)
        for layer, error in errors:
            # A dial for each row of the first axis, which is most often a sample.
            dial = zeros(*error.shape[:1], *[1] * (error.ndim - 1), requires_grad=True)
            self.dials.append((layer, dial))
            result = result + dial * error
        return result

    def _error_of(self, layer: Layer, step: ImportedNode, inputs: list[Any], y: Tensor) -> Tensor:
        rounded = list(inputs)
        rounded[layer.weight_position] = self.weights[layer]
        if layer.is_table:
            return step.call(rounded) - y  # type: ignore[no-any-return]
        rounded[0] = self.grids[layer.input].nearest(inputs[0])
        error: Tensor = step.call(rounded) - y
        channels = y.shape[layer.channel_axis]
        self.work[layer] += y.numel() // channels * layer.weight.size
        if not layer.takes_bias:
            return error
        self.sums[layer] += (
            error.movedim(layer.channel_axis, -1).reshape(-1, channels).sum(0).numpy()
        )
        self.rows[layer] += y.numel() // channels
        return error - from_array(self.drift(layer).reshape(-1, *[1] * (layer.weight.ndim - 2)))

    def trace_back(self, outputs: list[Any]) -> None:
        dials, self.dials, self.batches = self.dials, [], self.batches + 1
        outputs = [y for y in outputs if isinstance(y, Tensor) and y.requires_grad]
        seeds = []
        for y in outputs:
            norm = np.sqrt(_power(y.detach()) * len(outputs)) or 1
            signs = self.random.choice([-1 / norm, 1 / norm], y.shape)
            seeds.append(from_array(np.asarray(signs, y.dtype.numpy)))
        try:
            slopes = outputs and grad(outputs, [x for _, x in dials], seeds, allow_unused=True)
        except AutogradError:
            slopes = []
        for at, (layer, _) in enumerate(dials):
            slope = slopes[at] if slopes else None
            self.at_output[layer] += nan if slope is None else _power(slope)


def _power(x: Tensor) -> float:
    return float(x.square().sum().item())
