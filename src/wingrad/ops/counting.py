"""Sizes that come from the values of a tensor, such as the count of a mask."""

from __future__ import annotations

from wingrad.core.composite import Composite
from wingrad.core.device import CPU
from wingrad.core.dim import fresh_dim
from wingrad.core.dispatch import apply
from wingrad.core.dtype import Kind
from wingrad.core.mode import Symbol
from wingrad.core.spec import Shape, Spec
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError
from wingrad.ops.creation import graph_of


def _infer_read_sizes(x: Spec, *, sizes: Shape) -> Spec:
    if x.dtype.kind is Kind.FLOAT:
        raise DTypeError(f"sizes must be integers, not {x.dtype.name}; use .long()")
    return x.with_shape((0, *sizes))


# Its result is empty, and has the elements of its input as its other sizes. A graph reads those
# from the input itself, and computes nothing.
READ_SIZES = Composite(
    "read_sizes", lambda x, sizes: x.new_zeros(0, *sizes), infer=_infer_read_sizes
)


def read_sizes(x: Tensor, is_signed: bool = False) -> Shape:
    """The elements of a small tensor of integers. In a graph they are Dims, and cut its program."""
    data = x._current()._data
    if not (isinstance(data, Symbol) and data.is_in_graph):
        return tuple(x._host_array().ravel().tolist())
    with graph_of(x):
        sizes = tuple(fresh_dim(is_signed) for _ in range(x.numel()))
        return apply(READ_SIZES, x.to(CPU), sizes=sizes).shape[1:]
