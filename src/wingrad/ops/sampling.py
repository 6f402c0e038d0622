"""Reading an image between its pixels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product

from wingrad.core.tensor import Tensor
from wingrad.ops.creation import arange, graph_of
from wingrad.ops.elementwise import where

_Taps = list[tuple[Tensor, Tensor]]  # along one axis: whole-numbered positions, and their weights

_SHARPNESS = -0.75


def taps_around(position: Tensor, mode: str) -> _Taps:
    if mode == "nearest":
        return [(position.round(), position.new_ones(()))]
    below = position.floor()
    after = position - below
    before = 1 - after
    if mode == "linear":
        return [(below, before), (below + 1, after)]
    # Keys's cubic, at the distances 1 + after, after, before and 1 + before.
    near = [((_SHARPNESS + 2) * d - (_SHARPNESS + 3)) * d * d + 1 for d in (after, before)]
    far = _SHARPNESS * after * before
    weights = (far * before, *near, far * after)
    return [(below + offset, weight) for offset, weight in enumerate(weights, start=-1)]


def weighted_pixels(x: Tensor, images: Tensor, taps: Sequence[_Taps]) -> Iterator[Tensor]:
    """For each choice of one tap on each axis, the pixels times their weights, channels last.

    `images` says which of the batch each point lies in. Pixels past the edge are zero.
    """
    pixels = x.movedim(1, -1).flatten(0, -2)
    for corner in product(*taps):
        rows, weight, is_inside = images, x.new_ones(()), x.new_ones(()).bool()
        for size, (position, share) in zip(x.shape[2:], corner, strict=True):
            fits = (position >= 0) & (position < size)
            rows = rows * size + where(fits, position, 0).long()
            weight, is_inside = weight * share, is_inside & fits
        values = pixels.index_select(0, rows.flatten()).reshape(*rows.shape, x.shape[1])
        yield where(is_inside.unsqueeze(-1), values * weight.unsqueeze(-1), 0)


def each_image(x: Tensor, ndim: int) -> Tensor:
    with graph_of(x):
        return arange(x.shape[0], device=x.device).reshape(x.shape[0], *[1] * (ndim - 1))


def _inside(position: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    """Where the padding at `position` takes its value from."""
    if padding_mode == "zeros":
        return position
    start, span = (0.0, size - 1) if align_corners else (-0.5, size)
    if padding_mode == "reflection" and span != 0:
        position = span - ((position - start) % (2 * span) - span).abs() + start
    # As in PyTorch, a point on the edge counts as outside, and so has no gradient.
    return where(position <= 0, 0, where(position >= size - 1, size - 1, position))


def grid_sample(
    x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool
) -> Tensor:
    """The values at the points of `grid`, whose coordinates go from -1 to 1, the last axis first.

    `mode` is "nearest", "linear" or "cubic", and `padding_mode` "zeros", "border" or "reflection".
    """
    taps = []
    for size, place in zip(x.shape[2:], reversed(grid.unbind(-1)), strict=True):
        position = (place + 1) / 2 * (size - 1) if align_corners else ((place + 1) * size - 1) / 2
        padding = size, padding_mode, align_corners
        if mode == "cubic":  # its outer taps may be padding even for a point inside the image
            taps.append(
                [(_inside(tap, *padding), share) for tap, share in taps_around(position, mode)]
            )
        else:
            taps.append(taps_around(_inside(position, *padding), mode))
    terms = weighted_pixels(x, each_image(x, grid.ndim - 1), taps)
    return reduce(Tensor.add, terms).movedim(-1, 1).to(x.dtype)
