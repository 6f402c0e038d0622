"""The ops of a typical step, ranked by the time that they lose against the roofline."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import Any, NamedTuple

from wingrad.core.device import CPU
from wingrad.profiler.events import Event
from wingrad.profiler.roofline import Roofline, roofline_of
from wingrad.profiler.work import Work

# Between large ops, which empty the caches, a call costs up to this many times what it does alone.
_COLD = 10


class Row(NamedTuple):
    """The calls in one step of an op of one name and shape, or of all ops of one kind."""

    name: str
    op: str
    algorithm: str
    inputs: tuple[str, ...]
    output: str
    device: str
    calls: float
    seconds: float
    flops: float  # nominal: those of the direct algorithm
    executed_flops: float
    bytes: float
    roof_seconds: float  # the least that the roofline allows for that arithmetic and traffic
    lost_seconds: float
    bound: str  # "compute", "memory" or "overhead"


_SUMS = ("calls", "seconds", "flops", "executed_flops", "bytes", "roof_seconds", "lost_seconds")


class Report(NamedTuple):
    steps: int
    seconds: float  # of a step
    outside_seconds: float  # of a step, when no op ran
    rooflines: list[Roofline]  # the CPU's comes first
    rows: list[Row]

    def by_kind(self) -> list[Row]:
        """A row for each op and algorithm, as many small losses may add up to the largest."""
        groups = _grouped(self.rows, lambda row: (row.op, row.algorithm, row.device))
        return _ranked(map(_total, groups))

    def as_dict(self) -> dict[str, Any]:
        return self._asdict() | {
            "rooflines": [roofline._asdict() for roofline in self.rooflines],
            "rows": [row._asdict() for row in self.rows],
        }


def report_of(
    events: Sequence[Event], steps: Sequence[tuple[float, float]], threads: int
) -> Report:
    """Steps without ops, such as the one after the last `step()`, do not count."""
    ops = [event for event in events if event.work]
    by_step = {own[0].step: own for own in _grouped(ops, lambda event: event.step)}
    lengths = {step: steps[step][1] - steps[step][0] for step in by_step}
    outside = [max(lengths[step] - _covered(own), 0) for step, own in by_step.items()]
    devices = dict.fromkeys([CPU, *(event.work.device for event in ops if event.work)])
    rooflines = {device: roofline_of(device, threads) for device in devices}
    rows = [
        _row(own, own[0].work, rooflines[own[0].work.device], len(by_step))
        for own in _grouped(ops, lambda event: (event.name, event.work))
    ]
    seconds = median(lengths.values() or [0]), median(outside or [0])
    return Report(len(by_step), *seconds, list(rooflines.values()), _ranked(rows))


def _row(events: list[Event], work: Work, roofline: Roofline, steps: int) -> Row:
    # The median keeps out the steps that another process interrupted.
    times = [sum(event.own for event in own) for own in _grouped(events, lambda event: event.step)]
    seconds, calls = median(times) * len(times) / steps, len(events) / steps
    limits = roofline.limits(work)
    bound = max(limits, key=limits.__getitem__)
    roof, fixed = calls * limits[bound], calls * roofline.overhead
    if not roof or (roof < fixed and seconds < _COLD * fixed):
        bound = "overhead"
    return Row(
        name=events[0].name,
        op=work.op,
        algorithm=work.algorithm,
        inputs=tuple(map(str, work.inputs)),
        output=str(work.output),
        device=roofline.device,
        calls=calls,
        seconds=seconds,
        flops=calls * work.flops,
        executed_flops=calls * work.executed_flops,
        bytes=calls * work.bytes,
        roof_seconds=roof,
        lost_seconds=max(seconds - roof, 0),
        bound=bound,
    )


def _total(rows: list[Row]) -> Row:
    sums: dict[str, Any] = {field: sum(getattr(row, field) for row in rows) for field in _SUMS}
    by_bound = _grouped(rows, lambda row: row.bound)
    bound = max(by_bound, key=lambda own: sum(row.seconds for row in own))[0].bound
    return rows[0]._replace(name=rows[0].op, inputs=(), output="", bound=bound, **sums)


def _covered(events: Iterable[Event]) -> float:
    """How long any of the events ran. They are in the order of their starts."""
    total = reached = 0.0
    for event in events:
        total += max(event.end - max(event.start, reached), 0)
        reached = max(reached, event.end)
    return total


def _grouped(items: Iterable[Any], key: Callable[[Any], object]) -> list[list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _ranked(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (row.lost_seconds, row.seconds), reverse=True)
