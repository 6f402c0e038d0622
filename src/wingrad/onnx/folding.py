"""Working out a model's shape arithmetic while it is traced.

NumPy moves the elements of an array of objects as it does numbers. Here an element is a number, a
Dim, or `Unknown` if it depends on data. A Dim may stand for a float too, as on the way from a size
through a scale to another size.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from wingrad.core.device_array import as_array, on_host
from wingrad.core.dim import Dim, deferred, is_count, known, suppose
from wingrad.core.dtype import Kind, float16, int32, int64
from wingrad.core.mode import recording
from wingrad.core.op import Array, Op
from wingrad.core.spec import Spec
from wingrad.graph.ir import Constant, Node, Operation, Value

MOST_ELEMENTS = 64  # of a tensor that is followed element by element

_MOVES = frozenset({"cat", "clone", "expand", "permute", "reshape", "slice", "split"})
_SELECTIONS = {"index": slice(1, None), "where": slice(1)}  # and the inputs that select
_EXACT_IN_FLOAT32 = 1 << 24
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "minimum": partial(deferred, min),
    "maximum": partial(deferred, max),
}
_TOTALS = {"sum": "add", "prod": "mul", "amin": "minimum", "amax": "maximum"}


@dataclass(frozen=True)
class Unknown:
    """An element that only a run can tell."""

    value: Value
    index: int


@dataclass(frozen=True)
class Formula:
    """One element of an op's result, as a function of all the elements of its inputs."""

    op: Op
    specs: tuple[Spec, ...]
    attrs: tuple[tuple[str, Any], ...]
    index: int = 0

    @property
    def __name__(self) -> str:
        parts = [*self.specs, *(value for _, value in self.attrs), self.index]
        return f"{self.op.name}[{', '.join(map(str, parts))}]"

    def __call__(self, *elements: Any) -> Any:
        items = iter(elements)
        arrays = [
            np.fromiter(items, spec.dtype.numpy, prod(spec.shape)).reshape(spec.shape)
            for spec in self.specs
        ]
        return np.asarray(self.op.reference(*arrays, **dict(self.attrs))).item(self.index)


class Folder:
    """Remembers what it has worked out for one recording."""

    def __init__(self) -> None:
        self.sizes: set[Any] = set()  # Dims that some tensor has in its shape
        self.fractions: set[Any] = set()  # Dims that stand for floats
        self.reads: dict[Value, Sequence[Any]] = {}  # Dims for the elements of unknown tensors
        self._arrays: dict[Value, Array] = {}

    def elements(self, value: Value) -> list[Any]:
        pending = [value]
        while pending:
            node = pending[-1].node
            if pending[-1] in self._arrays:
                pending.pop()
            elif not _can_follow(node):
                self._arrays[pending[-1]] = _unknown(pending[-1])
            elif missing := [each for each in node.inputs if each not in self._arrays]:
                pending += missing
            else:
                results = self._fold(node, [self._arrays[each] for each in node.inputs])
                self._arrays.update(
                    zip(node.outputs, map(_plain, results, node.outputs), strict=True)
                )
        return self._arrays[value].ravel().tolist()

    def _fold(self, node: Node, arrays: list[Array]) -> Sequence[Any]:
        if isinstance(node, Constant):
            return [on_host(node.array)]
        assert isinstance(node, Operation)
        if node.kind == "sizes":
            self.sizes.update(node.attrs["values"])
            return [np.array(node.attrs["values"], object)]
        if node.kind == "full":
            return [np.full(node.output.spec.shape, node.attrs["value"], object)]
        if node.kind == "transfer":
            return arrays
        if _are_numbers(arrays) or node.kind in _MOVES or _selects_by_numbers(node, arrays):
            with recording(None):
                result = node.op.reference(*arrays, **node.attrs)
            return result if isinstance(result, list | tuple) else [result]
        if node.op.is_elementwise or node.kind == "cast":
            groups = zip(*(each.flat for each in _as_objects(arrays)), strict=True)
            results = [self._element(node, at, group) for at, group in enumerate(groups)]
            return [np.array(results, object).reshape(node.output.spec.shape)]
        return [self._whole(node, [x for array in arrays for x in array.ravel().tolist()])]

    def _element(self, node: Operation, index: int, operands: Sequence[Any]) -> Any:
        if node.kind == "where" and not isinstance(operands[0], Dim | Unknown):
            return operands[1] if operands[0] else operands[2]
        if Unknown in map(type, operands):
            return Unknown(node.output, index)
        if not known(*operands) and (simple := self._simple(node, *operands)) is not None:
            return simple
        specs = tuple(Spec((), value.spec.dtype) for value in node.inputs)
        return self._deferred(node, Formula(node.op, specs, (*node.attrs.items(),)), operands)

    def _simple(self, node: Operation, *operands: Any) -> Any:
        """The result as a polynomial, where that is certain or takes a guard that seldom fails."""
        kind, dtype, first = node.kind, node.output.spec.dtype, operands[0]
        if not self.fractions.isdisjoint(operands):
            return None
        if kind in ("floor", "ceil") or (kind == "cast" and dtype in (int32, int64)):
            return first
        if kind == "cast" and dtype.is_floating_point and dtype is not float16:
            return first if suppose(_is_exact, first) else None
        if kind == "eq":
            return self._are_equal(*operands)
        if dtype not in (int32, int64):
            return None
        if kind == "trunc_divide" and self._is_count(operands[1]):
            if self._is_count(first):
                return first // operands[1]
            return deferred(max, first, 0) // operands[1] - deferred(max, -first, 0) // operands[1]
        if kind in ("minimum", "maximum") and known(gap := first - operands[1]):
            return first if (gap < 0) == (kind == "minimum") else operands[1]
        return _ARITHMETIC[kind](*operands) if kind in _ARITHMETIC else None

    def _is_count(self, size: Any) -> bool:
        return is_count(size, self.sizes) or suppose(operator.ge, size, 0)

    def _are_equal(self, first: Any, second: Any) -> bool | None:
        if first == second:
            return True
        # Exporters compare a shape with -1 to find the sizes that an Expand leaves as they are.
        size, other = (first, second) if known(second) else (second, first)
        return False if known(other) and other < 0 and self._is_count(size) else None

    def _whole(self, node: Operation, elements: list[Any]) -> Array:
        """For an op that mixes the elements of its inputs."""
        spec = node.output.spec
        if Unknown in map(type, elements) or len(node.outputs) > 1:
            return _unknown(node.output)
        if node.kind in _TOTALS and spec.dtype is int64 and prod(spec.shape) == 1:
            results = [reduce(_ARITHMETIC[_TOTALS[node.kind]], elements)]
        else:
            specs = tuple(Spec(value.spec.shape, value.spec.dtype) for value in node.inputs)
            formula = partial(Formula, node.op, specs, (*node.attrs.items(),))
            results = [self._deferred(node, formula(i), elements) for i in range(prod(spec.shape))]
        return np.array(results, object).reshape(spec.shape)

    def _deferred(self, node: Node, formula: Formula, operands: Sequence[Any]) -> Any:
        result = deferred(formula, *operands)
        if node.output.spec.dtype.kind is Kind.FLOAT and not known(result):
            self.fractions.add(result)
        return result


def is_small(spec: Spec) -> bool:
    return known(*spec.shape) and prod(spec.shape) <= MOST_ELEMENTS


def _can_follow(node: Node) -> bool:
    if not isinstance(node, Operation):
        return node.is_constant
    if node.communicates or "options" in node.attrs:  # a branch or a loop is left to the run
        return False
    if node.is_constant and node.is_stable:
        return True
    if node.size_names and node.kind not in ("full", "sizes"):
        return False
    is_simple = node.kind in _MOVES or node.kind in _SELECTIONS or len(node.outputs) == 1
    return is_simple and all(is_small(value.spec) for value in (*node.inputs, *node.outputs))


def _is_exact(size: int) -> bool:
    return abs(size) <= _EXACT_IN_FLOAT32


def _are_numbers(arrays: Sequence[Array]) -> bool:
    return all(array.dtype != object for array in arrays)


def _selects_by_numbers(node: Operation, arrays: Sequence[Array]) -> bool:
    return node.kind in _SELECTIONS and _are_numbers(arrays[_SELECTIONS[node.kind]])


def _as_objects(arrays: Sequence[Array]) -> Sequence[Array]:
    return np.broadcast_arrays(*(array.astype(object) for array in arrays))


def _unknown(value: Value) -> Array:
    shape = tuple(map(int, value.spec.shape))
    return np.array([Unknown(value, index) for index in range(prod(shape))], object).reshape(shape)


def _plain(result: Any, value: Value) -> Array:
    """As an array of numbers, if that is all that it holds."""
    array = np.array(result, object) if isinstance(result, Dim | Unknown) else as_array(result)
    if array.dtype != object or any(isinstance(each, Dim | Unknown) for each in array.flat):
        return array
    with np.errstate(all="ignore"):
        return array.astype(value.spec.dtype.numpy)
