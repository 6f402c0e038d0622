"""PyTorch's symbolic sizes as Dims."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import torch

from wingrad.core.dim import Sizes, deferred, named_dim
from wingrad.errors import GraphError

# By the name of SymPy's class, or of PyTorch's own.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: prod(factors),
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": lambda *sizes: deferred(max, *sizes),
    "Min": lambda *sizes: deferred(min, *sizes),
}


class Binding(NamedTuple):
    """Where a run finds the number for a name: in one of its values, or in that value's shape."""

    name: str
    position: int
    axis: int | None


class Symbols:
    """The expressions whose numbers a run can read off its inputs, and those that follow."""

    def __init__(self, examples: Sequence[Any], outer: Symbols | None = None) -> None:
        self._dims: dict[Any, Any] = dict(outer._dims) if outer else {}
        self.bindings: list[Binding] = []
        found = [
            (size, position, axis)
            for position, example in enumerate(examples)
            for axis, size in _sizes_of(example)
            if isinstance(size, torch.SymInt)
        ]
        # Bare symbols first, so that `2 * s0` is known to be twice `s0`.
        for size, position, axis in sorted(found, key=lambda each: not _expr(each[0]).is_Symbol):
            if not self.can_express(size):
                self._dims[_expr(size)] = named_dim(name := str(_expr(size)))
                self.bindings.append(Binding(name, position, axis))

    def bind(self, values: Sequence[Any], outer: Sizes) -> Sizes:
        if not self.bindings:
            return outer
        sizes = Sizes(outer)
        for name, position, axis in self.bindings:
            sizes[name] = values[position] if axis is None else values[position].shape[axis]
        return sizes

    def can_express(self, size: Any) -> bool:
        try:
            self.dim_of(size)
        except GraphError:
            return False
        return True

    def dim_of(self, size: Any) -> Any:
        """A Dim or a number for one of PyTorch's sizes."""
        return self._converted(_expr(size)) if isinstance(size, torch.SymInt) else size

    def _converted(self, expression: Any) -> Any:
        if expression.is_Integer:
            return int(expression)
        if expression not in self._dims:
            kind, parts = type(expression).__name__, expression.args
            if kind in ("Pow", "PowByNatural") and parts[1].is_Integer and parts[1] > 0:
                kind, parts = "Mul", [parts[0]] * int(parts[1])
            if kind not in _FUNCTIONS:
                raise GraphError(f"the size {expression} does not follow from the inputs' sizes")
            self._dims[expression] = _FUNCTIONS[kind](*map(self._converted, parts))
        return self._dims[expression]


def _expr(size: torch.SymInt) -> Any:
    return size.node.expr


def _sizes_of(example: Any) -> list[tuple[int | None, Any]]:
    if isinstance(example, torch.Tensor) and not example.is_nested:
        return [*enumerate(example.shape)]
    return [(None, example)]
