"""The three ways to compute an integer convolution, each with its form of the weights.

The sizes are those of the layouts in csrc/kernels/integer_*.cpp, in words of 32 bits.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.forms import LINE, round_up
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View
from wingrad.backends.cpu.window import Window
from wingrad.core.spec import Shape

_CYCLED_BOUNDS = 64  # Outliers::kQuadsAtOnce
_TILE, _POINTS, _TILES_IN_A_BLOCK = 4, 36, 24

# In products of 16-bit factors: what it costs to transform a filter's channel, a tile's input
# channel and its output channel.
_WEIGHT_TRANSFORM, _INPUT_TRANSFORM, _OUTPUT_TRANSFORM = 90, 200, 240


@dataclass(frozen=True)
class _Method:
    """`filters` is the shape (sets, filters, channels, height, width)."""

    filters: Shape
    lanes: int

    kernel = packer = algorithm = ""

    @property
    def packed_size(self) -> int:
        raise NotImplementedError

    @property
    def arguments(self) -> Shape:
        return ()

    def multiplications(self, result: Shape) -> int:
        return prod(result) * prod(self.filters[2:])

    def pack(self, launches: Launches, filters: View) -> View:
        packed = launches.empty((self.packed_size,))
        launches.add(self.packer, filters, self.arguments, packed)
        return packed


@dataclass(frozen=True)
class Direct(_Method):
    groups: int = 1

    kernel, packer, algorithm = "convolve_integers", "pack_integers", "int8 direct"

    @property
    def merged(self) -> int:
        """How many narrow groups share a matrix: as many as fill two vectors."""
        most = max(1, 2 * self.lanes * self.groups // self.filters[1]) if self.groups > 1 else 1
        return next(count for count in range(most, 0, -1) if self.groups % count == 0)

    @property
    def packed_size(self) -> int:
        sets, filters, *patch = self.filters
        bundles = self.groups // self.merged
        depth = round_up(self.merged * prod(patch), 4) // 4
        columns = round_up(filters // bundles, self.lanes)
        totals = round_up(sets * filters + self.lanes, LINE)
        terms = round_up((columns if self.merged > 1 else self.lanes) * depth, LINE)
        bundle = round_up(depth + _CYCLED_BOUNDS, LINE) + columns * depth
        return totals + terms + sets * bundles * bundle

    @property
    def arguments(self) -> Shape:
        return self.groups, self.filters[0], self.merged


@dataclass(frozen=True)
class Depthwise(_Method):
    kernel, packer = "convolve_depthwise_integers", "pack_depthwise_integers"
    algorithm = "int8 depthwise"

    @property
    def packed_size(self) -> int:
        return prod(self.filters[3:]) * round_up(self.filters[1], 2 * self.lanes) // 2


@dataclass(frozen=True)
class Tiles(_Method):
    kernel, packer = "convolve_integer_tiles", "pack_integers_for_tiles"
    algorithm = "int8 F(4x4,3x3)"

    @property
    def packed_size(self) -> int:
        _, filters, channels, *_ = self.filters
        return 2 * round_up(filters, LINE) + round_up(filters, self.lanes) * 9 * channels // 2

    def multiplications(self, result: Shape) -> int:
        return _tiles_in(result) * _POINTS * prod(self.filters[1:3])


Method = Direct | Depthwise | Tiles


def _tiles_in(result: Shape) -> int:
    return result[0] * prod(-(-size // _TILE) for size in result[2:])


class Speeds(NamedTuple):
    """Of products, relative to those of 16-bit factors without a dot instruction."""

    pairs: float
    quads: float

    @classmethod
    def here(cls) -> Speeds:
        """AVX2's are measured on a Zen 3. The others are from counts of instructions."""
        if not _native.has_dot_instructions():
            return cls(1, 1.3 if _native.lanes() >= 8 else 0.9)
        return cls(1, 4) if _native.instruction_set() == "neon" else cls(2.5, 5)


def _do_tiles_win(result: Shape, channels: int, speeds: Speeds) -> bool:
    tiles, filters = _tiles_in(result), result[1]
    weights = -(-tiles // _TILES_IN_A_BLOCK) * _WEIGHT_TRANSFORM * channels * filters
    pixels = tiles * (_INPUT_TRANSFORM * round_up(channels, 16) + _OUTPUT_TRANSFORM * filters)
    products = tiles * _POINTS * channels * filters / speeds.pairs
    return weights + pixels + products < prod(result) * 9 * channels / speeds.quads


@lru_cache(maxsize=4096)
def method_for(
    result: Shape,
    filters: Shape,
    window: Window,
    groups: int,
    algorithm: str,
    lanes: int,
    speeds: Speeds,
) -> Method:
    _, count, channels, *_ = filters
    if channels == 1 and groups == count > 1:
        return Depthwise(filters, lanes)
    is_plain = (window.kernel, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1))
    has_tiles = is_plain and groups == 1 and channels % 2 == 0 and algorithm != "direct"
    if has_tiles and (algorithm == "winograd" or _do_tiles_win(result, channels, speeds)):
        return Tiles(filters, lanes)
    return Direct(filters, lanes, groups)
