"""Operators that address memory. They see a tensor as PyTorch would have laid it out."""

from __future__ import annotations

from math import prod

from torch.fx import Node

from wingrad.core.dim import equal
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.nodes import example_of
from wingrad.interop.aten.registry import aten, decline, lowers
from wingrad.interop.tensors import dense_order, is_zero


def _inverse(order: Shape) -> Shape:
    return tuple(map(order.index, range(len(order))))


def _order_in_pytorch(node: Node) -> Shape:
    example = example_of(node.args[0])
    order = dense_order(example)
    if order is None or not is_zero(example.storage_offset()):
        decline("a tensor that does not fill its memory")
    return order


def _window_order(x: Tensor, size: Shape, stride: Shape, offset: int | None) -> Shape:
    """The order of the axes of a window that shows each of the tensor's elements once."""
    order, step = [axis for axis, length in enumerate(size) if length == 1], 1
    while len(order) < len(size):
        rest = [axis for axis in range(len(size)) if axis not in order]
        axis = next((axis for axis in rest if equal(stride[axis], step)), None)
        if axis is None:
            decline("a window with gaps or overlaps")
        order.insert(0, axis)
        step *= size[axis]
    if offset or not equal(step, prod(x.shape)):
        decline("a window on a part of a tensor")
    return tuple(order)


@lowers(aten.as_strided.default)
def as_strided(x: Tensor, size: Shape, stride: Shape, offset: int | None, *, node: Node) -> Tensor:
    order = _window_order(x, size, stride, offset)
    in_memory = x.permute(_order_in_pytorch(node))
    return in_memory.reshape([size[axis] for axis in order]).permute(_inverse(order))


@lowers(aten.as_strided_scatter.default)
def as_strided_scatter(
    x: Tensor, source: Tensor, size: Shape, stride: Shape, offset: int | None, *, node: Node
) -> Tensor:
    order = _order_in_pytorch(node)
    in_memory = source.permute(_window_order(x, size, stride, offset))
    return in_memory.reshape([x.shape[axis] for axis in order]).permute(_inverse(order))
