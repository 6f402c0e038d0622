"""Strided convolution by Winograd's algorithm, as correlations of stride 1.

With a stride s, the taps t, t + s, t + 2s... meet only every s-th input. Each such phase of the
input is an image, with a small kernel of its own, and the convolution is the sum over the phases.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.arrays import copy_into, empty_channels_last, images, planar
from wingrad.backends.cpu.correlation import Correlation, Epilogue, Packed, Pair, Window
from wingrad.core.op import Array
from wingrad.core.spec import Shape
from wingrad.winograd.cost import GATHERING

_LEAST_UNSTACKED_CHANNELS = 16

_MakePart = Callable[[int, Window, Pair | None], Correlation]  # from inputs, window and solid taps


class _Phase(NamedTuple):
    inputs: tuple[Any, ...]  # an index into the input
    taps: tuple[Any, ...]  # and one into the weight
    window: Window


def _phases(window: Window) -> list[_Phase]:
    axes = [
        [
            (
                slice((tap - padding) % stride, None, stride),
                slice(tap, None, stride),
                len(range(tap, kernel, stride)),
                -((tap - padding) // stride),
            )
            for tap in range(min(stride, kernel))
        ]
        for kernel, stride, padding in zip(*window[:3], strict=True)
    ]
    return [
        _Phase((..., *inputs), (..., *taps), Window(kernel, (1, 1), padding, (1, 1)))
        for inputs, taps, kernel, padding in (zip(*pair, strict=True) for pair in product(*axes))
    ]


class Decomposition(ABC):
    """Does the work of `whole`, which has no tile, and leaves masked weights to it."""

    parts: list[Correlation]

    def __init__(self, whole: Correlation) -> None:
        self.whole, self.phases = whole, _phases(whole.window)

    @property
    def is_winograd(self) -> bool:
        return any(part.is_winograd for part in self.parts)

    @property
    def algorithm(self) -> str:
        return "phases, " + str(next(part.tile for part in self.parts if part.tile))

    @property
    def multiplications(self) -> int:
        return sum(part.multiplications for part in self.parts)

    @property
    def cost(self) -> float:
        return GATHERING * sum(part.cost for part in self.parts)

    @property
    def form(self) -> tuple[object, ...]:
        return type(self), self.whole.window.stride, *(part.form for part in self.parts)

    def run(
        self, x: Array, weight: Callable[[], Array], packed: Any, y: Array, epilogue: Epilogue
    ) -> None:
        self.bind(x, weight, packed, y, epilogue)()

    @abstractmethod
    def bind(
        self, x: Array, weight: Callable[[], Array], packed: Any, y: Array, epilogue: Epilogue
    ) -> Callable[[], object]: ...

    @abstractmethod
    def pack(self, weight: Array) -> Any: ...

    @abstractmethod
    def weight_gradient(self, x: Array, y_grad: Array) -> Array: ...

    def _empty_weight(self) -> Array:
        whole = self.whole
        return empty_channels_last((whole.output[1], whole.inputs, *whole.window.kernel))


class _PhaseByPhase(Decomposition):
    """Each phase is a view of the input, and adds its result to those before it."""

    def __init__(self, whole: Correlation, part: _MakePart) -> None:
        super().__init__(whole)
        self.parts = [part(whole.inputs, phase.window, None) for phase in self.phases]

    def pack(self, weight: Array) -> list[Packed] | Packed:
        weight, pairs = images(weight), zip(self.phases, self.parts, strict=True)
        packed = [part.pack(weight[phase.taps]) for phase, part in pairs]
        if any(each.is_masked for each in packed):
            return replace(self.whole.pack(weight), is_masked=True)
        return packed

    def bind(
        self,
        x: Array,
        weight: Callable[[], Array],
        packed: list[Packed] | Packed,
        y: Array,
        epilogue: Epilogue,
    ) -> Callable[[], object]:
        if isinstance(packed, Packed):
            return self.whole.bind(x, weight, packed, y, epilogue)

        def taps_of(phase: _Phase) -> Array:
            taps: Array = planar(weight())[phase.taps]
            return taps

        x, step, calls = images(x), Epilogue(epilogue.bias, epilogue.residual), []
        for phase, part, weights in zip(self.phases, self.parts, packed, strict=True):
            if part is self.parts[-1]:
                step = step._replace(activation=epilogue.activation)
            calls.append(part.bind(x[phase.inputs], partial(taps_of, phase), weights, y, step))
            step = Epilogue(residual=y)
        return lambda: [call() for call in calls]

    def weight_gradient(self, x: Array, y_grad: Array) -> Array:
        x, y_grad, result = images(x), images(y_grad), self._empty_weight()
        for phase, part in zip(self.phases, self.parts, strict=True):
            copy_into(result[phase.taps], part.weight_gradient(x[phase.inputs], y_grad))
        return result


class _PhasesAsChannels(Decomposition):
    """With few channels, the phases become channels, and zeros fill their kernels to one size."""

    def __init__(self, whole: Correlation, part: _MakePart) -> None:
        super().__init__(whole)
        self._kernel = self.phases[0].window.kernel
        window = Window(self._kernel, (1, 1), (0, 0), (1, 1))
        self.parts = [part(whole.inputs * len(self.phases), window, self.phases[-1].window.kernel)]

    def _by_phase(self, stacked: Array) -> zip[tuple[_Phase, Array]]:
        return zip(self.phases, np.split(stacked, len(self.phases), 1), strict=True)

    def _stacked_input(self, x: Array) -> Array:
        x, (batch, _, *size) = planar(x), self.whole.output
        size = [outputs + taps - 1 for outputs, taps in zip(size, self._kernel, strict=True)]
        stacked = empty_channels_last((batch, self.parts[0].inputs, *size))
        window = self.whole.window
        corner = min(window.kernel[0], window.stride[0]), min(window.kernel[1], window.stride[1])
        _native.gather_patches(np.require(x, None, "A"), stacked, window._replace(kernel=corner))
        return stacked

    def pack(self, weight: Array) -> Packed:
        stacked = np.zeros((len(weight), self.parts[0].inputs, *self._kernel), np.float32)
        for phase, target in self._by_phase(stacked):
            height, width = phase.window.kernel
            target[..., :height, :width] = planar(weight)[phase.taps]
        packed = self.parts[0].pack_for_tiles(stacked, filling=stacked.size - weight.size)
        return replace(packed, direct=None) if packed else self.whole.pack(weight)

    def bind(
        self, x: Array, weight: Callable[[], Array], packed: Packed, y: Array, epilogue: Epilogue
    ) -> Callable[[], object]:
        if packed.scales is None:
            return self.whole.bind(x, weight, packed, y, epilogue)
        # The direct sum is the whole's, since the zeros would make NaN of an infinity they meet.
        fill_in = partial(self.whole.fill_in, x, weight, packed, y, epilogue)
        tiles = self.parts[0].bind_tiles
        return lambda: tiles(self._stacked_input(x), packed, y, epilogue, fill_in)()

    def weight_gradient(self, x: Array, y_grad: Array) -> Array:
        stacked = self.parts[0].weight_gradient(self._stacked_input(x), y_grad)
        result = self._empty_weight()
        for phase, source in self._by_phase(stacked):
            height, width = phase.window.kernel
            result[phase.taps] = source[..., :height, :width]
        return result


def cheapest_for(
    whole: Correlation, size: Shape, algorithm: str, transforms_weights: bool
) -> Correlation | Decomposition:
    """`whole`, which reads images of this size, or a decomposition that stands in for it."""
    window = whole.window
    is_plain = whole.groups == prod(window.dilation) == 1 and not whole.is_depthwise
    fits = all(length >= stride for length, stride in zip(size, window.stride, strict=True))
    if not (is_plain and fits and 1 < prod(window.stride) <= 4 and algorithm != "direct"):
        return whole

    def part(inputs: int, own: Window, solid: Pair | None) -> Correlation:
        settings = {"transforms_weights": transforms_weights, "is_phase": True}
        return Correlation(inputs, whole.output, own, 1, algorithm, solid=solid, **settings)

    kind = _PhasesAsChannels if whole.inputs < _LEAST_UNSTACKED_CHANNELS else _PhaseByPhase
    found = kind(whole, part)
    is_chosen = found.is_winograd and (algorithm == "winograd" or found.cost < whole.cost)
    return found if is_chosen else whole
