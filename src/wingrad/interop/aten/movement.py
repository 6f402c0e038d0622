"""Views and copies. Wingrad's ops do not mind strides, so a copy is its source."""

from __future__ import annotations

from collections.abc import Sequence

from wingrad.core.dispatch import apply
from wingrad.core.spec import Shape, canonical_axis
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import aten, lowers
from wingrad.ops import joining, movement, slicing

_LARGEST_INDEX = 2**63 - 1


@lowers(aten.alias.default, aten.clone.default, aten.lift_fresh_copy.default)
def same(x: Tensor) -> Tensor:
    return x


@lowers(aten.detach.default)
def detach(x: Tensor) -> Tensor:
    return x.detach()


@lowers(aten.copy.default)
def copy(target: Tensor, source: Tensor) -> Tensor:
    return source.to(target.dtype).expand(target.shape)


@lowers(aten.view.default, aten._unsafe_view.default)
def view(x: Tensor, size: Shape) -> Tensor:
    return x.reshape(size)


@lowers(aten.expand.default)
def expand(x: Tensor, size: Shape, *, implicit: bool) -> Tensor:
    return x.expand(size)


lowers(aten.permute.default)(movement.permute)
lowers(aten.t.default)(movement.t)
lowers(aten.transpose.int)(movement.transpose)
lowers(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)(movement.squeeze)
lowers(aten.unsqueeze.default)(movement.unsqueeze)
lowers(aten.select.int)(slicing.select)
lowers(aten.stack.default)(joining.stack)
lowers(aten.unbind.int)(joining.unbind)
lowers(aten.split.Tensor, aten.split_with_sizes.default)(joining.split)


def _key(x: Tensor, dim: int, start: int | None, end: int | None, step: int) -> slicing.Key:
    span = slicing.Span(None if start == 0 else start, None if end == _LARGEST_INDEX else end, step)
    return slicing.along(canonical_axis(dim, x.ndim), span)


@lowers(aten.slice.Tensor)
def slice_(x: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    return slicing.sliced(x, _key(x, dim, start, end, step))


@lowers(aten.cat.default)
def cat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    return joining.cat(tensors, dim)


@lowers(aten.slice_scatter.default)
def slice_scatter(
    x: Tensor, source: Tensor, dim: int, start: int | None, end: int | None, step: int
) -> Tensor:
    return apply(slicing.SLICE_PUT, x, source, key=_key(x, dim, start, end, step))


@lowers(aten.select_scatter.default)
def select_scatter(x: Tensor, source: Tensor, dim: int, index: int) -> Tensor:
    key = slicing.along(canonical_axis(dim, x.ndim), index)
    return apply(slicing.SLICE_PUT, x, source, key=key)
