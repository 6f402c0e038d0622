"""The choice between direct and Winograd convolution.

It comes from a model and not from a timing run, so that a program gives the same bits every time.
Costs are in the time that one core takes for one vector multiply-add.
"""

from __future__ import annotations

from typing import NamedTuple

from wingrad.winograd.tiles import COMPILED_TILES, TILES, Tile

# For one point of a tile and one vector of channels, loads and stores included.
_INPUT_TRANSFORM = 7.0
_OUTPUT_TRANSFORM = 10.0  # with the product's storing of its sums
_WEIGHT_TRANSFORM = 14.0
# For one float of packed weights that does not stay in cache between calls.
_WEIGHT_STREAM = 1.1
_CACHED_FLOATS = 1 << 18
# The most tiles that a task takes at once, and the transformed weights that no cache holds.
_BLOCK_TILES, _UNCACHED_FLOATS = 96, 1 << 22
# The factor on the phases of a strided convolution, for reading every other pixel and adding up.
GATHERING = 1.15


class Problem(NamedTuple):
    """A convolution with a stride and a dilation of 1, and one group."""

    batch: int
    height: int  # of the output
    width: int
    inputs: int  # channels
    outputs: int
    kernel: tuple[int, int]


def multiplications(problem: Problem, tile: Tile | None) -> int:
    """Those of the products, with whole tiles or with None of direct convolution."""
    rows, points = _rows_and_points(problem, tile)
    return problem.batch * rows * points * problem.inputs * problem.outputs


def _rows_and_points(problem: Problem, tile: Tile | None) -> tuple[int, int]:
    if tile is None:
        return problem.height * problem.width, problem.kernel[0] * problem.kernel[1]
    return tile.needed_for(problem.height, problem.width), tile.points


def cost(problem: Problem, tile: Tile | None, lanes: int, *, transforms_weights: bool) -> float:
    """The modelled time with `tile`, or with None of direct convolution."""
    inputs, outputs = (-(-channels // lanes) for channels in (problem.inputs, problem.outputs))
    rows, points = _rows_and_points(problem, tile)
    transforms = _INPUT_TRANSFORM * inputs + _OUTPUT_TRANSFORM * outputs if tile else 0.0
    weight_vectors = points * problem.inputs * outputs
    arithmetic = problem.batch * rows * (weight_vectors + points * transforms)
    if transforms_weights:
        return arithmetic + _WEIGHT_TRANSFORM * weight_vectors
    # Winograd's weights are up to four times as large. With few tiles to use each, the time goes
    # to reading them, and prefetching hides only the smaller of the two costs.
    streaming = _WEIGHT_STREAM * max(weight_vectors * lanes - _CACHED_FLOATS, 0)
    return max(arithmetic, streaming) + min(arithmetic, streaming) / 4


def suits_late_transform(problem: Problem, tile: Tile | None) -> bool:
    """Whether weights that serve one call are best transformed in cache, as the products go."""
    rows, points = _rows_and_points(problem, tile)
    is_large = points * problem.inputs * problem.outputs >= _UNCACHED_FLOATS
    return tile is not None and is_large and problem.batch * rows <= _BLOCK_TILES


def allowed_tiles(problem: Problem, algorithm: str, is_phase: bool = False) -> list[Tile | None]:
    """With None for direct convolution."""
    offered = COMPILED_TILES if is_phase else TILES
    tiles = [tile for tile in offered if tile.taps == problem.kernel and algorithm != "direct"]
    return [*tiles] if tiles and algorithm == "winograd" else [None, *tiles]


def choose_tile(
    problem: Problem,
    lanes: int,
    *,
    algorithm: str,
    transforms_weights: bool,
    is_phase: bool = False,
) -> Tile | None:
    """The cheapest tile that `algorithm` allows, or None for direct convolution."""
    return min(
        allowed_tiles(problem, algorithm, is_phase),
        key=lambda tile: cost(problem, tile, lanes, transforms_weights=transforms_weights),
    )
