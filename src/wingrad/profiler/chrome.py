"""Events in Chrome's trace format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

from wingrad.atomic import FileKind, atomic_write
from wingrad.profiler.events import Event

TRACE = FileKind.matching("a trace that Wingrad wrote", rb'\{"format": \d+, "traceEvents"')


def write_trace(
    path: str | os.PathLike[str], events: Sequence[Event], steps: Sequence[tuple[float, float]]
) -> None:
    """Lane 0 has the steps, and each thread has one of the others."""
    lanes = {thread: lane for lane, thread in enumerate(dict.fromkeys(e.thread for e in events), 1)}

    def span(name: str, lane: int, start: float, end: float, **more: Any) -> dict[str, Any]:
        begin, finish = (round(1e6 * (time - steps[0][0]), 3) for time in (start, end))
        times = {"ts": begin, "dur": round(finish - begin, 3)}
        return {"ph": "X", "name": name, "pid": 0, "tid": lane, **times, **more}

    names = ["steps", *(f"thread {lane}" for lane in lanes.values())]
    entries = [
        {"ph": "M", "name": "thread_name", "pid": 0, "tid": lane, "args": {"name": name}}
        for lane, name in enumerate(names)
    ]
    for step in sorted({event.step for event in events}):
        entries.append(span(f"step {step}", 0, *steps[step], cat="step"))
    entries += [span(e.name, lanes[e.thread], e.start, e.end, **_details(e)) for e in events]
    with atomic_write(path, TRACE) as temporary:
        temporary.write_text(json.dumps({"format": 1, "traceEvents": entries}), encoding="ascii")


def _details(event: Event) -> dict[str, Any]:
    if (work := event.work) is None:
        return {"cat": "scope"}
    specs = {"inputs": list(map(str, work.inputs)), "output": str(work.output)}
    return {"cat": "op", "args": work._asdict() | specs}
