"""The values that depend on weights alone, computed again only when a weight has changed.

An array never changes, so its identity stands for its contents. That also lets all programs share
what they derive from the same weights, and with it the packed form that a backend keeps for it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from wingrad.core.op import Array
from wingrad.core.sharing import is_shared
from wingrad.errors import WingradError
from wingrad.graph.ir import Node, Operation, Value
from wingrad.graph.program import blame


@dataclass
class Derived:
    inputs: list[Array]  # held so that their ids stay theirs
    outputs: list[Array]


_derived: WeakValueDictionary[tuple[Any, ...], Derived] = WeakValueDictionary()


class StableValues:
    """What `nodes` make of the arrays in `given`."""

    def __init__(self, nodes: Sequence[Node], given: Mapping[Value, Array]) -> None:
        self.given = list(given.values())
        # Another library may write to shared memory at any time.
        self.can_be_kept = not any(map(is_shared, self.given))
        self.arrays = dict(given)
        self._in_use: list[Derived] = []
        for node in nodes:
            try:
                results = self._compute(node, [self.arrays[value] for value in node.inputs])
            except WingradError as error:
                raise blame(node, error) from None
            self.arrays.update(zip(node.outputs, results, strict=True))

    def _compute(self, node: Node, inputs: list[Array]) -> list[Array]:
        if not isinstance(node, Operation) or any(map(is_shared, inputs)):
            return node.compute(inputs)
        key = (*node.meaning, *map(id, inputs))
        derived = _derived.get(key)
        if derived is None:
            derived = _derived[key] = Derived(inputs, node.compute(inputs))
        self._in_use.append(derived)
        return derived.outputs
