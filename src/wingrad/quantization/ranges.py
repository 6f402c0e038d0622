"""The range of each 8-bit tensor: that with the least squared error on the calibration samples."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, isfinite, log
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import ArgumentError
from wingrad.onnx.body import ImportedNode
from wingrad.quantization.network import Interpreter, Network
from wingrad.quantization.placement import Carrier, Kind, Structure
from wingrad.quantization.rounding import STEPS, Grid

_BINS = 8192
_MOST_COUNTED = 1 << 17  # of one batch's values; the others only stretch the extremes
_SHARES = np.geomspace(1, 1 / 32, 48)  # of an extreme, for the ends of a range to be tried at


class Histogram:
    """Equal bins from `-reach` to `reach`. They merge in pairs when a value lies beyond."""

    def __init__(self) -> None:
        self.low = self.high = self.reach = 0.0
        self.counts = np.zeros(_BINS)

    def add(self, values: Array) -> None:
        values = values.ravel("K")
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        if not (isfinite(low) and isfinite(high)):
            raise FloatingPointError
        self.low, self.high = min(self.low, low), max(self.high, high)
        if low == high:
            return
        self.reach = self.reach or max(high, -low)
        while self.reach < max(high, -low):
            self.counts = np.pad(self.counts.reshape(-1, 2).sum(1), _BINS // 4)
            self.reach *= 2
        stride = _prime_from(len(values) // _MOST_COUNTED)
        for some, weight in ((values[::stride], stride), (np.array([low, high]), 1)):
            places = ((some / self.reach + 1) * (_BINS / 2)).astype(np.intp)
            self.counts += weight * np.bincount(places.clip(0, _BINS - 1), minlength=_BINS)

    def best_grid(self, then: Callable[[Array], Array] | None, ceiling: float) -> Grid:
        """`then` is an activation that reads the tensor. The error is taken after it, so that no
        level is spent where it is flat, as hard swish is below -3."""
        (used,) = self.counts.nonzero()
        if not used.size:
            return Grid.over(0, min(1, ceiling))
        # As many new values would most likely hold one beyond each extreme, by about so much.
        beyond = 1 + 1 / log(self.counts.sum() + 1)
        lowest, highest = self.low * beyond, min(self.high * beyond, ceiling)
        centres = ((used + 0.5) * (2 / _BINS) - 1) * self.reach
        values = np.append(centres, [lowest, highest]).astype(np.float32)
        counts, function = np.append(self.counts[used], [1, 1]), then or (lambda x: x)
        exact = function(values)

        def best(grids: list[Grid]) -> int:
            scales, zeros = np.array(grids, np.float32).T[..., None]
            rounded = np.rint(values / scales).clip(-zeros, STEPS - zeros) * scales
            errors = np.square(function(rounded) - exact, dtype=np.float64) @ counts
            return int(np.nan_to_num(errors, nan=np.inf).argmin())

        low, high = lowest, highest
        for _ in range(2 if low and high else 1):
            if low:
                low = lowest * _SHARES[best([Grid.over(lowest * s, high) for s in _SHARES])]
            if high:
                high = highest * _SHARES[best([Grid.over(low, highest * s) for s in _SHARES])]
        return Grid.over(low, high)


def _prime_from(least: int) -> int:
    """A stride that meets every channel, unless their number is a multiple of it."""
    return next((each for each in (1, 11, 37, 101) if each >= least), 331)


class Ranges:
    """An observer of the float network, for the tensors that have 8 bits when all layers do.

    When fewer layers do, no other tensor has.
    """

    def __init__(self, structure: Structure) -> None:
        self._network, self._placement = structure.network, structure.place()
        self._histograms = {
            x: Histogram() for x in (*self._placement.narrow, *self._placement.entries)
        }
        made = {node.output[0] for node in self._network.nodes}
        # The model's inputs and a node's later outputs are seen when a layer reads them.
        self._unmade = {x.input: x.product for x in structure.layers if x.input not in made}

    def __call__(self, step: ImportedNode, inputs: list[Any], result: Tensor) -> Tensor:
        self._count(step.outputs[0], result)
        if step.inputs and self._unmade.get(step.inputs[0]) == step.outputs[0]:
            self._count(step.inputs[0], inputs[0])
        return result

    def _count(self, name: str, values: Tensor) -> None:
        if name in self._histograms:
            try:
                self._histograms[name].add(values.numpy())
            except FloatingPointError:
                raise not_finite(name) from None

    def grids(self) -> dict[str, Grid]:
        functions, ceilings = {}, {}
        for each in self._placement.carriers:
            if each.kind is Kind.FUNCTION:
                functions[each.inputs[0]] = _as_function(self._network, each)
            elif each.kind is Kind.CLAMP:  # the highest level takes the place of a Clip's bound
                bound = self._network.constant(each.nodes[0], 2)
                ceilings[each.output] = inf if bound is None else bound.item()
        return {
            name: each.best_grid(functions.get(name), ceilings.get(name, inf))
            for name, each in self._histograms.items()
        }


def not_finite(name: str) -> ArgumentError:
    return ArgumentError(
        f"the tensor {name!r} is not finite on the calibration data, so it has no range; take out "
        "the samples with NaN or infinities, and check that the float model works on the others"
    )


def _as_function(network: Network, activation: Carrier) -> Callable[[Array], Array]:
    def declared(name: str) -> Any:
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)]

    part = network.part(activation.nodes, declared(*activation.inputs), declared(activation.output))
    run = Interpreter(part)
    return lambda x: run([from_array(x)])[0].numpy().reshape(x.shape)
