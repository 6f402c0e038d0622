"""The values that depend on weights alone, computed again only when a weight has changed.

An array never changes while it is held, so its identity stands for its contents. That also lets
all programs share what they derive from the same weights, and with it the packed form. A value is
computed when it is asked for, and lives for as long as a program holds it. One that is read only
in packed form is thus not held twice, and a weight itself can go dormant.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from operator import is_
from typing import Any
from weakref import WeakSet, WeakValueDictionary, ref

import numpy as np

from wingrad.backends.cpu.runtime import without_bfloat16
from wingrad.core import dim
from wingrad.core.device import CPU
from wingrad.core.locks import ForkSafeLock
from wingrad.core.op import Array
from wingrad.core.spec import Shape, Spec
from wingrad.core.storage import (
    LEAST_DONATED,
    Dormant,
    Storage,
    awake,
    is_shared,
    lender_of,
    overwriting,
    stored,
)
from wingrad.errors import WingradError
from wingrad.graph.ir import Constant, Input, Node, Operation, Value, made_by
from wingrad.graph.program import Program, blame
from wingrad.ops.movement import PERMUTE
from wingrad.ops.slicing import SLICE_PUT
from wingrad.ops.taking import PUT

Weight = Array | Dormant

_MOST_SLEEPS = 4  # each new trace wakes a weight, and one that is woken often should stay awake


@dataclass(eq=False)
class _Recipe:
    """One object for all the nodes, in any program, that do the same to the same arrays."""

    sources: Any  # a weight, or other recipes
    results: list[ref[Array]] = field(default_factory=list)
    strides: list[Shape] = field(default_factory=list)  # of the results, in bytes
    packed: dict[Hashable, Array] = field(default_factory=dict)  # by the output and the form
    # For a weight: who reads it, and what makes it again from a packed form.
    readers: WeakSet[StableValues] = field(default_factory=WeakSet)
    restore: Callable[[Shape, Shape], Array] | None = None
    sleeps: int = 0

    def living_results(self) -> list[Any] | None:
        return [each() for each in self.results] if self.results else None


_recipes: WeakValueDictionary[Hashable, _Recipe] = WeakValueDictionary()
_readers = ForkSafeLock()


class Version:
    """The stable values that follow from one set of weights."""

    def __init__(self, given: list[Weight], recipes: dict[Node, _Recipe]) -> None:
        self.given, self.recipes = given, recipes
        # Another library may write to shared memory at any time.
        self.is_volatile = any(is_shared(each) for each in given if not isinstance(each, Dormant))
        self.bound: dict[Any, Any] = {}  # what an executor has prepared from these values
        self.inherited: list[Any] = []  # what it shares with the last version, until it is asked

    def arrays(self, values: Iterable[Value]) -> dict[Value, Array]:
        """These values. Those on the way are not kept."""
        uses = Counter(wanted := dict.fromkeys(values, 1))
        needed = []
        for node, recipe in reversed(self.recipes.items()):
            if used := [value.index for value in node.outputs if uses[value]]:
                results = recipe.living_results()
                if results and any(results[index] is None for index in used):
                    results = None
                needed.append((node, results))
                uses.update(() if results else node.inputs)
        known: dict[Value, Array] = {}
        for node, results in reversed(needed):
            if results is None:
                results = self._compute(node, known, uses)
                if any(value in wanted for value in node.outputs):
                    results, recipe = list(map(_kept, results)), self.recipes[node]
                    recipe.results = list(map(ref, results))
                    recipe.strides = [each.strides for each in results]
            known.update(zip(node.outputs, results, strict=True))
        self.inherited = []
        return {value: known[value] for value in wanted}

    def _compute(self, node: Node, known: dict[Value, Array], uses: Counter[Value]) -> list[Array]:
        if not isinstance(node, Operation):
            # Programs read it through a storage of their own, so what is derived dies with them.
            array = awake(self.recipes[node].sources)
            return [array if is_shared(array) else Storage(array).lend()]
        try:
            if is_large_put(node) and uses[node.inputs[0]] == 1:
                results: list[Array] = overwriting(
                    known, node.inputs[0], partial(_results, node, known)
                )
            else:
                results = _results(node, known)
        except WingradError as error:
            raise blame(node, error) from None
        uses.subtract(node.inputs)
        for value in {value for value in node.inputs if not uses[value]}:
            del known[value]
        return results

    def strides(self, value: Value) -> Shape | None:
        """None unless it has been computed before."""
        strides = self.recipes[value.node].strides
        return strides[value.index] if strides else None

    def packed(self, value: Value, form: Hashable) -> Array | None:
        return self.recipes[value.node].packed.get((value.index, form))

    def keep_packed(self, value: Value, form: Any, packed: Array) -> Array:
        """A form with an `unpack` can stand for a weight, if `value` is that or its transpose."""
        permute = made_by(value, PERMUTE)
        weight = permute.inputs[0] if permute else value
        if form.unpack and isinstance(weight.node, Input) and is_worth_donating(value.spec):
            axes = permute.attrs["axes"] if permute else tuple(range(value.spec.ndim))
            self.recipes[weight.node].restore = partial(
                _restored, partial(form.unpack, packed), axes
            )
        return self.recipes[value.node].packed.setdefault((value.index, form), packed)


def _kept(array: Array) -> Array:
    is_unaligned = isinstance(array, np.ndarray) and not array.flags.aligned
    return stored(array.copy("K") if is_unaligned else array)


def _restored(unpack: Callable[[Array], None], axes: Shape, shape: Shape, strides: Shape) -> Array:
    order = np.argsort([-abs(stride) for stride in strides], stable=True)
    weight = np.empty([shape[axis] for axis in order], np.float32).transpose(np.argsort(order))
    unpack(weight.transpose(axes))
    return weight


class StableValues:
    """The stable part of a program."""

    def __init__(self, program: Program) -> None:
        self._version: Version | None = None
        self._positions = [i for i, value in enumerate(program.inputs) if value.node.is_stable]
        self._inputs = [program.inputs[position].node for position in self._positions]
        self._nodes = [n for n in program.nodes if n.is_stable and not isinstance(n, Input)]

    def version_for(self, arrays: Sequence[Weight]) -> Version:
        """Given the program's inputs."""
        given, old = [*map(arrays.__getitem__, self._positions)], self._version
        if old is not None and not old.is_volatile and all(map(is_, given, old.given)):
            return old
        version = Version(given, recipes := self._find_recipes(given))
        if old is not None:
            _forget([old.recipes[n] for n in self._inputs if old.recipes[n] is not recipes[n]])
            version.inherited = [recipe.living_results() for recipe in recipes.values()]
        with _readers.lock:
            self._version = version
            for node in self._inputs:
                recipes[node].readers.add(self)
        return version

    def _find_recipes(self, given: Sequence[Weight]) -> dict[Node, _Recipe]:
        recipes = dict(zip(self._inputs, map(_recipe_of, given), strict=True))
        for node in self._nodes:
            if isinstance(node, Constant):
                recipes[node] = _recipe_of(node.array)
            elif isinstance(node, Operation):
                sources = [recipes[value.node] for value in node.inputs]
                key = (*node.meaning, *sources, *(value.index for value in node.inputs))
                recipes[node] = _recipes.setdefault(key, _Recipe(sources))
        return recipes


def put_to_sleep(weight: Array) -> Dormant | None:
    """Have all programs let go of a weight, if one of them holds its values in packed form."""
    recipe = _recipe_of(weight)
    if recipe.restore is None or recipe.sleeps == _MOST_SLEEPS:
        return None
    recipe.sleeps += 1
    dormant = Dormant(weight, partial(recipe.restore, weight.shape, weight.strides))
    with _readers.lock:
        recipe.sources = dormant
        for version in filter(None, [reader._version for reader in recipe.readers]):
            version.given = [dormant if each is weight else each for each in version.given]
    return dormant


def is_large_put(node: Node) -> bool:
    """Whether it assigns to a part of a tensor, and would best do so in place."""
    if not isinstance(node, Operation) or node.op not in (SLICE_PUT, PUT):
        return False
    return not node.attrs.get("reduce") and is_worth_donating(node.output.spec)


def is_worth_donating(spec: Spec) -> bool:
    return spec.device == CPU and dim.known(*spec.shape) and prod(spec.shape) >= LEAST_DONATED


def _results(node: Node, known: dict[Value, Array]) -> list[Array]:
    with without_bfloat16():
        return node.compute([known[value] for value in node.inputs])


def _recipe_of(weight: Weight) -> _Recipe:
    if isinstance(weight, Dormant):
        derived = weight.derived
    else:
        derived = {} if is_shared(weight) or not (storage := lender_of(weight)) else storage.derived
    recipe: _Recipe | None = derived[_Recipe]() if _Recipe in derived else None
    if recipe is None:
        derived[_Recipe] = ref(recipe := _Recipe(weight))
    return recipe


def _forget(replaced: Sequence[_Recipe]) -> None:
    """Free what other programs have made of these arrays. They may never run again."""
    with _readers.lock:
        for recipe in replaced:
            for reader in list(recipe.readers):
                reader._version = None
