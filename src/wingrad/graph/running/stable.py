"""The values that depend on weights alone, computed again only when a weight has changed.

An array never changes while it is held, so its identity stands for its contents. That also lets
all programs share what they derive from the same weights, and with it the packed form.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from operator import is_
from typing import Any, NamedTuple
from weakref import WeakSet, WeakValueDictionary, ref

from wingrad.core import dim
from wingrad.core.device import CPU
from wingrad.core.locks import ForkSafeLock
from wingrad.core.op import Array
from wingrad.core.spec import Spec
from wingrad.core.storage import LEAST_DONATED, Storage, is_shared, lender_of, overwriting, stored
from wingrad.errors import WingradError
from wingrad.graph.ir import Constant, Input, Node, Operation, Value
from wingrad.graph.program import Program, blame
from wingrad.ops.slicing import SLICE_PUT
from wingrad.ops.taking import PUT


@dataclass(eq=False)
class _Recipe:
    """One object for all the nodes, in any program, that do the same to the same arrays."""

    sources: object  # an array, or other recipes
    results: list[Array] | None = None  # kept only where a run reads them
    readers: WeakSet[StableValues] = field(default_factory=WeakSet)  # of an array


class Version(NamedTuple):
    given: Sequence[Array]
    recipes: dict[Node, _Recipe]
    slots: list[Any]
    is_volatile: bool  # another library may write to shared memory at any time
    bound: dict[Any, Any]  # what the executor has prepared from these values


_recipes: WeakValueDictionary[Hashable, _Recipe] = WeakValueDictionary()
_readers = ForkSafeLock()


class StableValues:
    """The stable part of a program, for runs that hold its values in the order of `slots`."""

    def __init__(self, program: Program, slots: Sequence[Value]) -> None:
        self._slots = slots
        self._version: Version | None = None
        self._positions = [i for i, value in enumerate(program.inputs) if value.node.is_stable]
        self._inputs = [program.inputs[position].node for position in self._positions]
        self._nodes = [n for n in program.nodes if n.is_stable and not isinstance(n, Input)]
        read = [value for node in program.nodes if not node.is_stable for value in node.inputs]
        self._read = {value.node for value in [*read, *program.outputs] if value.node.is_stable}

    def version_for(self, arrays: Sequence[Array]) -> Version:
        """The stable values that a run reads, given the program's inputs."""
        given, old = [arrays[position] for position in self._positions], self._version
        if old is not None and not old.is_volatile and all(map(is_, given, old.given)):
            return old
        recipes = self._find_recipes(given)
        self._version = None
        if old is not None:
            _forget([old.recipes[n] for n in self._inputs if old.recipes[n] is not recipes[n]])
        del old  # what only the old weights needed is free before the new ones are worked on
        known = self._compute(recipes)
        slots = [known.get(value) for value in self._slots]
        version = Version(given, recipes, slots, any(map(is_shared, given)), {})
        with _readers.lock:
            self._version = version
            for node in self._inputs:
                recipes[node].readers.add(self)
        return version

    def _find_recipes(self, given: Sequence[Array]) -> dict[Node, _Recipe]:
        recipes = dict(zip(self._inputs, map(_recipe_of, given), strict=True))
        for node in self._nodes:
            if isinstance(node, Constant):
                recipes[node] = _recipe_of(node.array)
            elif isinstance(node, Operation):
                sources = [recipes[value.node] for value in node.inputs]
                key = (*node.meaning, *sources, *(value.index for value in node.inputs))
                recipes[node] = _recipes.setdefault(key, _Recipe(sources))
        return recipes

    def _compute(self, recipes: dict[Node, _Recipe]) -> dict[Value, Array]:
        """The outputs of the nodes that a run reads. Those on the way are not kept."""
        uses = Counter(value for node in self._read for value in node.outputs)
        needed = []
        for node, recipe in reversed(recipes.items()):
            if any(uses[value] for value in node.outputs):
                needed.append((node, results := recipe.results))
                uses.update(() if results else node.inputs)
        known: dict[Value, Array] = {}
        for node, results in reversed(needed):
            if results is None:
                try:
                    if is_large_put(node) and uses[node.inputs[0]] == 1:
                        results = overwriting(known, node.inputs[0], partial(_results, node, known))
                    else:
                        results = _results(node, known)
                except WingradError as error:
                    raise blame(node, error) from None
                uses.subtract(node.inputs)
                for value in {value for value in node.inputs if not uses[value]}:
                    del known[value]
            if node in self._read:
                recipes[node].results = results = list(map(stored, results))
            known.update(zip(node.outputs, results, strict=True))
        return known


def is_large_put(node: Node) -> bool:
    """Whether it assigns to a part of a tensor, and would best do so in place."""
    if not isinstance(node, Operation) or node.op not in (SLICE_PUT, PUT):
        return False
    return not node.attrs.get("reduce") and is_worth_donating(node.output.spec)


def is_worth_donating(spec: Spec) -> bool:
    return spec.device == CPU and dim.known(*spec.shape) and prod(spec.shape) >= LEAST_DONATED


def _results(node: Node, known: dict[Value, Array]) -> list[Array]:
    return node.compute([known[value] for value in node.inputs])


def _recipe_of(array: Array) -> _Recipe:
    if is_shared(array):
        return _Recipe(array, [array])
    derived = storage.derived if (storage := lender_of(array)) else {}
    recipe: _Recipe | None = derived[_Recipe]() if _Recipe in derived else None
    if recipe is None:
        # Programs read it through a storage of their own, so that its packed form dies with them.
        recipe = _Recipe(array, [Storage(array).lend()])
        derived[_Recipe] = ref(recipe)
    return recipe


def _forget(replaced: Sequence[_Recipe]) -> None:
    """Free what other programs have made of these arrays. They may never run again."""
    with _readers.lock:
        for recipe in replaced:
            for reader in list(recipe.readers):
                reader._version = None
