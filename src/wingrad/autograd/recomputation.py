"""Dropping what the tape keeps for a segment of ops, and computing it again for the backward pass.

Ops are pure, random ones too, so they can be repeated on the arrays that they first read. The
user's Python does not run again: its side effects happen once, and later writes change nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet, ref

import numpy as np

from wingrad.core.dispatch import apply, apply_multi
from wingrad.core.mode import Symbol, grad_mode, journaling, mode
from wingrad.core.op import Op
from wingrad.core.spec import Spec
from wingrad.core.storage import is_donated, lender_of, private
from wingrad.core.tape import Step
from wingrad.core.tensor import Tensor, placed
from wingrad.ops.cast import BARRIER
from wingrad.ops.counting import READ_SIZES

# The number of a result within the segment, or the array or symbol of anything else.
_Source = Any


class _Entry(NamedTuple):
    op: Op
    attrs: dict[str, Any]
    sources: list[_Source]
    specs: list[Spec]
    results: range


def _numbers(sources: Sequence[_Source]) -> set[int]:
    return {each for each in sources if type(each) is int}


class Journal:
    """Hears of each op and each step on the tape, while it is this thread's `mode.journal`."""

    def __init__(self) -> None:
        self._recorder = mode.recorder
        self._entries: list[_Entry] = []
        self._steps: list[Step] = []
        self._results: dict[int, tuple[Callable[[], object], int]] = {}  # by the array's id

    def note_op(
        self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], outputs: Sequence[Tensor]
    ) -> None:
        is_repeatable = not (op.communicates or op.holds_programs or op is READ_SIZES)
        if mode.recorder is not self._recorder or not is_repeatable:
            return
        held = [x._data for x in inputs]
        if any(not isinstance(data, Symbol) and is_donated(data) for data in held):
            return  # the op has written over its input
        first = self._entries[-1].results.stop if self._entries else 0
        results = range(first, first + len(outputs))
        specs = [x._spec for x in inputs]
        sources = [_lasting(self._source(data)) for data in held]
        self._entries.append(_Entry(op, attrs, sources, specs, results))
        for number, output in zip(results, outputs, strict=True):
            self._results[id(output._data)] = _reference(output._data), number

    def note_step(self, step: Step) -> None:
        if mode.recorder is self._recorder:
            self._steps.append(step)

    def _source(self, data: Any) -> _Source:
        storage = None if isinstance(data, Symbol) else lender_of(data)
        for each in (data,) if storage is None else (data, storage.memory):
            reference, number = self._results.get(id(each), (type(None), 0))
            if reference() is each:
                return number
        return data

    def drop_kept(self) -> None:
        """Have each step let go of the results within the segment that it keeps."""
        segment = _Segment(self._entries)
        for step in self._steps:
            if type(step.kept) is list and _numbers(sources := [*map(self._source, step.kept)]):
                step.kept = Dropped(segment, sources)
        segment.entries = segment.needed()


def _lasting(source: _Source) -> _Source:
    """Another library may write to shared memory before the backward pass."""
    return source if isinstance(source, int | Symbol) else private(source)


def _reference(data: Any) -> Callable[[], object]:
    return (lambda: data) if isinstance(data, Symbol) else ref(data)


class _Segment:
    """The ops, and the steps that still wait for their results."""

    def __init__(self, entries: list[_Entry]) -> None:
        self.entries = entries
        self.waiting: WeakSet[Dropped] = WeakSet()
        # Symbols belong to the recorder that made them. `mode` stands for eager passes.
        self._ready: WeakKeyDictionary[object, WeakKeyDictionary[Dropped, list[Any]]]
        self._ready = WeakKeyDictionary()

    def _wanted(self) -> set[int]:
        return {number for each in self.waiting for number in _numbers(each.sources)}

    def needed(self) -> list[_Entry]:
        wanted, needed = self._wanted(), []
        for entry in reversed(self.entries):
            if not wanted.isdisjoint(entry.results):
                wanted |= _numbers(entry.sources)
                needed.append(entry)
        return needed[::-1]

    def take(self, dropped: Dropped) -> list[Any]:
        """The first step to ask has all computed, and each step's share goes when it is taken."""
        ready = self._ready.setdefault(mode.recorder or mode, WeakKeyDictionary())
        if (kept := ready.pop(dropped, None)) is None:
            with grad_mode(False), journaling(None):
                results = self._repeat()
            shares = {
                each: [results[s]._data if type(s) is int else s for s in each.sources]
                for each in self.waiting
            }
            kept = shares.pop(dropped)
            ready.update(shares)
        return kept

    def _repeat(self) -> dict[int, Tensor]:
        entries, wanted = self.needed(), self._wanted()
        last_reader = {number: entry for entry in entries for number in _numbers(entry.sources)}
        results: dict[int, Tensor] = {}
        is_apart: set[int] = set()  # from the first computation, in the optimiser's eyes
        for entry in entries:
            pairs = zip(entry.sources, entry.specs, strict=True)
            inputs = [results[s] if type(s) is int else _tensor(s, spec) for s, spec in pairs]
            read = _numbers(entry.sources)
            if mode.recorder is not None and inputs:
                if is_apart.isdisjoint(read):
                    at = max(range(len(inputs)), key=lambda at: inputs[at].ndim)
                    inputs[at] = apply(BARRIER, inputs[at])
                is_apart.update(entry.results)
            outputs = apply_multi(entry.op, *inputs, **entry.attrs)
            results.update(zip(entry.results, outputs, strict=True))
            for number in read - wanted:
                if last_reader[number] is entry:
                    del results[number]
        return results


def _tensor(data: Any, spec: Spec) -> Tensor:
    # A weight's own array would count a second use, and keep its packed form from then on.
    return placed(data[...] if type(data) is np.ndarray else data, spec)


class Dropped:
    """Stands for a step's `kept`."""

    def __init__(self, segment: _Segment, sources: list[_Source]) -> None:
        self._segment, self.sources = segment, sources
        segment.waiting.add(self)

    def restored(self) -> list[Any]:
        return self._segment.take(self)

    def __iter__(self) -> Iterator[Any]:
        """What is really held: all from outside the segment that `restored` may read."""
        read = (source for entry in self._segment.entries for source in entry.sources)
        return (source for source in (*self.sources, *read) if type(source) is not int)
