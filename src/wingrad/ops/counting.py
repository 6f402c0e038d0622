"""Sizes that come from the values of a tensor, such as the count of a mask."""

from __future__ import annotations

from functools import partial

import numpy as np

from wingrad.core.composite import Composite
from wingrad.core.device import CPU
from wingrad.core.dim import fresh_dim
from wingrad.core.dispatch import apply
from wingrad.core.dtype import Kind, int64
from wingrad.core.mode import Symbol
from wingrad.core.op import Kernel
from wingrad.core.spec import Shape, Spec
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError
from wingrad.ops.creation import full, graph_of
from wingrad.ops.joining import stack


def _infer_read_sizes(x: Spec, *, sizes: Shape) -> Spec:
    if x.dtype.kind is Kind.FLOAT:
        raise DTypeError(f"sizes must be integers, not {x.dtype.name}; use .long()")
    return x.with_shape((0, *sizes))


# Its result is empty, and has the elements of its input as its other sizes. A graph reads those
# from the input itself, and computes nothing.
READ_SIZES = Composite(
    "read_sizes", lambda x, sizes: x.new_zeros(0, *sizes), infer=_infer_read_sizes
)


# The opposite: a vector of sizes, which may be Dims.
SIZES = Composite(
    "sizes",
    lambda values: stack([full((), value, dtype=int64) for value in values]),
    infer=lambda values: Spec((len(values),), int64),
)


@SIZES.kernel("cpu")
def _sizes(*, values: Shape) -> Kernel:
    return partial(np.array, values, np.int64)


def read_sizes(x: Tensor, is_signed: bool = False) -> Shape:
    """The elements of a small tensor of integers. In a graph they are Dims, and cut its program."""
    data = x._current()._data
    if not (isinstance(data, Symbol) and data.is_in_graph):
        return tuple(x._host_array().ravel().tolist())
    with graph_of(x):
        sizes = tuple(fresh_dim(is_signed) for _ in range(x.numel()))
        return apply(READ_SIZES, x.to(CPU), sizes=sizes).shape[1:]
