"""Strided convolution by Winograd's algorithm, as correlations of stride 1.

With a stride s, the taps t, t + s, t + 2s... meet only every s-th input. Each such phase of the
input is an image, with a small kernel of its own, and the convolution is the sum over the phases.
The depth of a volume has no tiles, and so needs no phases.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import NamedTuple

from wingrad.backends.cpu.correlation import Correlation
from wingrad.backends.cpu.forms import shares
from wingrad.backends.cpu.formulas import Epilogue
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, channels_last
from wingrad.backends.cpu.volumes import as_slices
from wingrad.backends.cpu.window import Pair, Window
from wingrad.core.spec import Shape
from wingrad.ops.slicing import Span
from wingrad.winograd.cost import GATHERING

_LEAST_UNSTACKED_CHANNELS = 16


class _Phase(NamedTuple):
    inputs: tuple[Span, Span]
    taps: tuple[Span, Span]
    window: Window


def _phases(window: Window) -> list[_Phase]:
    axes = [
        [
            (
                Span((tap - padding) % stride, None, stride),
                Span(tap, None, stride),
                len(range(tap, kernel, stride)),
                -((tap - padding) // stride),
            )
            for tap in range(min(stride, kernel))
        ]
        for kernel, stride, padding in zip(*window[:3], strict=True)
    ]
    return [
        _Phase(inputs, taps, Window(kernel, (1, 1), padding, (1, 1)))
        for inputs, taps, kernel, padding in (zip(*pair, strict=True) for pair in product(*axes))
    ]


def _empty_weight(launches: Launches, correlation: Correlation) -> View:
    shape = correlation.outputs, correlation.inputs // correlation.groups, *correlation.kernel
    return launches.empty(shape, channels_last(len(shape)))


@dataclass(frozen=True)
class _Decomposition:
    """Does the work of `whole`, which has no tile."""

    whole: Correlation
    parts: tuple[Correlation, ...]

    @cached_property
    def phases(self) -> list[_Phase]:
        return _phases(self.whole.window)

    @property
    def algorithm(self) -> str:
        return "phases, " + str(next(part.tile for part in self.parts if part.tile))

    @property
    def multiplications(self) -> int:
        return sum(part.multiplications for part in self.parts)


class PhaseByPhase(_Decomposition):
    """Each phase is a view of the input, and adds its result to those before it."""

    @property
    def packed_size(self) -> int:
        return sum(part.packed_size for part in self.parts)

    def _each(self, packed: View) -> zip[tuple[_Phase, Correlation, View]]:
        return zip(self.phases, self.parts, shares(packed, self.parts), strict=True)

    def pack(self, launches: Launches, weight: View, packed: View, findings: View) -> None:
        weight = launches.images(weight)
        for phase, part, own in self._each(packed):
            part.pack(launches, weight.on_planes(*phase.taps), own, findings)

    def run(
        self,
        launches: Launches,
        x: View,
        weight: View,
        packed: View,
        findings: View,
        y: View,
        epilogue: Epilogue,
    ) -> None:
        x, step = launches.images(x), Epilogue(epilogue.bias, epilogue.residual)
        for phase, part, own in self._each(packed):
            if phase is self.phases[-1]:
                step = step._replace(activation=epilogue.activation, operands=epilogue.operands)
            taps = weight.planar().on_planes(*phase.taps)
            part.run(launches, x.on_planes(*phase.inputs), taps, own, findings, y, step)
            step = Epilogue(residual=y)

    def weight_gradient(self, launches: Launches, x: View, y_grad: View) -> View:
        x, result = launches.images(x), _empty_weight(launches, self.whole)
        for phase, part in zip(self.phases, self.parts, strict=True):
            taps = part.weight_gradient(launches, x.on_planes(*phase.inputs), y_grad)
            launches.copy(taps, result.on_planes(*phase.taps))
        return result


class PhasesAsChannels(_Decomposition):
    """With few channels, the phases become channels, and zeros fill their kernels to one size."""

    @property
    def packed_size(self) -> int:
        return self.parts[0].tiles_size + self.whole.on_demand_size

    def _taps_in(self, stacked: View) -> list[tuple[_Phase, View]]:
        inputs, found = self.whole.inputs, []
        for number, phase in enumerate(self.phases):
            own = stacked.narrowed(1, number * inputs, inputs)
            found.append((phase, own.on_planes(*(Span(0, taps) for taps in phase.window.kernel))))
        return found

    def _stacked_input(self, launches: Launches, x: View, y: View) -> View:
        part, window = self.parts[0], self.whole.window
        size = [n + taps - 1 for n, taps in zip(y.shape[-2:], part.window.kernel, strict=True)]
        shape = y.shape[0], part.inputs, *x.shape[2:-2], *size
        stacked = launches.empty(shape, channels_last(len(shape)))
        corner = min(window.kernel[0], window.stride[0]), min(window.kernel[1], window.stride[1])
        images = as_slices(launches, x), as_slices(launches, stacked)
        launches.add("gather_patches", images, window._replace(kernel=corner))
        return stacked

    def pack(self, launches: Launches, weight: View, packed: View, findings: View) -> None:
        part = self.parts[0]
        stacked = _empty_weight(launches, part)
        launches.copy(launches.filled(0), stacked)
        for phase, target in self._taps_in(stacked):
            launches.copy(weight.planar().on_planes(*phase.taps), target)
        filling = prod(stacked.shape) - prod(weight.shape)
        part.pack_for_tiles(launches, stacked, packed, findings, filling)
        launches.add("count", packed.narrowed(0, part.tiles_size, 1), 0, 0)

    def run(
        self,
        launches: Launches,
        x: View,
        weight: View,
        packed: View,
        findings: View,
        y: View,
        epilogue: Epilogue,
    ) -> None:
        part, stacked = self.parts[0], self._stacked_input(launches, x, y)
        doubts = part.run_tiles(launches, stacked, packed, findings, y, epilogue)
        # The direct sum is the whole's, since the zeros would make NaN of an infinity they meet.
        room = packed.narrowed(0, part.tiles_size, self.whole.on_demand_size)
        self.whole.fill_in(launches, x, weight, room, findings, y, epilogue, doubts)

    def weight_gradient(self, launches: Launches, x: View, y_grad: View) -> View:
        stacked = self._stacked_input(launches, x, y_grad.planar())
        result = _empty_weight(launches, self.whole)
        for phase, taps in self._taps_in(self.parts[0].weight_gradient(launches, stacked, y_grad)):
            launches.copy(taps, result.on_planes(*phase.taps))
        return result


def cheapest_for(
    whole: Correlation, x: Shape, y: Shape, algorithm: str, transforms_weights: bool
) -> Correlation | PhaseByPhase | PhasesAsChannels:
    """`whole`, which takes the shape `x` to `y`, or a decomposition that stands in for it."""
    window = whole.window
    has_few = whole.inputs // whole.groups < _LEAST_UNSTACKED_CHANNELS
    is_plain = prod(window.dilation) == 1 and not (
        whole.is_depthwise or (has_few and whole.groups > 1)
    )
    fits = all(length >= stride for length, stride in zip(x[-2:], window.stride, strict=True))
    if not (is_plain and fits and 1 < prod(window.stride) <= 4 and algorithm != "direct"):
        return whole

    def part(inputs: int, size: Shape, own: Window, solid: Pair | None = None) -> Correlation:
        problem = (x[0], inputs, *x[2:-2], *size), y, own, whole.depth, whole.groups, algorithm
        return Correlation.cheapest(
            *problem, transforms_weights=transforms_weights, is_phase=True, solid=solid
        )

    windows = [phase.window for phase in _phases(window)]
    size = tuple(-(-length // stride) for length, stride in zip(x[-2:], window.stride, strict=True))
    found: PhaseByPhase | PhasesAsChannels
    if has_few:
        common = Window(windows[0].kernel, (1, 1), (0, 0), (1, 1))
        stacked = part(whole.inputs * len(windows), size, common, windows[-1].kernel)
        found = PhasesAsChannels(whole, (stacked,))
    else:
        found = PhaseByPhase(whole, tuple(part(whole.inputs, size, each) for each in windows))
    is_cheaper = GATHERING * sum(part.cost for part in found.parts) < whole.cost
    has_tiles = any(part.tile for part in found.parts)
    return found if has_tiles and (algorithm == "winograd" or is_cheaper) else whole
