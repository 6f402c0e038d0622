"""A recording as nested events, each op with its name, its work and the time that is its own."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from wingrad.core.dim import Sizes, substitute
from wingrad.core.op import plan_of_node
from wingrad.graph.ir import Operation
from wingrad.nn import Module
from wingrad.profiler.recording import Recording
from wingrad.profiler.work import Signature, Work, work_of


@dataclass
class Event:
    """An op, or without `work` a layer or a labelled block. Times are in seconds."""

    name: str
    thread: int
    step: int
    start: float
    end: float
    own: float  # without the ops inside it
    work: Work | None = None


@dataclass
class _Open:
    """An event that later ones may lie in, with what they inherit."""

    event: Event
    labels: str = ""
    prefix: str = ""  # the labels, then the innermost layer or op
    paths: dict[int, str] | None = None  # of the layers under the outermost, by id
    op: Event | None = None


def events_of(recording: Recording) -> list[Event]:
    """In the order of their starts. Those that outlasted the profile are left out."""
    steps = recording._steps
    starts = [start for start, _ in steps]
    records = [*_records(recording._scopes, 4), *_records(recording._ops, 6), *_launched(recording)]
    records.sort(key=lambda record: (record[0], record[1], -record[2]))
    namer, events = _Namer(), []
    for thread, own in groupby(records, key=lambda record: record[0]):
        stack = [_Open(Event("", thread, 0, 0, float("inf"), 0))]
        for _, start, end, subject, *details in own:
            if not steps or end > steps[-1][1]:
                continue
            step = max(bisect_right(starts, start) - 1, 0)  # a scope may be older than the profile
            while stack[-1].event.end < end:
                stack.pop()
            event = Event("", thread, step, start, end, end - start)
            if details:
                stack.append(namer.op(event, stack[-1], subject, *details))
            else:
                stack.append(namer.scope(event, stack[-1], subject))
            events.append(event)
    return sorted(events, key=lambda event: (event.start, -event.end))


def _records(flat: list[Any], length: int) -> list[list[Any]]:
    return [flat[start : start + length] for start in range(0, len(flat), length)]


def _launched(recording: Recording) -> Iterator[list[Any]]:
    """A record for each node, from its first launch to its last."""
    for thread, sites, sizes, began, seconds in _records(recording._launches, 5):
        times = (began + seconds).reshape(-1, 2).tolist()
        ran = [
            (site.node, *pair) for site, pair in zip(sites, times, strict=True) if pair[1] > began
        ]
        for node, launches in groupby(ran, key=lambda launch: launch[0]):
            own = list(launches)
            yield [thread, own[0][1], own[-1][2], node, sizes, False, True]


class _Namer:
    """Fills in events, and remembers what many of them share."""

    def __init__(self) -> None:
        self._paths: dict[int, dict[int, str]] = {}
        self._works: dict[tuple[int, int], Work] = {}

    def op(
        self,
        event: Event,
        outer: _Open,
        site: Any,
        sizes: Sizes | None,
        is_view: bool,
        is_native: bool = False,
    ) -> _Open:
        is_node, key = isinstance(site, Operation), (id(site), id(sizes))
        if key not in self._works:
            signature = _signature_of(site, sizes or Sizes()) if is_node else site
            self._works[key] = work_of(signature, is_native)
        work = self._works[key]
        event.name = outer.labels + site.name if is_node else outer.prefix + work.op
        event.work = work.elsewhere("view") if is_view else work
        if outer.op and outer.op.work:  # its parts count, and it keeps the time between them
            outer.op.work = outer.op.work.elsewhere("composite")
            outer.op.own -= event.own
        return _Open(event, outer.labels, f"{event.name}/", outer.paths, event)

    def scope(self, event: Event, outer: _Open, owner: object) -> _Open:
        if not isinstance(owner, Module):
            event.name, labels = str(owner), f"{outer.labels}{owner}/"
            return _Open(event, labels, labels, outer.paths, outer.op)
        paths = outer.paths
        if paths is None or id(owner) not in paths:
            if id(owner) not in self._paths:
                self._paths[id(owner)] = {id(each): name for name, each in owner.named_modules()}
            paths = self._paths[id(owner)]
        event.name = paths[id(owner)] or type(owner).__name__
        return _Open(event, outer.labels, f"{outer.labels}{event.name}/", paths, outer.op)


def _signature_of(node: Operation, sizes: Sizes) -> Signature:
    specs = [substitute(value.spec, sizes) for value in node.inputs]
    attrs = {name: substitute(value, sizes) for name, value in node.attrs.items()}
    return Signature(node.op, specs, attrs, plan_of_node(node.op, specs, attrs))
