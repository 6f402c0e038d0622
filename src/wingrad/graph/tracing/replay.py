"""Repeating a call without running its Python."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from operator import call, is_
from typing import Any
from weakref import ref

import numpy as np

from wingrad.backends.cpu import _native
from wingrad.core.dim import Sizes
from wingrad.core.locks import write_lock
from wingrad.core.revision import Stamp
from wingrad.core.storage import Dormant
from wingrad.core.tensor import Tensor, wrap
from wingrad.core.views import alias_of, held
from wingrad.core.watches import Watch
from wingrad.graph.building.builder import read_numbers, same_objects
from wingrad.graph.nested import Structure, flatten, unflatten
from wingrad.graph.running.stable import put_to_sleep
from wingrad.graph.tracing.derivative import Saved
from wingrad.graph.tracing.guards import Guards
from wingrad.graph.tracing.outcome import Outcome
from wingrad.graph.tracing.trace import Trace
from wingrad.graph.tracing.tracer import Tracer


def traits(tensor: Tensor) -> tuple[Any, ...]:
    """What a recording takes for granted about a tensor."""
    kind, hooks = type(held(tensor)), tensor._hooks and tuple(tensor._hooks)
    kind = np.ndarray if kind is Dormant else kind
    return tensor._spec, tensor._strides, kind, tensor._requires_grad, tensor._edge is None, hooks


def _rest(weight: Tensor) -> bool:
    array, is_view = held(weight), weight._alias and weight._alias.view
    if is_view or weight._grad is not None or type(array) is not np.ndarray:
        return False
    if dormant := put_to_sleep(array):
        alias_of(weight).cell.rest(dormant)
    return dormant is not None


class Replay:
    """Made before the call has run, while the real tensors are still as its Python found them."""

    trace: Trace
    guards: Guards

    def __init__(self, tracer: Tracer, result: Any, argument_count: int, outcome: Outcome) -> None:
        self.outcome = outcome
        leaves, self._structure = flatten(result)
        self._names = {i: outcome.name_of(x) for i, x in enumerate(leaves) if isinstance(x, Tensor)}
        self._leaves = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        self._is_flat = self._structure == Structure(tuple, None, (None,) * len(leaves))
        feeds = tracer.feeds
        fed = zip(feeds, tracer.cursor.inputs()[:argument_count], strict=False)
        self._symbolic = [at for at, (feed, value) in enumerate(fed) if feed._spec != value.spec]
        self._traits, self._touched = self._traits_of(feeds), outcome.touched_feeds
        self._settings, self._equal_counts = tracer.settings, tracer.equal_counts
        self._checks = [(read, list(read())) for read in tracer.checks]
        self._stamp = Stamp(
            [*{id(m): m for each in tracer.layers for m in each.modules()}.values()]
        )
        # A `.grad` that was read is looked up again, as another tensor may have taken its place.
        positions = {id(tensor): at for at, tensor in enumerate(feeds)}
        self._grads = [
            (owner, gradient is not None, positions.get(id(gradient)))
            for owner, gradient in tracer.read_grads.items()
        ]
        looked_up = {at for _, _, at in self._grads}
        self.found: list[Any] = [None if at in looked_up else x for at, x in enumerate(feeds)]
        del self.found[:argument_count]
        # A tensor that Python has put somewhere would go stale there.
        is_tidy = len(outcome.reached_from([*self._names.values()])) == len(outcome.blanks())
        self.is_usable = (
            is_tidy
            and outcome.is_replayable
            and tracer.is_replayable
            and not any(at is not None and at < argument_count for at in looked_up)
            and tracer.reals() is feeds
            and self._are_apart(feeds)
        )
        # Whether it makes new tensors from its arguments and its weights, and does nothing else.
        self.only_computes = (
            outcome.plain_places() is not None
            and all(name < 0 for name in self._names.values())
            and not (self._settings or self._checks or self._grads or self._equal_counts)
        )
        self._checked: list[ref[Any]] = []  # the arrays of `found`, when a call last passed
        self.watch = Watch()  # the same, while nothing at all has been written

    def _traits_of(self, feeds: Sequence[Tensor]) -> list[tuple[Any, ...]]:
        found = list(map(traits, feeds))
        for at in self._symbolic:  # the call's signature has seen to its spec
            found[at] = found[at][2:]
        return found

    def note_weights(self) -> None:
        """After a call that has passed all checks."""
        if self.watch.arrays is None:
            if not self._checked:
                self._rest_weights()
            self._checked = [ref(held(each)) for each in self.found]

    def _rest_weights(self) -> None:
        """Free those that the program holds in packed form, until something else reads them."""
        with write_lock:
            resting = sum(map(_rest, self.found))
        if resting:
            _native.return_free_memory()

    def noted_weights(self) -> list[Any] | None:
        """None unless each still holds the array that was checked, which cannot have changed."""
        with write_lock:
            for each in self.found:
                alias_of(each)
            weights = [*map(held, self.found)]
            if not all(map(is_, weights, map(call, self._checked))):
                return None
            self.watch.start(weights)
        return weights

    def finds_the_same(self) -> bool:
        return list(map(traits, self.found)) == self._traits[len(self._traits) - len(self.found) :]

    def _are_apart(self, feeds: Sequence[Tensor]) -> bool:
        """Whether the feeds that are written or viewed are plain, and share with no other."""
        if not self._touched:
            return True
        aliases = [tensor._alias for tensor in feeds]
        if any(alias and alias.cell.origin for alias in aliases):
            return False
        if any((alias := aliases[at]) and (alias.view or alias.limit) for at in self._touched):
            return False
        homes = [id(alias.cell if alias else x) for x, alias in zip(feeds, aliases, strict=True)]
        return len(set(homes)) == len(homes) or all(
            homes.count(homes[at]) == 1 for at in self._touched
        )

    def is_current(self) -> bool:
        return self._stamp.holds()

    def feeds_for(self, arguments: Sequence[Tensor]) -> list[Tensor] | None:
        """None unless Python would record the same."""
        if not self._stamp.holds():
            return None
        if self._checks and not all(same_objects(read(), old) for read, old in self._checks):
            return None
        feeds = [*arguments, *self.found]
        for owner, had_one, position in self._grads:
            gradient = feeds[owner]._grad
            if (gradient is not None) != had_one:
                return None
            if position is not None and gradient is not None:
                feeds[position] = gradient
        for position, read in self._settings.items():
            feeds[position] = wrap(read_numbers(read), feeds[position]._spec)
        if self._traits_of(feeds) != self._traits or not self._are_apart(feeds):
            return None
        is_equal = all(feeds[a]._data is feeds[b]._data for a, b in self._equal_counts)
        return feeds if is_equal else None

    def run(self, feeds: list[Tensor], around: Saved | None, sizes: Sizes) -> Any:
        made = self.outcome.blanks()
        sizes = self.guards.watching(sizes) if self.trace.defined else sizes
        self.trace.run(self.outcome, feeds, feeds, made, around, sizes)
        return self.result(feeds, made)

    def result(self, feeds: Sequence[Tensor], made: Sequence[Tensor]) -> Any:
        leaves = self._leaves.copy()
        for index, name in self._names.items():
            leaves[index] = feeds[name] if name >= 0 else made[~name]
        if self._structure is None:
            return leaves[0]
        return tuple(leaves) if self._is_flat else unflatten(self._structure, leaves)


Replays = dict[Hashable, list[Replay]]  # by the signature of the call
