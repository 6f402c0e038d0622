"""One sliding of a kernel over images or volumes: its algorithm, weights and launches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.forms import LINE, round_up
from wingrad.backends.cpu.formulas import Epilogue
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.regions import Regions, bands, mean_taps, regions_for
from wingrad.backends.cpu.views import View, channels_last
from wingrad.backends.cpu.volumes import Depth, as_columns, as_slices
from wingrad.backends.cpu.window import Pair, Window
from wingrad.core.dim import deferred
from wingrad.core.dtype import uint8
from wingrad.core.op import Array
from wingrad.core.spec import Shape
from wingrad.ops.slicing import WHOLE
from wingrad.winograd import locality
from wingrad.winograd.cost import Problem, choose_tile, cost, multiplications, suits_late_transform
from wingrad.winograd.tiles import COMPILED_TILES, Tile

_FEW_CHANNELS = 16
_DIRECT = -1  # as a tile's number, in csrc/kernels/convolution.cpp
# As in csrc/kernels/paired.h.
_LEAST_PAIRED_DEPTH, _LEAST_CHUNK = 64, 128


def _are_narrow(inputs: int, outputs: int, groups: int, kernel: Pair) -> bool:
    """Whether groups fit csrc/kernels/depthwise.h, and would leave lanes of a product idle."""
    if groups == 1:
        return inputs == outputs == 1
    inputs, outputs, lanes = inputs // groups, outputs // groups, _native.lanes()
    if inputs == lanes and prod(kernel) <= 4:  # too few taps to repay each turn of the sums
        return False
    return lanes % inputs == outputs % inputs == 0 and (inputs == 1 or outputs <= 2 * lanes)


@dataclass(frozen=True)
class Correlation:
    """Takes `inputs` channels to `outputs`. It suits the size it was chosen for, and serves all.

    Taps beyond the first `solid` along each axis may be zeros that fill a smaller kernel.
    """

    inputs: int
    outputs: int
    window: Window
    groups: int
    solid: Pair
    depth: Depth | None = None  # of a volume
    tile: Tile | None = None
    turns: bool = False  # its kernel is a column, and the tiles are for rows
    runs_in_depth: bool = False  # that column is the depth of a volume
    transforms_late: bool = False
    may_pair: bool = True  # whether the products may use Winograd's inner product
    is_summed: bool = False  # its result is seen only in sums, and its tiles pass more easily
    regions: Regions = ()
    cost: float = field(default=0.0, compare=False)
    multiplications: int = field(default=0, compare=False)

    @classmethod
    def direct(cls, inputs: int, outputs: int, window: Window) -> Correlation:
        return cls(inputs, outputs, window, 1, window.kernel)

    @classmethod
    def pointwise(cls, inputs: int, outputs: int, algorithm: str) -> Correlation:
        window = Window((1, 1), (1, 1), (0, 0), (1, 1))
        return cls(inputs, outputs, window, 1, window.kernel, may_pair=algorithm != "direct")

    @classmethod
    def cheapest(
        cls,
        x: Shape,
        y: Shape,
        window: Window,
        depth: Depth | None,
        groups: int,
        algorithm: str,
        *,
        transforms_weights: bool,
        is_phase: bool = False,
        solid: Pair | None = None,
    ) -> Correlation:
        """From images or volumes of the shape `x` to those of the shape `y`."""
        is_pointwise = window[:3] == ((1, 1), (1, 1), (0, 0)) and x[3:] == y[3:]
        if depth and depth.kernel > depth.stride == 1 and is_pointwise and not is_phase:
            column = Window((depth.kernel, 1), (1, 1), (depth.padding, 0), (depth.dilation, 1))
            source, to = ((*each[:3], prod(each[3:])) for each in (x, y))
            found = cls.cheapest(
                source, to, column, None, groups, algorithm, transforms_weights=transforms_weights
            )
            if found.tile:
                return replace(found, runs_in_depth=True)

        regions, share = regions_for(x, y, window, groups)
        # Stacked phases leave their doubtful pixels to another correlation, which does not turn.
        is_column = window.kernel[1] == 1 < window.kernel[0] and solid is None
        turns = is_column and all(tile.taps != window.kernel for tile in COMPILED_TILES)
        own, (height, width) = (window.turned(), y[:-3:-1]) if turns else (window, y[-2:])
        problem = Problem(
            *(y[0] * prod(y[2:-2]), height, width, x[1] // groups, y[1] // groups),
            *(own.kernel, own.dilation, groups),
            depth=mean_taps(bands(x[2], y[2], *depth)) if depth else 1,
            direct_share=share,
        )
        lanes, tile = _native.lanes(), None
        is_narrow = (
            not depth and algorithm != "winograd" and _are_narrow(x[1], y[1], groups, window.kernel)
        )
        if window.stride == (1, 1) and groups < max(x[1], y[1]) and not is_narrow:
            tile = choose_tile(
                problem, lanes, algorithm=algorithm, transforms_weights=transforms_weights
            )
        return cls(
            *(x[1], y[1], window, groups, solid or window.kernel, depth, tile),
            turns=turns and tile is not None,
            transforms_late=transforms_weights
            and not depth
            and suits_late_transform(problem, tile),
            may_pair=algorithm != "direct",
            regions=() if tile else regions,
            cost=cost(problem, tile, lanes, transforms_weights=transforms_weights),
            multiplications=multiplications(problem, tile),
        )

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.inputs == self.outputs

    @property
    def is_narrow(self) -> bool:
        """Whether the depthwise kernel runs it."""
        is_plain = self.tile is None and self.depth is None
        return is_plain and _are_narrow(self.inputs, self.outputs, self.groups, self.window.kernel)

    @property
    def algorithm(self) -> str:
        if self.is_narrow:
            return "depthwise" if self.is_depthwise else "diagonals"
        return str(self.tile or "direct")

    # Packed weights. Those for tiles are followed by room for the direct form, should it be needed.

    def _matrix_size(self) -> int:
        return round_up(self.outputs // self.groups, _native.lanes()) * self.inputs

    @property
    def kernel(self) -> Shape:
        """As the weight has it."""
        if self.runs_in_depth:
            return (*self.window.kernel, 1)
        return (self.depth.kernel, *self.window.kernel) if self.depth else self.window.kernel

    @property
    def _direct_size(self) -> int:
        diagonals = self.inputs // self.groups * self.outputs
        return prod(self.kernel) * (diagonals if self.is_narrow else self._matrix_size())

    @property
    def tiles_size(self) -> int:
        assert self.tile is not None
        pieces = self.tile.pieces_of(self._window.kernel) * (self.depth.kernel if self.depth else 1)
        points = prod(self.tile.taps) if self.transforms_late else self.tile.points
        scales = round_up(2 * pieces * self.inputs, LINE)
        return LINE + scales + pieces * points * self._matrix_size()

    @property
    def on_demand_size(self) -> int:
        return LINE + self._direct_size

    @property
    def packed_size(self) -> int:
        if self.tile:
            return round_up(self.tiles_size + self.on_demand_size, LINE)
        return round_up(self._direct_size + self._surveys_size, LINE)

    @property
    def _surveys_size(self) -> int:
        """As in csrc/kernels/paired.h; 0 where pairs could never pay."""
        depth, panel = prod(self.kernel) * self.inputs // self.groups, _native.panel()
        panels = self.outputs // self.groups // panel
        if self.is_narrow or not self.may_pair or depth < _LEAST_PAIRED_DEPTH or panels < 2:
            return 0
        return self.groups * -(-depth // _LEAST_CHUNK) * (1 + panels * (panel + 1))

    def values_in(self, packed: View) -> View:
        """Of a form without tiles."""
        return packed.narrowed(0, 0, self._direct_size)

    def surveys_in(self, packed: View) -> View | None:
        size = self._surveys_size
        return packed.narrowed(0, self._direct_size, size) if size else None

    def pack(self, launches: Launches, weight: View, packed: View, findings: View) -> None:
        """From (outputs, inputs / groups, *kernel)."""
        weight = weight.planar()
        if self.tile:
            self.pack_for_tiles(launches, weight, packed, findings)
            launches.add("count", packed.narrowed(0, self.tiles_size, 1), 0, 0)
        elif self.is_narrow:
            taps = self.values_in(packed)
            launches.add("pack_diagonals", weight, self.groups, taps)
            launches.add("flag_non_finite", taps.sliced((None,)), findings.narrowed(0, 1, 1))
        else:
            to, zeros = self.values_in(packed), locality.chance_zeros(prod(weight.shape))
            launches.add(
                "pack_directly", _packable(launches, weight), self.groups, to, findings, zeros
            )
            if surveys := self.surveys_in(packed):
                sizes = self.outputs // self.groups, prod(self.kernel), self.inputs // self.groups
                launches.add("survey_panels", self.groups, sizes, to, surveys)

    @property
    def as_filters(self) -> Callable[[Array], Sequence[Array]] | None:
        """Gives a weight's groups, if packing only permutes those."""
        is_direct = self.tile is None and not self.is_narrow
        return partial(np.split, indices_or_sections=self.groups) if is_direct else None

    def pack_for_tiles(
        self, launches: Launches, weight: View, packed: View, findings: View, filling: int = 0
    ) -> None:
        """Its `filling` zeros are no mask."""
        assert self.tile is not None
        tile = _DIRECT if self.transforms_late else COMPILED_TILES.index(self.tile)
        source, target = (
            self._filters(_packable(launches, weight)),
            packed.narrowed(0, 0, self.tiles_size),
        )
        zeros = filling + locality.chance_zeros(prod(weight.shape))
        limits = zeros, locality.limits_for(self.tile, self.is_summed)
        tiling = self.groups, tile, self._turned_solid
        launches.add("pack_for_tiles", source, tiling, target, findings, limits)

    # Launches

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
        """Write the correlation of `x` with `weight`, which `packed` was made from, into `y`."""
        if self.tile:
            doubts = self.run_tiles(launches, x, packed, findings, y, epilogue)
            room = packed.narrowed(0, self.tiles_size, self.on_demand_size)
            self.fill_in(launches, x, weight, room, findings, y, epilogue, doubts)
            return
        depth, values = self._depth(x, y), self.values_in(packed)
        arranged = partial(self._arranged, launches)
        (x, window), y, epilogue = self._input(launches, x, y), arranged(y), epilogue.on(arranged)
        if self.is_narrow:
            launches.add(
                "convolve_depthwise", x, y, window, self.groups, values, epilogue.arguments()
            )
            return
        weights = values, findings, self.surveys_in(packed)
        for part, own, finish in self._in_regions(y, window, epilogue):
            launches.add("convolve", x, part, own, self.groups, depth, weights, finish.arguments())

    def _in_regions(
        self, y: View, window: Window, epilogue: Epilogue
    ) -> Iterator[tuple[View, Window, Epilogue]]:
        if not self.regions:
            yield y, window, epilogue
        for rows, columns in self.regions:
            top = window.padding[0] - (rows.start or 0) * window.stride[0]
            left = window.padding[1] - (columns.start or 0) * window.stride[1]
            part = partial(View.on_planes, rows=rows, columns=columns)
            yield part(y), window._replace(padding=(top, left)), epilogue.on(part)

    def run_tiles(
        self, launches: Launches, x: View, packed: View, findings: View, y: View, epilogue: Epilogue
    ) -> View:
        """Writes the tiles that pass the test, and returns each group's flags of other pixels."""
        assert self.tile is not None
        doubts = launches.empty((1 + self.groups * y.shape[0] * prod(y.shape[2:]),), dtype=uint8)
        tiling = COMPILED_TILES.index(self.tile), self.transforms_late, self._turned_solid
        weights = packed.narrowed(0, 0, self.tiles_size), findings
        self._add(launches, "convolve_tiles", x, y, epilogue, tiling, weights, doubts)
        return doubts

    def fill_in(
        self,
        launches: Launches,
        x: View,
        weight: View,
        room: View,
        findings: View,
        y: View,
        epilogue: Epilogue,
        doubts: View,
    ) -> None:
        """Write the pixels that tiles have left out, by direct convolution."""
        with launches.only_if(doubts.narrowed(0, 0, 1), True):
            filters = self._filters(weight.planar())
            self._add(launches, "fill_in", x, y, epilogue, filters, room, findings, doubts)

    def weight_gradient(self, launches: Launches, x: View, y_grad: View) -> View:
        """The gradient of the planar weight, channels-last."""
        depth, (x, window) = self._depth(x, y_grad), self._input(launches, x, y_grad)
        y_grad = self._arranged(launches, launches.images(y_grad))
        shape = (self.outputs, self.inputs // self.groups, *self.kernel)
        order = channels_last(len(shape))
        result = launches.empty(shape, order)
        to = result.permuted(*order)
        if self.is_narrow:
            launches.add("depthwise_weight_gradient", x, y_grad, window, self.groups, to)
        else:
            tile = COMPILED_TILES.index(self.tile) if self.tile else _DIRECT
            method = self.groups, depth, tile
            launches.add("weight_gradient", x, y_grad, window, method, to, self.may_pair)
        return result

    # The operands, as the kernels take them

    def _add(
        self, launches: Launches, kernel: str, x: View, y: View, epilogue: Epilogue, *more: Any
    ) -> None:
        depth, (x, window) = self._depth(x, y), self._input(launches, x, y)
        arranged = partial(self._arranged, launches)
        finish = epilogue.on(arranged).arguments()
        launches.add(kernel, x, arranged(y), window, self.groups, depth, more, finish)

    def _depth(self, x: View, y: View) -> tuple[int, ...] | None:
        """None if each slice meets only its own."""
        if self.depth is None or (self.depth[:3] == (1, 1, 0) and x.shape[2] == y.shape[2]):
            return None
        return x.shape[2], y.shape[2], *self.depth

    def _turned(self, view: View) -> View:
        last = view.ndim - 1
        return view.permuted(*range(last - 1), last, last - 1) if self.turns else view

    def _arranged(self, launches: Launches, view: View) -> View:
        return self._turned((as_columns if self.runs_in_depth else as_slices)(launches, view))

    def _filters(self, weight: View) -> View:
        return self._turned(weight.sliced((*[WHOLE] * 4, 0)) if self.runs_in_depth else weight)

    @property
    def _window(self) -> Window:
        return self.window.turned() if self.turns else self.window

    @property
    def _turned_solid(self) -> Pair:
        return (self.solid[1], self.solid[0]) if self.turns else self.solid

    def _input(self, launches: Launches, x: View, y: View) -> tuple[View, Window]:
        kernel, stride, (top, left), dilation = self.window
        # With few channels, the direct kernels are fast only on whole rows of taps, which they can
        # read from an input that holds its own padding.
        has_few = self.inputs < _FEW_CHANNELS and self.groups == dilation[1] == 1 < kernel[1]
        if self.tile or self.is_depthwise or not has_few:
            return self._arranged(launches, launches.images(x)), self._window
        x = x.planar()
        start, width, last = max(left, 0), x.shape[-1], x.ndim - 1
        after = deferred(max, (y.shape[-1] - 1) * stride[1] + kernel[1] - left - width, 0)
        padded = launches.empty((*x.shape[:-1], start + width + after), channels_last(x.ndim))
        zero = launches.filled(0)
        launches.copy(zero, padded.narrowed(last, 0, start))
        launches.copy(x, padded.narrowed(last, start, width))
        launches.copy(zero, padded.narrowed(last, start + width, after))
        return as_slices(launches, padded), Window(kernel, stride, (top, left - start), dilation)


def _packable(launches: Launches, weight: View) -> View:
    """Packing is fast where either kind of channel is adjacent."""
    return weight if weight.strides[0] == 1 else launches.images(weight)
