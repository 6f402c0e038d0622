"""The pools that are composed of others, and the inverse of max pooling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, IndexingError, ShapeError
from wingrad.nn.functional.support import alike, with_gradient_of
from wingrad.ops import pooling
from wingrad.ops.creation import count_beside, graph_of
from wingrad.ops.promotion import require_tensor
from wingrad.ops.random import rand
from wingrad.ops.sizes import Sizes, as_sizes, below, size_per_axis

_MEANS = pooling.avg_pool1d, pooling.avg_pool2d, pooling.avg_pool3d
_MAXIMA = pooling.max_pool1d, pooling.max_pool2d, pooling.max_pool3d
_LAYOUTS = "(N, C, L)", "(N, C, H, W)", "(N, C, D, H, W)"


def _named(function: Callable[..., Any], rank: int) -> None:
    function.__name__ = function.__qualname__ = f"{function.__name__}{rank}d"
    function.__doc__ = (function.__doc__ or "").replace("(N, C, ...)", _LAYOUTS[rank - 1])


def _require_planes(name: str, input: Tensor, rank: int) -> None:
    if require_tensor(input, name).ndim not in (rank + 1, rank + 2):
        raise ShapeError(f"{name} takes {_LAYOUTS[rank - 1]}, with or without N, not {input._spec}")


def _lp_pool(rank: int) -> Callable[..., Tensor]:
    def lp_pool(
        input: Tensor,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        """`sum(x ** norm_type) ** (1 / norm_type)` over each window of (N, C, ...)."""
        _require_planes(lp_pool.__name__, input, rank)
        if norm_type == 0:
            raise ArgumentError(f"{lp_pool.__name__}: norm_type cannot be 0")
        if abs(norm_type) == inf:
            sign = 1 if norm_type > 0 else -1
            top: Tensor = _MAXIMA[rank - 1](
                sign * input.abs(), kernel_size, stride, 0, 1, ceil_mode
            )
            return sign * top
        means = _MEANS[rank - 1](input**norm_type, kernel_size, stride, 0, ceil_mode)
        sums = means * prod(size_per_axis("kernel_size", kernel_size, rank))
        # The root's slope is infinite at 0, from where no gradient goes back.
        return sums.masked_fill(sums == 0, 0) ** (1 / norm_type)

    _named(lp_pool, rank)
    return lp_pool


def _max_unpool(rank: int) -> Callable[..., Tensor]:
    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Put the maxima (N, C, ...) back among zeros, at the `indices` that the pool returned.

        `output_size` chooses among the sizes that a stride leaves open.
        """
        name = max_unpool.__name__
        _require_planes(name, input, rank)
        if not alike(require_tensor(indices, name).shape, input.shape):
            raise ShapeError(f"{name} of {input._spec}, {indices._spec}: both must have one shape")
        kernel = size_per_axis("kernel_size", kernel_size, rank)
        strides = size_per_axis("stride", stride or kernel, rank)
        margins = size_per_axis("padding", padding, rank)
        axes = zip(input.shape[-rank:], kernel, strides, margins, strict=True)
        size = usual = tuple((n - 1) * s + k - 2 * p for n, k, s, p in axes)
        if output_size is not None:
            size = as_sizes(output_size)[-rank:]
            pairs = zip(size, usual, strides, strict=False)
            if len(size) < rank or any(
                below(a + s, b + 1) or below(b + s, a + 1) for a, b, s in pairs
            ):
                raise ShapeError(
                    f"{name}: output_size {size} must be within a stride {strides} of {usual}"
                )
        values, places = input.flatten(-rank), indices.flatten(-rank)
        zeros = input.new_zeros(*input.shape[:-rank], prod(size))
        try:
            result = zeros.scatter(-1, places, values)
        except IndexingError as error:
            raise IndexingError(
                f"{name}: {error}; pass the pool's input size as output_size"
            ) from None
        if input.requires_grad:  # as in PyTorch, all the maxima that share a place get its gradient
            result = with_gradient_of(result, zeros.scatter_add(-1, places, values))
        return result.unflatten(-1, size)

    _named(max_unpool, rank)
    return max_unpool


def _fractional_max_pool(rank: int) -> Callable[..., Any]:
    def fractional_max_pool(
        input: Tensor,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        """The maxima of windows that lie at random, nearly even steps over (N, C, ...).

        The result has `output_size`, or the input's size times `output_ratio`.
        """
        name = fractional_max_pool.__name__
        _require_planes(name, input, rank)
        kernel, sizes = size_per_axis("kernel_size", kernel_size, rank), input.shape[-rank:]
        if output_size is None:
            if output_ratio is None:
                raise ArgumentError(f"{name} needs output_size or output_ratio")
            ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * rank
            output_size = [int(size * ratio) for size, ratio in zip(sizes, ratios, strict=True)]
        counts = size_per_axis("output_size", output_size, rank)
        planes = input.shape[:-rank]
        if _random_samples is None:
            with graph_of(input):
                _random_samples = rand(*planes, rank, dtype=input.dtype, device=input.device)
        phases = _random_samples.detach()
        phases = phases[0] if phases.ndim > len(planes) + 1 else phases  # for an input without N
        if not alike(phases.shape, (*planes, rank)):
            raise ShapeError(f"{name}: _random_samples must be {(*planes, rank)}: {phases.shape}")
        phases = phases.flip(-1) if rank == 2 else phases  # PyTorch's order of the axes
        corners = count_beside(input, 1)
        for axis, (size, width, count) in enumerate(zip(sizes, kernel, counts, strict=True)):
            if below(count, 1) or below(size, count + width - 1):
                raise ShapeError(f"{name}: {counts} windows of {kernel} do not fit into {sizes}")
            starts = _fractional_starts(phases[..., axis, None], size - width, count)
            along = (count if other == axis else 1 for other in range(rank))
            corners = corners * (size - width + 1) + starts.reshape(*planes, *along)
        values, indices = (
            x.flatten(-rank).gather(-1, corners.flatten(-rank)).unflatten(-1, counts)
            for x in _MAXIMA[rank - 1](input, kernel, 1, return_indices=True)
        )
        return (values, indices) if return_indices else values

    _named(fractional_max_pool, rank)
    return fractional_max_pool


def _fractional_starts(phase: Tensor, last: int, count: int) -> Tensor:
    steps, step = count_beside(phase, count), last / max(count - 1, 1)
    starts = ((steps + phase) * step).long() - (phase * step).long()
    return starts.where(steps < count - 1, last)


lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, (1, 2, 3))
max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
fractional_max_pool2d, fractional_max_pool3d = map(_fractional_max_pool, (2, 3))
