"""The choice between direct and Winograd convolution.

It comes from a model and not from a timing run, so that a program gives the same bits every time.
Costs are in the time that one core takes for one vector multiply-add.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from wingrad.winograd.tiles import COMPILED_TILES, TILES, Tile

# tests/winograd/fit_cost.py fits these. For one point of a tile and one vector of channels:
_INPUT_TRANSFORM = 14.0
_OUTPUT_TRANSFORM = 13.0
_WEIGHT_TRANSFORM = 40.0
_LATE_TRANSFORM = 20.0  # of weights in cache, which are then packed only as taps
_TILE = 80.0  # finding a tile's place, and testing it
_SHORT_SUM = 4.5  # starting and storing one vector of sums, which go through memory for each piece
_TAP = 1.2  # moving on to the next tap of the direct sum, for one vector of sums
_DIRECT_OUTPUT = 3.2  # for one vector
_ODD_VECTOR = 0.55  # what a product loses on a panel that is one vector wide, in vectors
_WEIGHT_STREAM = 1.15  # for one float of packed weights that does not stay in cache between calls
_CACHED_FLOATS = 1 << 18
# The most tiles that a task takes at once, and the transformed weights that no cache holds.
_BLOCK_TILES, _UNCACHED_FLOATS = 96, 1 << 22
# The factor on the phases of a strided convolution, for reading every other pixel and adding up.
GATHERING = 1.15


class Problem(NamedTuple):
    """A convolution. Tiles need a stride of 1 along the height and the width."""

    batch: int  # times the depth of the output
    height: int  # of the output
    width: int
    inputs: int  # channels in a group
    outputs: int
    kernel: tuple[int, int]
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1
    depth: float = 1  # the taps in depth that meet the input, on average
    direct_share: float = 1  # of the other taps: those that the direct sum does not skip


def multiplications(problem: Problem, tile: Tile | None) -> int:
    """Those of the products, with None for direct convolution."""
    each = problem.batch * problem.depth * problem.groups * problem.inputs * problem.outputs
    if tile is None:
        taps = prod(problem.kernel) * problem.direct_share
        return round(each * problem.height * problem.width * taps)
    return round(each * prod(axis.products for axis in _axes(problem, tile)))


class _Axis(NamedTuple):
    """How tiles cover one axis. csrc/kernels/tile.h has the same."""

    tiles: int
    points: int  # of a tile's pieces
    products: int  # of all tiles


def _axis(size: int, kernel: int, dilation: int, outputs: int, taps: int) -> _Axis:
    longest, grids = -(-size // dilation), min(dilation, size)
    steps, pieces = -(-longest // outputs), -(-kernel // taps)
    tiles, overhang = steps * grids, steps * outputs - longest
    # A short piece has no point at infinity. Neither has a last tile that overhangs, and a longer
    # overhang is shared with the first tile, which then has no point 0.
    points = pieces * (outputs + taps - 1) - (kernel % taps > 0)
    cut_short = grids if overhang else -size % dilation % grids
    spared = cut_short * (kernel // taps) + (overhang > 1) * grids * pieces
    return _Axis(tiles, points, tiles * points - spared)


def _axes(problem: Problem, tile: Tile) -> list[_Axis]:
    size = problem.height, problem.width
    return [*map(_axis, size, problem.kernel, problem.dilation, tile.outputs, tile.taps)]


def cost(problem: Problem, tile: Tile | None, lanes: int, *, transforms_weights: bool) -> float:
    """The modelled time with `tile`, or with None of direct convolution."""
    inputs, outputs = (-(-channels // lanes) for channels in (problem.inputs, problem.outputs))
    vectors = outputs + outputs % 2 * _ODD_VECTOR
    arithmetic = multiplications(problem, tile) * vectors / problem.outputs
    if tile is None:
        points = prod(problem.kernel) * problem.depth
        pixels = problem.batch * problem.groups * problem.height * problem.width
        arithmetic += pixels * vectors * (_TAP * points * problem.direct_share + _DIRECT_OUTPUT)
    else:
        down, across = _axes(problem, tile)
        points, pieces = down.points * across.points * problem.depth, tile.pieces_of(problem.kernel)
        # Slices serve all taps in depth, and only those at a slab's ends are transformed again.
        patches = pieces * (1 + max(problem.depth - 1, 0) / 4)
        transforms = _INPUT_TRANSFORM * inputs * patches + _OUTPUT_TRANSFORM * outputs
        tiles = problem.batch * problem.groups * down.tiles * across.tiles
        arithmetic += tiles * (tile.points * transforms + _SHORT_SUM * points * outputs + _TILE)
    weight_vectors = points * problem.groups * problem.inputs * outputs
    if transforms_weights and suits_late_transform(problem, tile):
        packing = _WEIGHT_TRANSFORM * prod(problem.kernel) / points
        return arithmetic + (packing + _LATE_TRANSFORM) * weight_vectors
    if transforms_weights:
        return arithmetic + _WEIGHT_TRANSFORM * weight_vectors
    # Winograd's weights are up to four times as large. With few tiles to use each, the time goes
    # to reading them, and prefetching hides only the smaller of the two costs.
    streaming = _WEIGHT_STREAM * max(weight_vectors * lanes - _CACHED_FLOATS, 0)
    return max(arithmetic, streaming) + min(arithmetic, streaming) / 4


def suits_late_transform(problem: Problem, tile: Tile | None) -> bool:
    """Whether weights that serve one call are best transformed in cache, as the products go."""
    if tile is None or tile.taps != problem.kernel or problem.groups > 1 or problem.depth != 1:
        return False
    is_large = tile.points * problem.inputs * problem.outputs >= _UNCACHED_FLOATS
    tiles = problem.batch * prod(axis.tiles for axis in _axes(problem, tile))
    return is_large and tiles <= _BLOCK_TILES


def _with_direct(tiles: list[Tile], algorithm: str) -> list[Tile | None]:
    if algorithm == "direct":
        return [None]
    return [*tiles] if tiles and algorithm == "winograd" else [None, *tiles]


def whole_tiles(problem: Problem, algorithm: str) -> list[Tile | None]:
    """Those that every device has for this kernel, with None for direct convolution."""
    return _with_direct([tile for tile in TILES if tile.taps == problem.kernel], algorithm)


def allowed_tiles(problem: Problem, algorithm: str) -> list[Tile | None]:
    """The CPU's: a kernel's own if it has any, and else all that can take it in pieces."""
    kernel = problem.kernel
    tiles = [tile for tile in COMPILED_TILES if tile.taps == kernel] or [
        tile
        for tile in COMPILED_TILES
        if all(own <= taps + (taps > 1) for own, taps in zip(tile.taps, kernel, strict=True))
    ]
    return _with_direct(tiles, algorithm)


def choose_tile(
    problem: Problem, lanes: int, *, algorithm: str, transforms_weights: bool
) -> Tile | None:
    """The cheapest tile that `algorithm` allows, or None for direct convolution."""
    return min(
        allowed_tiles(problem, algorithm),
        key=lambda tile: cost(problem, tile, lanes, transforms_weights=transforms_weights),
    )
