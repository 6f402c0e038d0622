"""Operators that address memory. They see a tensor as PyTorch would have laid it out."""

from __future__ import annotations

import operator
from math import prod

from torch.fx import Node

from wingrad.core.dim import suppose
from wingrad.core.dispatch import apply
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.graph.passes.rewrites.shapes import inverse
from wingrad.interop.aten.nodes import example_of
from wingrad.interop.aten.registry import aten, decline, lowers
from wingrad.interop.tensors import dense_order, is_zero
from wingrad.ops.creation import arange, full
from wingrad.ops.slicing import SLICE_PUT, Span


def _order_in_pytorch(node: Node) -> Shape:
    example = example_of(node.args[0])
    order = dense_order(example)
    if order is None or not is_zero(example.storage_offset()):
        decline("a tensor that does not fill its memory")
    return order


def _in_memory(x: Tensor, node: Node) -> Tensor:
    return x.permute(_order_in_pytorch(node)).reshape(x.numel())


def _from_memory(memory: Tensor, shape: Shape, order: Shape) -> Tensor:
    return memory.reshape([shape[axis] for axis in order]).permute(inverse(order))


def _window_order(size: Shape, stride: Shape) -> Shape | None:
    """The order of a window's axes in memory, or None if it has gaps or overlaps."""
    order, step = [axis for axis, length in enumerate(size) if length == 1], 1
    while len(order) < len(size):
        rest = [axis for axis in range(len(size)) if axis not in order]
        axis = next((axis for axis in rest if suppose(operator.eq, stride[axis], step)), None)
        if axis is None:
            return None
        order.insert(0, axis)
        step *= size[axis]
    return tuple(order)


def _places(x: Tensor, size: Shape, stride: Shape, offset: int) -> Tensor:
    """Where each element of a window lies in the memory of `x`."""
    last = offset + sum((length - 1) * step for length, step in zip(size, stride, strict=True))
    if not suppose(operator.lt, last, x.numel()):
        decline("a window that reaches beyond its tensor")
    places = full((), offset)
    for length, step in zip(size, stride, strict=True):
        places = places.unsqueeze(-1) + arange(length) * step
    return places


def _row_length(x: Tensor, size: Shape, stride: Shape, offset: int) -> int:
    """If the window takes whole rows of the memory, their length; otherwise 1."""
    if not size or stride[-1] != 1 or size[-1] == 0:
        return 1
    return size[-1] if all(n % size[-1] == 0 for n in (*stride[:-1], offset, x.numel())) else 1


@lowers(aten.as_strided.default)
def as_strided(x: Tensor, size: Shape, stride: Shape, offset: int | None, *, node: Node) -> Tensor:
    memory, offset = _in_memory(x, node), 0 if offset is None else offset
    if (order := _window_order(size, stride)) is not None:
        is_whole = offset == 0 and prod(size) == x.numel()
        return _from_memory(
            memory if is_whole else memory.narrow(0, offset, prod(size)), size, order
        )
    if (length := _row_length(x, size, stride, offset)) != 1:
        rows = _places(x, size[:-1], stride[:-1], offset) // length
        return memory.reshape(x.numel() // length, length)[rows]
    return memory[_places(x, size, stride, offset)]


@lowers(aten.as_strided_scatter.default)
def as_strided_scatter(
    x: Tensor, source: Tensor, size: Shape, stride: Shape, offset: int | None, *, node: Node
) -> Tensor:
    memory, offset, source = (
        _in_memory(x, node),
        0 if offset is None else offset,
        source.to(x.dtype),
    )
    if (order := _window_order(size, stride)) is None:
        memory = memory.index_put([_places(x, size, stride, offset)], source)
    elif offset == 0 and prod(size) == x.numel():
        memory = source.permute(order)
    else:
        key = (Span(offset, offset + prod(size)),)
        memory = apply(SLICE_PUT, memory, source.permute(order).reshape(prod(size)), key=key)
    return _from_memory(memory, x.shape, _order_in_pytorch(node))
