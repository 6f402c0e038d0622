"""The registry of rules. A rule adds one operator, with random settings, to a given value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
from onnx import defs

from wingrad.check.generate import numbers
from wingrad.check.generate.draft import Draft, Value

Builder = Callable[[Draft, str, Value], Any]
_B = TypeVar("_B", bound=Builder)

_TYPES = {
    f"tensor({name})": np.dtype({"float": "float32", "double": "float64"}.get(name, name))
    for name in ("float", "double", "float16", "int8", "uint8", "int32", "int64", "bool")
}


@dataclass(frozen=True)
class Rule:
    operator: str
    build: Builder
    ranks: Sequence[int] = (0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5)  # the likelier, the more often
    weight: int = 1  # how often it is tried: more for more settings, and for more use
    since: int = 1  # the oldest opset that the rule serves
    styles: Sequence[numbers.Style] = numbers.FINITE
    kinds: str = "fiub"  # of the first input, where fewer are well defined than are allowed
    takes_empty: bool = False
    shape: Callable[[Draft, int], tuple[int, ...]] | None = None  # of the first input, by rank

    def dtypes(self, opset: int) -> list[Any]:
        """Those of the first input. There are none in an opset that the rule does not serve."""
        found = _dtypes(self.operator, opset) if opset >= self.since else []
        return [dtype for dtype in found if dtype.kind in self.kinds]


@cache
def _dtypes(operator: str, opset: int) -> list[Any]:
    if not defs.has(operator, opset) or (schema := defs.get_schema(operator, opset)).deprecated:
        return []
    return [dtype for name, dtype in _TYPES.items() if name in schema.inputs[0].types]


RULES: dict[str, Rule] = {}


def rule(operators: str, **options: Any) -> Callable[[_B], _B]:
    def register(build: _B) -> _B:
        RULES.update({name: Rule(name, build, **options) for name in operators.split()})
        return build

    return register


def broadcastable(draft: Draft, shape: Sequence[int]) -> tuple[int, ...]:
    """A shape that stretches to `shape`."""
    if draft.chance(0.3):
        return tuple(shape)
    kept = shape[draft.pick(0, draft.between(0, len(shape))) :]
    return tuple(size if draft.chance(0.55) else 1 for size in kept)
