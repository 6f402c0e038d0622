"""The limits that keep an output's error within its own window, for the CPU and the GPU alike.

docs/winograd.md derives the test. It knows the weights only by these figures, where a *kernel* is
the taps between one input channel and one output channel:

- An output channel's *size* is the sum of its kernels' largest magnitudes.
- An input channel's *scale* is the mean of its kernels' largest magnitudes, each over its size.
  The scales add up to 1.
- An input channel is *trusted* unless a tap or a kernel of it is smaller than chance explains.
- An output channel's *contrast* is the root mean square of its kernels' largest magnitudes over the
  geometric mean of the trusted ones' smallest, all relative to their scales. It is infinite if
  enough of those are weak to make up a window's terms.
"""

from __future__ import annotations

from functools import cache
from math import prod
from typing import NamedTuple

from wingrad.winograd.cook_toom import cook_toom
from wingrad.winograd.tiles import Tile

# The kernels get these from the generated header.
CONSTANTS: dict[str, float] = {
    "kLeastTerms": 8,  # in a window, since any one may meet a weight that happens to be small
    "kChanceOfTinyTap": 1 / 32,  # roughly, that a channel of random weights is not trusted
    "kTinyKernel": 1 / 64,  # its largest magnitude, over its size and its scale
    "kWeakKernels": 1 / 3,  # roughly, how many an output channel of random weights has
    "kLeastTrustedShare": 1 / 4,  # of the scales; with less, few windows would pass
    "kLeastScale": 1e-18,  # its square is a normal float
    "kLeastEnergy": 1e-32,  # more than a tile's squares can lose to underflow
    "kLargestSize": 1e12,  # times an input with a finite square, it cannot overflow
}

_THRESHOLD = 0.01  # for each unit of a tile's error growth
_CONTRAST_FOR_EACH_TAP = 8  # random weights have 3 or 4
_MOST_WEAKNESS = 4
_SUMMED_SHARE = 0.01  # of the threshold, for a result that is seen only in sums over its pixels


class Limits(NamedTuple):
    """The threshold is the share of a tile's norm from which a term counts in full."""

    least_threshold: float
    usual_contrast: float  # beyond it, the threshold grows in proportion
    most_contrast: float  # beyond it, the convolution is direct as a whole

    def threshold(self, contrast: float) -> float:
        return self.least_threshold * max(contrast / self.usual_contrast, 1)


@cache
def limits_for(tile: Tile, is_summed: bool = False) -> Limits:
    growth = prod(cook_toom(*axis).error_growth for axis in zip(*tile, strict=True))
    usual = _CONTRAST_FOR_EACH_TAP * prod(tile.taps)
    threshold = _THRESHOLD * growth * (_SUMMED_SHARE if is_summed else 1)
    return Limits(threshold, usual, _MOST_WEAKNESS * usual)


def chance_zeros(weights: int) -> int:
    """So many zeros among this number of weights are an accident of rounding. More are a mask."""
    return weights >> 16
