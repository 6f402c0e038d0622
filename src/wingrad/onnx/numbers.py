"""Reading the small tensors that hold shapes, axes and other settings.

While a model is traced they are constants. While it is exported with a dynamic batch, some follow
from that size, and come out as Dims: NumPy computes on arrays of objects as it does on numbers.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from wingrad.core.device_array import as_array, on_host
from wingrad.core.dim import known, substitute
from wingrad.core.dtype import Kind, int64
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import UntraceableError
from wingrad.graph.ir import Node, Operation, Value, ancestors
from wingrad.ops.creation import full
from wingrad.ops.joining import stack
from wingrad.ops.sizes import as_sizes

_MOVES = frozenset({"cat", "expand", "index", "permute", "reshape", "slice", "split", "where"})
_ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floor_divide": operator.floordiv,
    "trunc_divide": operator.floordiv,  # sizes are not negative
}


def numbers(tensor: Tensor) -> tuple[Any, ...]:
    """The elements as Python numbers, or as Dims."""
    data = tensor._current()._data
    if not isinstance(data, Value):
        return tuple(tensor._host_array().ravel().tolist())
    if not data.node.is_constant:
        raise UntraceableError("a shape or a choice depends on the values of an input")
    arrays: dict[Value, Array] = {}
    for node in ancestors([data]):
        results = _compute(node, [arrays[value] for value in node.inputs])
        arrays.update(zip(node.outputs, map(as_array, results), strict=True))
    return tuple(on_host(arrays[data]).ravel().tolist())


def number(tensor: Tensor) -> Any:
    """The one element of `tensor`."""
    return numbers(tensor.reshape(()))[0]


def integers(tensor: Tensor | None, otherwise: Sequence[int] = ()) -> tuple[int, ...]:
    """A list of sizes or axes, which may be optional, or an attribute in older opsets."""
    return as_sizes(otherwise if tensor is None else numbers(tensor))


def sizes_tensor(sizes: Sequence[int]) -> Tensor:
    """The opposite of `numbers`, for a shape."""
    if known(*sizes):
        return from_array(np.array(sizes, np.int64))
    return stack([full((), size, dtype=int64) for size in sizes])


def _compute(node: Node, arrays: list[Array]) -> Sequence[Any]:
    if not isinstance(node, Operation):
        return node.compute(arrays)
    if node.kind == "full" and not known(node.attrs["value"]) and known(*node.output.spec.shape):
        return [np.full(node.output.spec.shape, node.attrs["value"], object)]
    for value in node.attrs.values():
        substitute(value, {})  # raises for any other use of a Dim
    if all(known(*array.flat) for array in arrays if array.dtype == object):
        dtypes = (value.spec.dtype.numpy for value in node.inputs)
        pairs = zip(arrays, dtypes, strict=True)
        return node.compute([a if a.dtype == dtype else a.astype(dtype) for a, dtype in pairs])
    if node.kind in ("cast", "clone") and node.output.spec.dtype.kind is Kind.INTEGER:
        return arrays
    if node.kind in _ARITHMETIC:
        return [_ARITHMETIC[node.kind](*(array.astype(object) for array in arrays))]
    # Exporters compare a shape with -1 to find the sizes that an Expand leaves as they are.
    if node.kind == "eq" and any(a.dtype != object and (a < 0).all() for a in arrays):
        return [np.equal(*arrays)]
    if node.kind in _MOVES:
        result = node.op.reference(*arrays, **node.attrs)
        return result if node.kind == "split" else [result]
    raise UntraceableError(f"a shape comes from {node.kind} of a dynamic size; fix that size")
