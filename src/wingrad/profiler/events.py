"""A recording as nested events, each op with its name, its work and the time that is its own."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from wingrad.graph.ir import Operation
from wingrad.graph.passes.concatenation import can_be_placed
from wingrad.nn import Module
from wingrad.ops.fused import CAT_IN_PLACE
from wingrad.profiler.recording import Recording
from wingrad.profiler.work import Signature, Work, bytes_of, work_of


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
    records = [*_records(recording._scopes, 4), *_records(recording._ops, 5)]
    records.sort(key=lambda record: (record[0], record[1], -record[2]))
    namer, events = _Namer(), []
    for thread, own in groupby(records, key=lambda record: record[0]):
        stack = [_Open(Event("", thread, 0, 0, float("inf"), 0))]
        for _, start, end, subject, *is_view in own:
            if not steps or end > steps[-1][1]:
                continue
            step = max(bisect_right(starts, start) - 1, 0)  # a scope may be older than the profile
            while stack[-1].event.end < end:
                stack.pop()
            event = Event("", thread, step, start, end, end - start)
            if is_view:
                stack.append(namer.op(event, stack[-1], subject, *is_view))
            else:
                stack.append(namer.scope(event, stack[-1], subject))
            events.append(event)
    return sorted(events, key=lambda event: (event.start, -event.end))


def _records(flat: list[Any], length: int) -> list[list[Any]]:
    return [flat[start : start + length] for start in range(0, len(flat), length)]


class _Namer:
    """Fills in events, and remembers what many of them share."""

    def __init__(self) -> None:
        self._paths: dict[int, dict[int, str]] = {}
        self._works: dict[int, Work] = {}

    def op(self, event: Event, outer: _Open, site: Any, is_view: bool) -> _Open:
        is_node = isinstance(site, Operation)
        if id(site) not in self._works:
            self._works[id(site)] = _work_of_node(site) if is_node else work_of(site)
        work = self._works[id(site)]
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


def _work_of_node(node: Operation) -> Work:
    specs = [value.spec for value in node.inputs]
    work = work_of(Signature(node.op, specs, node.attrs, node.plan()))
    if node.op is not CAT_IN_PLACE:
        return work
    copied = [value.spec for value in node.inputs if not can_be_placed(value)]
    return work._replace(bytes=2 * bytes_of(copied))
