"""The ops of a typical step, ranked by the time that they lose against the roofline."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from statistics import median
from typing import Any, NamedTuple

from wingrad.core.device import CPU
from wingrad.graph.showing.repeats import find_repeats, ranges, shared_depths
from wingrad.profiler.events import Event
from wingrad.profiler.roofline import Roofline, roofline_of
from wingrad.profiler.work import Work

# Between large ops, which empty the caches, a call costs up to this many times what it does alone.
_COLD = 10
_HEAD = 16  # a product that widens more than this is a model's head, and like no layer's
_NOT_NATIVE = frozenset({"composite", "numpy", "view"})  # algorithms that Python or NumPy carry out

_Site = tuple[str, Work]  # an op's name, and what it does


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
    like: str = ""  # in a block that repeats, the name of this op in the first repeat
    repeats: int = 1  # how many rows a folded one stands for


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

    def folded(self) -> Report:
        """With one row for the ops at one place in a block that repeats, if they run alike."""

        def place(row: Row) -> Hashable:
            return (row.like, row.op, row.algorithm, row.device) if row.like else id(row)

        return self._replace(rows=_ranked(map(_merged, _grouped(self.rows, place))))

    @property
    def numpy_seconds(self) -> float:
        """Of a step, in ops that have no native kernel."""
        return sum(row.seconds for row in self.rows if row.algorithm in _NOT_NATIVE)

    @property
    def outside_native(self) -> float:
        """The share of the time that goes to those ops, and to Python between the ops."""
        # The parts are medians, which need not add up to the median of the steps.
        total = self.outside_seconds + sum(row.seconds for row in self.rows)
        return (self.outside_seconds + self.numpy_seconds) / total if total else 0.0

    def as_dict(self) -> dict[str, Any]:
        return self._asdict() | {
            "numpy_seconds": self.numpy_seconds,
            "outside_native": self.outside_native,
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
    likes = _likes(by_step[max(by_step)]) if by_step else {}
    rows = [
        _row(own, rooflines[own[0].work.device], len(by_step), likes)
        for own in _grouped(ops, lambda event: (event.name, event.work))
    ]
    seconds = median(lengths.values() or [0]), median(outside or [0])
    return Report(len(by_step), *seconds, list(rooflines.values()), _ranked(rows))


def _likes(step: Sequence[Event]) -> dict[_Site, str]:
    """For each op in a block that repeats within the step, the name of its first counterpart."""
    in_threads = (event for own in _grouped(step, lambda event: event.thread) for event in own)
    sites = [(event.name, event.work) for event in in_threads if event.work]
    # Ops of a rare kind, such as those that make a mask, may lie within the first layer.
    counts = Counter(_kind(work) for _, work in sites)
    sites = [(name, work) for name, work in sites if counts[_kind(work)] > 2]
    kinds = [_kind(work) for _, work in sites]
    return {
        sites[at]: sites[repeat.start + (at - repeat.start) % repeat.length][0]
        for repeat in find_repeats(kinds, shared_depths([name for name, _ in sites]))
        for at in range(repeat.start, repeat.stop)
    }


def _kind(work: Work) -> Hashable:
    """What an op does, apart from its sizes."""
    if "matmul" in work.op and len(shape := work.inputs[1].shape) > 1:
        return work.op, shape[-1] > _HEAD * shape[-2]
    if "conv" not in work.op:
        return work.op, work.output.dtype
    weight = work.inputs[1].shape
    return work.op, weight[1] == 1, set(weight[2:]) == {1}  # depthwise, pointwise


def _row(events: list[Event], roofline: Roofline, steps: int, likes: dict[_Site, str]) -> Row:
    work = events[0].work
    assert work is not None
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
        like=likes.get((events[0].name, work), ""),
    )


def _total(rows: list[Row]) -> Row:
    sums: dict[str, Any] = {field: sum(getattr(row, field) for row in rows) for field in _SUMS}
    by_bound = _grouped(rows, lambda row: row.bound)
    bound = max(by_bound, key=lambda own: sum(row.seconds for row in own))[0].bound
    kind = rows[0]._replace(name=rows[0].op, inputs=(), output="", like="", repeats=1)
    return kind._replace(bound=bound, **sums)


def _merged(rows: list[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    like, output = rows[0].like, ranges(row.output for row in rows)
    # Of the repeats that run in another way than the first, the one that loses most gives the name.
    name = like if any(row.name == like for row in rows) else rows[0].name
    return _total(rows)._replace(name=name, output=output, like=like, repeats=len(rows))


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
