"""One sliding of a kernel over channels-last images: its algorithm, weights and launches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import NamedTuple, Protocol

import numpy as np

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.formulas import Epilogue
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, channels_last
from wingrad.core.dim import deferred
from wingrad.core.dtype import uint8
from wingrad.core.op import Array
from wingrad.core.spec import Shape
from wingrad.winograd import locality
from wingrad.winograd.cost import Problem, choose_tile, cost, multiplications, suits_late_transform
from wingrad.winograd.tiles import COMPILED_TILES, Tile

Pair = tuple[int, int]

_FEW_CHANNELS = 16
# As in csrc/kernels/convolution.cpp.
_DIRECT, _LINE, _FINDINGS = -1, 16, 2


def planar_pair(values: Shape, first: int) -> Pair:
    """One value for each axis of a planar view, where `first` is for the added one."""
    return (values[0], values[1]) if len(values) == 2 else (first, values[0])


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class Window(NamedTuple):
    """Output (y, x) meets input `(y, x) * stride - padding + tap * dilation`, or else zero."""

    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair

    @classmethod
    def of(cls, kernel: Shape, stride: Shape, padding: tuple[Pair, ...], dilation: Shape) -> Window:
        """From the 1-D or 2-D attributes of an op."""
        before = planar_pair(tuple(pads[0] for pads in padding), 0)
        return cls(planar_pair(kernel, 1), planar_pair(stride, 1), before, planar_pair(dilation, 1))

    def turned(self) -> Window:
        """With rows and columns exchanged."""
        return Window(*((across, down) for down, across in self))


class Form(Protocol):
    """An order in which kernels read a weight. Forms that are equal pack it alike."""

    @property
    def packed_size(self) -> int: ...

    def pack(self, launches: Launches, weight: View, packed: View, findings: View) -> None: ...


@dataclass(frozen=True)
class _Packer:
    form: Form
    lanes: int
    panel: int

    @property
    def unpack(self) -> Callable[[Array, Array], None] | None:
        """`unpack(packed, weight)` fills the weight, where the form is a permutation of it."""
        if getattr(self.form, "is_row_major", False):
            return _unpack_rows
        as_filters = getattr(self.form, "as_filters", None)
        return as_filters and partial(self._unpack, as_filters)

    def _unpack(
        self, as_filters: Callable[[Array], Sequence[Array]], packed: Array, weight: Array
    ) -> None:
        """The opposite of csrc/kernels/pack.cpp."""
        start = _LINE
        for group in as_filters(weight):
            for first in range(0, len(group), self.panel):
                filters = np.moveaxis(group[first : first + self.panel], (0, 1), (-1, -2))
                shape = (*filters.shape[:-1], _round_up(filters.shape[-1], self.lanes))
                panel = packed[start : start + prod(shape)].reshape(shape)
                filters[...] = panel[..., : filters.shape[-1]]
                start += panel.size

    def __call__(self, launches: Launches, weight: View) -> View:
        whole = launches.empty((_LINE + self.form.packed_size,))
        packed, findings = _parts(whole)
        launches.add("count", findings, 0, 0)
        self.form.pack(launches, weight, packed, findings)
        return whole


def _unpack_rows(packed: Array, weight: Array) -> None:
    weight[...] = packed[_LINE:].reshape(weight.shape)


def _parts(whole: View) -> tuple[View, View]:
    return whole.narrowed(0, _LINE, whole.shape[0] - _LINE), whole.narrowed(0, 0, _FINDINGS)


def packed_for(launches: Launches, form: Form, weight: View) -> tuple[View, View]:
    """The packed weight, and two flags: whether it is masked, and whether it is not finite."""
    return _parts(
        launches.packed(
            weight, _LINE + form.packed_size, _Packer(form, _native.lanes(), _native.panel())
        )
    )


def shares(packed: View, forms: Sequence[Correlation]) -> list[View]:
    """The part of `packed` for each of several forms."""
    views, start = [], 0
    for form in forms:
        views.append(packed.narrowed(0, start, form.packed_size))
        start += form.packed_size
    return views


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
    tile: Tile | None = None
    turns: bool = False  # TensorFlow and JAX export a sequence as a column; the tiles are for rows
    transforms_late: bool = False
    may_pair: bool = True  # whether the products may use Winograd's inner product
    cost: float = field(default=0.0, compare=False)
    multiplications: int = field(default=0, compare=False)

    @classmethod
    def direct(cls, inputs: int, outputs: int, window: Window) -> Correlation:
        return cls(inputs, outputs, window, 1, window.kernel)

    @classmethod
    def cheapest(
        cls,
        inputs: int,
        output: Shape,
        window: Window,
        groups: int,
        algorithm: str,
        *,
        transforms_weights: bool,
        is_phase: bool = False,
        solid: Pair | None = None,
    ) -> Correlation:
        """For planar images of the shape `output`."""
        (batch, outputs, height, width), lanes, tile = output, _native.lanes(), None
        is_column = width == window.kernel[1] == 1 < window.kernel[0]
        problem = Problem(batch, height, width, inputs, outputs, window.kernel)
        if is_column:
            problem = Problem(batch, width, height, inputs, outputs, window.turned().kernel)
        if groups == 1 < max(inputs, outputs) and window.stride == window.dilation == (1, 1):
            settings = {"transforms_weights": transforms_weights, "is_phase": is_phase}
            tile = choose_tile(problem, lanes, algorithm=algorithm, **settings)
        count = multiplications(problem, None) // groups
        if tile:
            count = batch * tile.points_needed_for(problem.height, problem.width) * inputs * outputs
        return cls(
            inputs,
            outputs,
            window,
            groups,
            solid or window.kernel,
            tile,
            turns=is_column and tile is not None,
            transforms_late=transforms_weights and suits_late_transform(problem, tile),
            may_pair=algorithm != "direct",
            cost=cost(problem, tile, lanes, transforms_weights=transforms_weights),
            multiplications=count,
        )

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.inputs == self.outputs

    @property
    def algorithm(self) -> str:
        return "depthwise" if self.is_depthwise else str(self.tile or "direct")

    # Packed weights. Those for tiles are followed by room for the direct form, should it be needed.

    def _matrix_size(self) -> int:
        return _round_up(self.outputs // self.groups, _native.lanes()) * self.inputs

    @property
    def _direct_size(self) -> int:
        return prod(self.window.kernel) * (
            self.inputs if self.is_depthwise else self._matrix_size()
        )

    @property
    def tiles_size(self) -> int:
        assert self.tile is not None
        points = prod(self.tile.taps) if self.transforms_late else self.tile.points
        return _LINE + _round_up(2 * self.inputs, _LINE) + points * self._matrix_size()

    @property
    def on_demand_size(self) -> int:
        return _LINE + self._direct_size

    @property
    def packed_size(self) -> int:
        size = self.tiles_size + self.on_demand_size if self.tile else self._direct_size
        return _round_up(size, _LINE)

    def pack(self, launches: Launches, weight: View, packed: View, findings: View) -> None:
        """From (outputs, inputs / groups, *kernel)."""
        weight = weight.planar()
        if self.tile:
            self.pack_for_tiles(launches, weight, packed, findings)
            launches.add("count", packed.narrowed(0, self.tiles_size, 1), 0, 0)
        elif self.is_depthwise:
            taps = packed.narrowed(0, 0, self._direct_size)
            by_tap = weight.permuted(1, 2, 3, 0)
            launches.copy(by_tap, launches.reshape(taps, *by_tap.shape))
            launches.add("flag_non_finite", taps.sliced((None,)), findings.narrowed(0, 1, 1))
        else:
            to, zeros = (
                packed.narrowed(0, 0, self._direct_size),
                locality.chance_zeros(prod(weight.shape)),
            )
            launches.add(
                "pack_directly", _packable(launches, weight), self.groups, to, findings, zeros
            )

    @property
    def as_filters(self) -> Callable[[Array], Sequence[Array]] | None:
        """Gives a weight's groups, if packing only permutes those."""
        is_direct = self.tile is None and not self.is_depthwise
        return partial(np.split, indices_or_sections=self.groups) if is_direct else None

    def pack_for_tiles(
        self, launches: Launches, weight: View, packed: View, findings: View, filling: int = 0
    ) -> None:
        """Its `filling` zeros are no mask."""
        assert self.tile is not None
        tile = _DIRECT if self.transforms_late else COMPILED_TILES.index(self.tile)
        source, target = (
            self._turned(_packable(launches, weight)),
            packed.narrowed(0, 0, self.tiles_size),
        )
        limits = filling + locality.chance_zeros(prod(weight.shape)), locality.limits_for(self.tile)
        launches.add("pack_for_tiles", source, tile, self._turned_solid, target, findings, limits)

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
            return self.fill_in(launches, x, weight, room, findings, y, epilogue, doubts)
        (x, window), values = self._input(launches, x, y), packed.narrowed(0, 0, self._direct_size)
        if self.is_depthwise:
            return launches.add("convolve_depthwise", x, y, window, values, epilogue.arguments())
        weights = values, findings, self.may_pair
        return launches.add("convolve", x, y, window, self.groups, weights, epilogue.arguments())

    def run_tiles(
        self, launches: Launches, x: View, packed: View, findings: View, y: View, epilogue: Epilogue
    ) -> View:
        """Writes the tiles that pass the test, and returns the flags of the other pixels."""
        assert self.tile is not None
        doubts = launches.empty((1 + y.shape[0] * prod(y.shape[2:]),), dtype=uint8)
        x, window = self._input(launches, x, y)
        tiling = COMPILED_TILES.index(self.tile), self.transforms_late, self._turned_solid
        weights = packed.narrowed(0, 0, self.tiles_size), findings
        finish = epilogue.on(self._turned).arguments()
        launches.add(
            "convolve_tiles", x, self._turned(y), window, 1, tiling, weights, doubts, finish
        )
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
            x, window = self._input(launches, x, y)
            weights = self._turned(weight.planar()), room, findings
            finish = epilogue.on(self._turned).arguments()
            launches.add("fill_in", x, self._turned(y), window, 1, weights, doubts, finish)

    def weight_gradient(self, launches: Launches, x: View, y_grad: View) -> View:
        """The gradient of the planar weight, channels-last."""
        x, window = self._input(launches, x, y_grad.planar())
        y_grad = self._turned(launches.images(y_grad))
        shape = (self.outputs, self.inputs // self.groups, *self.window.kernel)
        order = (1, 2, 3, 0) if self.is_depthwise else channels_last(4)
        result = launches.empty(shape, order)
        if self.is_depthwise:
            launches.add("depthwise_weight_gradient", x, y_grad, window, result.permuted(*order))
        else:
            tile = COMPILED_TILES.index(self.tile) if self.tile else _DIRECT
            to = result.permuted(*order)
            launches.add("weight_gradient", x, y_grad, window, self.groups, tile, to, self.may_pair)
        return result

    def _turned(self, view: View) -> View:
        return view.permuted(0, 1, 3, 2) if self.turns else view

    @property
    def _turned_solid(self) -> Pair:
        return (self.solid[1], self.solid[0]) if self.turns else self.solid

    def _input(self, launches: Launches, x: View, y: View) -> tuple[View, Window]:
        kernel, stride, (top, left), dilation = self.window
        # With few channels, the direct kernels are fast only on whole rows of taps, which they can
        # read from an input that holds its own padding.
        has_few = self.inputs < _FEW_CHANNELS and self.groups == dilation[1] == 1 < kernel[1]
        if self.tile or self.is_depthwise or not has_few:
            return self._turned(
                launches.images(x)
            ), self.window.turned() if self.turns else self.window
        x = x.planar()
        start, width = max(left, 0), x.shape[3]
        after = deferred(max, (y.shape[3] - 1) * stride[1] + kernel[1] - left - width, 0)
        padded = launches.empty((*x.shape[:3], start + width + after), channels_last(4))
        zero = launches.filled(0)
        launches.copy(zero, padded.narrowed(3, 0, start))
        launches.copy(x, padded.narrowed(3, start, width))
        launches.copy(zero, padded.narrowed(3, start + width, after))
        return padded, Window(kernel, stride, (top, left - start), dilation)


def _packable(launches: Launches, weight: View) -> View:
    """Packing is fast where either kind of channel is adjacent."""
    return weight if weight.strides[0] == 1 else launches.images(weight)
