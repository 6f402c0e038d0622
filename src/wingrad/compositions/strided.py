"""Views whose elements may overlap: sliding windows, and any strides at all.

No op has strides, so these gather their elements. The result is tied to its source all the same,
and `ops/writes.py` follows a write back to the elements that it came from.
"""

from __future__ import annotations

from collections.abc import Sequence

from wingrad.core.dispatch import apply
from wingrad.core.spec import canonical_axis
from wingrad.core.strides import canonical, spelt_out, typical
from wingrad.core.tensor import Tensor, register_method
from wingrad.core.views import path, tie
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.creation import count_beside
from wingrad.ops.sizes import as_size, as_sizes, below, replaced, require_sizes
from wingrad.ops.slicing import SLICE
from wingrad.ops.taking import TAKE, Lookup

__all__ = ["as_strided"]


def _gathered_view(input: Tensor, axis: int, index: Tensor, strides: Sequence[int]) -> Tensor:
    """The view that has `index`'s dimensions in the place of `axis`."""
    lookup = Lookup((axis,), axis)
    result = apply(TAKE, input, index, lookup=lookup)
    own = canonical(result.shape, strides)
    tie(result, input._current(), own, TAKE, {"lookup": lookup}, (index,))
    return result


@register_method("unfold")
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows of `size` entries that start every `step` along `dimension`.

    That dimension then counts the windows, and a new last one runs through each. Unlike in PyTorch,
    windows that overlap take memory of their own.
    """
    axis = canonical_axis(as_size(dimension), input.ndim)
    size, step = as_sizes(size, step)
    length = input.shape[axis] if input.ndim else 1
    if below(step, 1):
        raise ArgumentError(f"unfold: the step must be positive, not {step}")
    if below(size, 0) or below(length, size):
        raise ShapeError(
            f"unfold of {input._spec}: a window of {size} does not fit dimension {dimension}"
        )
    if not input.ndim:
        return input[None][:size]
    count = (length - size) // step + 1
    if size == step:
        windows = input.narrow(axis, 0, count * size).view(replaced(input.shape, axis, count, size))
    else:
        index = count_beside(input, count)[:, None] * step + count_beside(input, size)
        own = spelt_out(input.shape, input._current()._strides)
        strides = replaced(own, axis, own[axis] * typical(step), own[axis])
        windows = _gathered_view(input, axis, index, strides)
    return windows.movedim(axis + 1, -1)


def _memory_of(input: Tensor, storage_offset: int | None) -> Tensor:
    """A view of `input` as the vector that PyTorch would have in memory."""
    alias = input._current()._alias
    is_part = alias is not None and any(step.op in (SLICE, TAKE) for step in path(alias.view))
    if is_part and storage_offset is not None:
        raise ArgumentError(
            "as_strided does not support a storage_offset for a slice; call it on the whole tensor"
        )
    strides = spelt_out(input.shape, input._current()._strides)
    ordered = input.permute(sorted(range(input.ndim), key=lambda axis: -strides[axis]))
    if ordered._current()._strides is not None:
        raise ArgumentError(
            f"as_strided of {input._spec}: its strides {strides} leave gaps or repeat elements; "
            "call .contiguous() first, and take the strides from that"
        )
    return ordered.view(input.numel())


@register_method("as_strided")
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A view whose element `[i, j]` lies `i * stride[0] + j * stride[1]` after `storage_offset`.

    Unlike in PyTorch, it reaches only the elements of `input`, which must have no gaps between
    them, and a slice of another tensor takes no `storage_offset`.
    """
    shape, strides = as_sizes(size), as_sizes(stride)
    offset = 0 if storage_offset is None else as_size(storage_offset)
    require_sizes(shape)
    if len(shape) != len(strides) or any(below(step, 0) for step in (offset, *strides)):
        raise ArgumentError(
            f"as_strided needs a stride for each of the sizes {shape}, and neither the strides "
            f"{strides} nor the offset {offset} can be negative"
        )
    memory = _memory_of(input, storage_offset)
    last = offset + sum((count - 1) * step for count, step in zip(shape, strides, strict=True))
    if 0 not in shape and below(input.numel() - 1, last):
        raise ArgumentError(
            f"as_strided of {input._spec}: the view reaches element {last}, outside this tensor; "
            "for a view of another tensor, call it on that one"
        )
    index = count_beside(input, 1).view(()) + offset
    for count, step in zip(shape, strides, strict=True):
        index = index[..., None] + count_beside(input, count) * step
    return _gathered_view(memory, 0, index, tuple(map(typical, strides)))
