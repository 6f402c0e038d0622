"""The choice between direct and Winograd convolution on a GPU.

Each kernel takes the longer of its arithmetic and its memory traffic, plus its launch. The rates
are three quarters of those in the data sheet of an H100 SXM, and only their ratios matter.
"""

from __future__ import annotations

from wingrad.winograd.cost import Problem, whole_tiles
from wingrad.winograd.tiles import Tile

# In a microsecond.
_MULTIPLY_ADDS = 25e6
_TF32_MULTIPLY_ADDS = 185e6
_FLOATS_MOVED = 0.63e6

_LAUNCH = 3.0  # microseconds
_SURVEY = 5 * _LAUNCH  # of the weights


def tolerates_tf32(tile: Tile) -> bool:
    """Transforms of more than four points amplify TF32's rounding to several parts in 1,000."""
    return tile.outputs[1] + tile.taps[1] - 1 <= 4


def _pass(floats: int) -> float:
    return _LAUNCH + floats / _FLOATS_MOVED


def _product(batch: int, rows: int, depth: int, columns: int, tf32: bool) -> float:
    arithmetic = batch * rows * depth * columns / (_TF32_MULTIPLY_ADDS if tf32 else _MULTIPLY_ADDS)
    return max(_LAUNCH + arithmetic, _pass(batch * (rows * (depth + columns) + depth * columns)))


def cost(problem: Problem, tile: Tile | None, *, tf32: bool, transforms_weights: bool) -> float:
    """The modelled time with `tile`, or with None of a product with the matrix of windows."""
    batch, height, width, inputs, outputs, kernel, *_ = problem
    pixels, taps = batch * height * width, kernel[0] * kernel[1]
    if tile is None:
        unfolding, epilogue = _pass(pixels * inputs * (1 + taps)), _pass(2 * pixels * outputs)
        return unfolding + _product(1, pixels, taps * inputs, outputs, tf32) + epilogue
    tiles = batch * tile.needed_for(height, width)
    transforms = sum(_pass((pixels + tiles * tile.points) * each) for each in (inputs, outputs))
    transforms += _pass(2 * tiles * inputs) + 2 * _LAUNCH  # the test of the windows
    if transforms_weights:
        transforms += _pass((taps + tile.points) * inputs * outputs) + _SURVEY
    return transforms + _product(tile.points, tiles, inputs, outputs, tf32 and tolerates_tf32(tile))


def choose_tile(
    problem: Problem, *, algorithm: str, tf32: bool, transforms_weights: bool
) -> Tile | None:
    """The cheapest tile that `algorithm` allows, or None for direct convolution."""
    return min(
        whole_tiles(problem, algorithm),
        key=lambda tile: cost(problem, tile, tf32=tf32, transforms_weights=transforms_weights),
    )
