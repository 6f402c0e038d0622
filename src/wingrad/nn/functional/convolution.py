"""PyTorch's convolution signatures, brought into the one form that `wingrad.ops` takes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.convolution import convolution, convolution_transpose
from wingrad.ops.promotion import require_tensor

Sizes = int | Sequence[int]
Margins = tuple[tuple[int, int], ...]  # (before, after) for each spatial axis


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """(N, C, L) or (C, L) with a weight (K, C / groups, R)."""
    return convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """(N, C, H, W) or (C, H, W) with a weight (K, C / groups, R, S)."""
    return convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """(N, C, D, H, W) or (C, D, H, W) with a weight (K, C / groups, T, R, S)."""
    return convolve(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """(N, C, L) or (C, L) with a weight (C, K / groups, R)."""
    return deconvolve(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """(N, C, H, W) or (C, H, W) with a weight (C, K / groups, R, S)."""
    return deconvolve(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """(N, C, D, H, W) or (C, D, H, W) with a weight (C, K / groups, T, R, S)."""
    return deconvolve(3, input, weight, bias, stride, padding, output_padding, groups, dilation)


def convolve(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    check_ranks(f"conv{rank}d", rank, input, weight)
    stride, dilation = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    sides = margins(padding, weight.shape[2:], stride, dilation)
    return _batched(convolution, input, weight, bias, stride, sides, dilation, _count(groups))


def deconvolve(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Tensor:
    check_ranks(f"conv_transpose{rank}d", rank, input, weight)
    stride, dilation = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    sides = tuple((size, size) for size in per_axis("padding", padding, rank, least=0))
    extra = per_axis("output_padding", output_padding, rank, least=0)
    return _batched(
        convolution_transpose, input, weight, bias, stride, sides, extra, dilation, _count(groups)
    )


def per_axis(name: str, sizes: Sizes | str, rank: int, least: int = 1) -> tuple[int, ...]:
    """One integer for each spatial axis, from one for all or from a sequence."""
    listed: Sequence[Any] = sizes if isinstance(sizes, tuple | list) else (sizes,)
    try:
        result = tuple(map(operator.index, listed)) * (rank if len(listed) == 1 else 1)
    except TypeError:
        result = ()
    if len(result) != rank or min(result) < least:
        raise ArgumentError(
            f"{name} must be an integer of at least {least}, or a tuple of {rank}, not {sizes!r}"
        )
    return result


def margins(
    padding: Sizes | str, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> Margins:
    if not isinstance(padding, str):
        return tuple((size, size) for size in per_axis("padding", padding, len(kernel), least=0))
    if padding == "valid":
        return ((0, 0),) * len(kernel)
    if padding != "same":
        raise ArgumentError(f"padding must be 'same', 'valid' or numbers, not {padding!r}")
    if max(stride) > 1:
        raise ArgumentError(f"padding='same' needs stride 1, not {stride}; give it in numbers")
    totals = [spacing * (size - 1) for size, spacing in zip(kernel, dilation, strict=True)]
    return tuple((total // 2, total - total // 2) for total in totals)


def check_ranks(name: str, rank: int, input: Tensor, weight: Tensor) -> None:
    require_tensor(input, name)
    require_tensor(weight, name)
    if input.ndim not in (rank + 1, rank + 2) or weight.ndim != rank + 2:
        raise ShapeError(
            f"{name} of {input._spec}, {weight._spec}: the input must have {rank + 2} dimensions "
            f"({rank + 1} without a batch), and the weight {rank + 2}"
        )


def _count(groups: int) -> int:
    try:
        return operator.index(groups)
    except TypeError:
        raise ArgumentError(f"groups must be an integer, not {groups!r}") from None


def _batched(op: Callable[..., Tensor], input: Tensor, weight: Tensor, *settings: Any) -> Tensor:
    if input.ndim == weight.ndim:
        return op(input, weight, *settings)
    return op(input.unsqueeze(0), weight, *settings).squeeze(0)
