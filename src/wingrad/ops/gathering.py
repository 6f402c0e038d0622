"""Named forms of indexing along one dimension: gather, scatter, index_select and their kin."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from wingrad.core.dim import differ, known
from wingrad.core.dispatch import apply
from wingrad.core.dtype import Kind, int64
from wingrad.core.op import Array, Op
from wingrad.core.spec import Spec, broadcast_shapes, canonical_axis
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from wingrad.ops.counting import read_sizes
from wingrad.ops.creation import arange
from wingrad.ops.promotion import as_operand
from wingrad.ops.sizes import as_size, below, replaced
from wingrad.ops.slicing import SLICE, Span
from wingrad.ops.taking import PUT, PUT_EXTREME, PUT_PRODUCT, TAKE, Lookup

__all__ = [
    "gather",
    "index_add",
    "index_select",
    "repeat_interleave",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "take_along_dim",
]


def with_dimension(x: Tensor) -> Tensor:
    """These functions take a scalar as a vector of one."""
    return x if x.ndim else x.reshape(1)


def shaped_as(result: Tensor, like: Tensor) -> Tensor:
    """Undo `with_dimension`."""
    return result if like.ndim else result.reshape(())


def as_vector(name: str, index: Tensor) -> Tensor:
    if index.ndim > 1:
        raise IndexingError(f"{name} takes a vector of indices, not {index._spec}; flatten it")
    return with_dimension(index)


@register_method("index_select")
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that the vector `index` names."""
    axis, index = canonical_axis(dim, input.ndim), as_vector("index_select", index)
    result = apply(TAKE, with_dimension(input), index, lookup=Lookup((axis,), axis))
    return shaped_as(result, input)


def slices_for(
    name: str, input: Tensor, dim: int, index: Tensor, source: Tensor
) -> tuple[int, Tensor, Tensor]:
    """The axis, the indices and the source, once that is known to have a slice for each index."""
    axis, index = canonical_axis(dim, input.ndim), as_vector(name, index)
    source, wanted = with_dimension(source), replaced(input.shape or (1,), axis, index.shape[0])
    if source.ndim != len(wanted) or any(map(differ, source.shape, wanted)):
        raise ShapeError(
            f"{name} to {input._spec} along dimension {dim}: for these indices, "
            f"the source must have the shape {wanted}, not {source.shape}"
        )
    return axis, index, source


def put_slices(
    name: str, input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str | None
) -> Tensor:
    axis, index, source = slices_for(name, input, dim, index, source)
    lookup = Lookup((axis,), axis)
    result = apply(PUT, with_dimension(input), source, index, lookup=lookup, reduce=reduce)
    return shaped_as(result, input)


@register_method("index_add")
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor:
    """A copy of `input` with `alpha * source`'s i-th slice along `dim` added at `index[i]`."""
    if alpha != 1:
        source = source * as_operand(alpha, source.dtype, source)
    return put_slices("index_add", input, dim, index, source, "sum")


def coordinates_along(
    name: str, input: Tensor, dim: int, index: Tensor
) -> tuple[list[Tensor], Lookup]:
    """Indices for every axis: `index` along `dim`, and each entry's own position elsewhere."""
    axis = canonical_axis(dim, input.ndim)
    shape, index = input.shape or (1,), with_dimension(index)
    if index.ndim != len(shape) or any(
        map(below, replaced(shape, axis), replaced(index.shape, axis))
    ):
        raise ShapeError(
            f"{name} of {input._spec}: the index {index.shape} must have as many dimensions, "
            f"and be no larger outside dimension {dim}"
        )
    coordinates = [
        index
        if other == axis
        else arange(size, device=index.device).reshape(size, *[1] * (index.ndim - 1 - other))
        for other, size in enumerate(index.shape)
    ]
    return coordinates, Lookup(tuple(range(index.ndim)), 0)


@register_method("gather")
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """With `dim` 1, `result[i, j] = input[i, index[i, j]]`; likewise for other dimensions."""
    if sparse_grad:
        raise ArgumentError("gather does not support sparse_grad=True; gradients are always dense")
    if index.ndim != input.ndim and 0 in index.shape:  # as in PyTorch, no indices fit anything
        return input.flatten()[:0].reshape(index.shape)
    coordinates, lookup = coordinates_along("gather", input, dim, index)
    return shaped_as(apply(TAKE, with_dimension(input), *coordinates, lookup=lookup), index)


@register_method("take_along_dim")
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast. Without `dim`, both are flattened."""
    if dim is None:
        return gather(input.flatten(), 0, indices.flatten())
    if input.ndim != indices.ndim or not input.ndim:
        raise ShapeError(
            f"take_along_dim of {input._spec}: the indices {indices.shape} must have as many "
            "dimensions, and at least one"
        )
    axis = canonical_axis(dim, input.ndim)
    shared = broadcast_shapes(replaced(input.shape, axis, 1), replaced(indices.shape, axis, 1))
    input, indices = (x.expand(replaced(shared, axis, -1)) for x in (input, indices))
    coordinates, lookup = coordinates_along("take_along_dim", input, axis, indices)
    return apply(TAKE, input, *coordinates, lookup=lookup._replace(from_end=True))


def _scatter(
    input: Tensor, dim: int, index: Tensor, src: Tensor | float, reduce: str | None
) -> Tensor:
    if index.ndim != input.ndim and 0 in index.shape:
        return input.clone()
    coordinates, lookup = coordinates_along("scatter", input, dim, index)
    if isinstance(src, Tensor):
        src, shape = with_dimension(src), index.shape or (1,)
        if src.ndim != len(shape) or any(map(below, src.shape, shape)):
            raise ShapeError(
                f"scatter: the source {src.shape} must have as many dimensions as the index "
                f"{index.shape}, and be no smaller"
            )
        if src.shape != shape:
            src = apply(SLICE, src, key=tuple(Span(stop=size) for size in shape))
    else:
        src = input.new_full((), src)
    op = {"amax": PUT_EXTREME, "amin": PUT_EXTREME, "prod": PUT_PRODUCT}.get(reduce or "", PUT)
    result = apply(op, with_dimension(input), src, *coordinates, lookup=lookup, reduce=reduce)
    return shaped_as(result, input)


@register_method("scatter")
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | float | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    """With `dim` 1, a copy after `input[i, index[i, j]] = src[i, j]`. The last write stays."""
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise ArgumentError("scatter needs either a tensor `src` or a number `value`")
    reductions = {None: None, "add": "sum", "multiply": "prod"}
    if reduce not in reductions:
        raise ArgumentError(f"scatter takes reduce=None, 'add' or 'multiply', not {reduce!r}")
    return _scatter(input, dim, index, source, reductions[reduce])


@register_method("scatter_add")
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter` that adds every value to its place."""
    return _scatter(input, dim, index, src, "sum")


@register_method("scatter_reduce")
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter` that takes the "sum", "prod", "mean", "amax" or "amin" of the values that meet."""
    if reduce not in ("sum", "prod", "mean", "amax", "amin"):
        raise ArgumentError(
            f"scatter_reduce takes 'sum', 'prod', 'mean', 'amax' or 'amin', not {reduce!r}"
        )
    if not include_self:
        input = _scatter(input, dim, index, neutral_element(input, reduce), None)
    if reduce != "mean":
        return _scatter(input, dim, index, src, reduce)
    counts = _scatter(input.new_zeros(input.shape, dtype=int64), dim, index, 1, "sum")
    counts = counts + 1 if include_self else counts.clamp(min=1)
    total = _scatter(input, dim, index, src, "sum")
    return (total / counts if total.is_floating_point() else total // counts).to(input.dtype)


def neutral_element(x: Tensor, reduce: str) -> float:
    if reduce in ("sum", "mean", "prod"):
        return int(reduce == "prod")
    extremes: Sequence[float] = (-np.inf, np.inf) if x.is_floating_point() else (False, True)
    if x.dtype.kind is Kind.INTEGER:
        extremes = np.iinfo(x.dtype.numpy).min, np.iinfo(x.dtype.numpy).max
    return extremes[reduce == "amin"]


def register_in_place(function: Callable[..., Tensor]) -> None:
    name = function.__name__

    @register_method(f"{name}_")
    @wraps(function)
    def in_place(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = function(self, *args, **kwargs)
        if result.ndim != self.ndim or any(map(differ, result.shape, self.shape)):
            raise ShapeError(f"{name}_ cannot write a {result._spec} into a {self._spec}")
        return self._assign(result)

    in_place.__name__ = in_place.__qualname__ = f"{name}_"
    in_place.__doc__ = f"`{name}`, with the result written to this tensor and so to its views."


for _function in (index_add, scatter, scatter_add, scatter_reduce):
    register_in_place(_function)


def _infer_one_hot(labels: Spec, *, classes: int) -> Spec:
    if labels.dtype.kind is not Kind.INTEGER:
        raise DTypeError(f"the labels must be integers, not {labels.dtype.name}; use .long()")
    if below(classes, 1):
        raise ArgumentError(f"num_classes must be positive, not {classes}")
    return Spec((*labels.shape, classes), int64, labels.device)


def _one_hot(labels: Array, *, classes: int) -> Array:
    outside = labels[(labels < 0) | (labels >= classes)]
    if outside.size:
        raise IndexingError(f"one_hot: the label {outside[0]} is not one of the {classes} classes")
    result: Array = (labels[..., None] == np.arange(classes)).astype(np.int64)
    return result


ONE_HOT = Op("one_hot", _infer_one_hot, _one_hot)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension with a 1 at each label. By default the largest label sets its size."""
    if num_classes == -1:
        if not tensor.numel():
            raise ArgumentError("one_hot cannot count the classes of no labels; pass num_classes")
        num_classes = read_sizes(tensor.max().long().clamp(min=0))[0] + 1
    return apply(ONE_HOT, tensor, classes=as_size(num_classes))


def _infer_repeated_positions(counts: Spec, *, total: int) -> Spec:
    if counts.dtype.kind is not Kind.INTEGER:
        raise DTypeError(f"the repeats must be integers, not {counts.dtype.name}; use .long()")
    return Spec((total,), int64, counts.device)


def _repeated_positions(counts: Array, *, total: int) -> Array:
    if (counts < 0).any() or counts.sum() != total:
        raise ArgumentError(
            f"repeat_interleave: the repeats must not be negative, and must add up to {total}"
        )
    return np.repeat(np.arange(counts.size, dtype=np.int64), counts.astype(np.intp))


REPEATED_POSITIONS = Op("repeated_positions", _infer_repeated_positions, _repeated_positions)


@register_method("repeat_interleave")
def repeat_interleave(
    input: Tensor,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each slice along `dim` in its place. Without `dim`, the input is flattened.

    Without `repeats`, `input` holds the counts with which 0, 1, 2... are repeated.
    """
    if repeats is None:
        input, repeats = arange(input.numel(), dtype=input.dtype, device=input.device), input
    x = input.flatten() if dim is None else with_dimension(input)
    axis = canonical_axis(dim or 0, x.ndim)
    size = x.shape[axis]
    if isinstance(repeats, Tensor):
        if repeats.ndim > 1 or (known(size) and repeats.numel() not in (1, size)):
            raise ShapeError(
                f"repeat_interleave needs one count, or one for each of {size} slices, "
                f"not {repeats._spec}"
            )
        counts = repeats.expand(size)
        total = read_sizes(counts.sum().long())[0] if output_size is None else as_size(output_size)
        return index_select(x, axis, apply(REPEATED_POSITIONS, counts, total=total))
    count = as_size(repeats)
    if output_size is not None and differ(output_size, size * count):
        raise ShapeError(f"repeat_interleave gives {size * count} slices, not {output_size}")
    copies = x.unsqueeze(axis + 1).tile(count, *[1] * (x.ndim - 1 - axis))
    return copies.flatten(axis, axis + 1).clone()
