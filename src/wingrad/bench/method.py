"""The method: check every contender's answer, then time them in turn and take medians."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from math import isfinite
from statistics import geometric_mean, median
from time import perf_counter, sleep
from typing import Any, NamedTuple

import numpy as np

from wingrad.bench.options import WINGRAD, Options, Peer
from wingrad.core.op import Array

_WARM_UP_SHARE = 0.2  # of each turn, for the threads to wake and the caches to fill
# Of an output's typical size. A sigmoid's tail, say, is accurate only in absolute terms.
_LEAST_SCALE = 0.01

Answer = Array | list[Array]  # the list is of a model's outputs


@dataclass
class Contender:
    """One runtime in one setting, ready to do a case's work."""

    runtime: str
    run: Callable[[], Any]
    _: KW_ONLY
    setting: str = ""
    read: Callable[[Any], Answer] = np.asarray  # the answer to check, from what `run` returns
    calls: int = 1  # for each reading of the clock
    first_seconds: float | None = None  # that loading a file and answering once took
    may_saturate: bool = False  # a peer's integer sums: it is timed even beyond the tolerance

    def time(self) -> float:
        """The seconds that one run takes."""
        run, start = self.run, perf_counter()
        for _ in range(self.calls):
            run()
        return (perf_counter() - start) / self.calls


class SelfTimed(Contender):
    """One whose `run` returns its own time, so as to leave out its preparations."""

    def time(self) -> float:
        return float(self.run())


class Trial(NamedTuple):
    """The contenders of a case, and the answer that they must give (None: nothing to check)."""

    contenders: Sequence[Contender]
    expected: Answer | None
    algorithm: str = ""
    tolerance: float | None = None  # in place of the case's, where it has to be measured


@dataclass(frozen=True)
class Case:
    group: str  # cases whose ratios are averaged together
    name: str
    prepare: Callable[[], Trial]
    tolerance: float = 1e-4  # relative L2; it catches wrong answers and reduced precision
    flops: int | None = None  # of the direct algorithm
    settings: Callable[[], AbstractContextManager[object]] = nullcontext  # in force throughout
    inputs: tuple[str, ...] = ()  # the files that they come from; none if they are made up
    settling_runs: int = 0  # after the first, which are not timed either

    @property
    def title(self) -> str:
        return f"{self.group}: {self.name}"


@dataclass(frozen=True)
class Timing:
    runtime: str
    setting: str
    error: float | None  # relative L2; None if there was nothing to check against
    seconds: float | None  # None if the answer was wrong
    first_seconds: float | None = None


@dataclass(frozen=True)
class Result:
    group: str
    name: str
    algorithm: str
    flops: int | None
    timings: list[Timing]
    inputs: tuple[str, ...] = ()
    tolerance: float | None = None  # if it was measured, as a quantised file's is

    def is_correct(self, timing: Timing) -> bool | None:
        if timing.error is None:
            return None
        return timing.error <= self.tolerance if self.tolerance else timing.seconds is not None

    def best(self, runtime: str) -> Timing | None:
        """A runtime's timing in its fastest setting."""
        timed = [t for t in self.timings if t.runtime == runtime and t.seconds is not None]
        return min(timed, key=lambda timing: timing.seconds or 0, default=None)

    @property
    def wrong(self) -> list[Timing]:
        return [timing for timing in self.timings if timing.seconds is None]

    @property
    def speedup(self) -> float | None:
        """The time of the fastest peer over Wingrad's."""
        return self._ratio(lambda timing: timing.seconds)

    @property
    def first_speedup(self) -> float | None:
        """The same for loading and answering once."""
        return self._ratio(lambda timing: timing.first_seconds)

    def _ratio(self, time_of: Callable[[Timing], float | None]) -> float | None:
        best = self.best(WINGRAD)
        ours = time_of(best) if best else None
        peers = [t for t in self.timings if t.runtime in tuple(Peer) and t.seconds]
        theirs = list(filter(None, map(time_of, peers)))
        return min(theirs) / ours if theirs and ours else None


@dataclass(frozen=True)
class Summary:
    group: str
    geometric_mean: float
    worst: float
    worst_case: str


def relative_error(actual: Answer, expected: Answer) -> float:
    """In L2. Of several outputs the worst counts too, or a large one would hide a small one."""
    ours, theirs = (each if isinstance(each, list) else [each] for each in (actual, expected))
    if [y.shape for y in ours] != [y.shape for y in theirs]:
        return float("inf")
    gaps, norms = np.array(list(map(_squared_norms, ours, theirs))).reshape(-1, 2).T
    if not gaps.any():
        return 0.0
    floors = np.array([y.size for y in theirs]) * _LEAST_SCALE**2
    with np.errstate(all="ignore"):
        each = np.where(gaps == 0, 0, gaps / np.maximum(norms, floors))
        return float(np.sqrt(np.max([gaps.sum() / norms.sum(), *each])))


def _squared_norms(actual: Array, expected: Array) -> tuple[float, float]:
    """Of the difference and of `expected`. The same infinity or NaN on both sides is right."""
    expected = expected.astype(np.float64, copy=False)
    if not (is_finite := np.isfinite(expected)).all():
        if not np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True):
            return float("inf"), 1.0
        actual, expected = actual[is_finite], expected[is_finite]
    return float(np.square(actual - expected).sum()), float(np.square(expected).sum())


def measure(case: Case, options: Options) -> Result:
    with case.settings():
        return _measure(case, options)


def _measure(case: Case, options: Options) -> Result:
    contenders, expected, algorithm, measured = case.prepare()
    errors: list[float | None] = []
    for contender in contenders:
        answer = contender.run()  # also the call that plans, packs and allocates
        errors.append(
            None if expected is None else relative_error(contender.read(answer), expected)
        )
    samples: dict[int, list[float]] = {
        index: []
        for index, (each, error) in enumerate(zip(contenders, errors, strict=True))
        if error is None
        or error <= (measured or case.tolerance)
        or (each.may_saturate and isfinite(error))
    }
    for index in samples:
        for _ in range(case.settling_runs):
            contenders[index].run()
    # Short turns, round after round, spread a machine's slow spells over all the contenders.
    for _ in range(options.rounds):
        for index, taken in samples.items():
            sleep(options.pause)
            taken += _take_turn(contenders[index], options.seconds / options.rounds)
    medians = {index: median(taken) for index, taken in samples.items()}
    timings = [
        Timing(each.runtime, each.setting, errors[index], medians.get(index), each.first_seconds)
        for index, each in enumerate(contenders)
    ]
    return Result(case.group, case.name, algorithm, case.flops, timings, case.inputs, measured)


def _take_turn(contender: Contender, seconds: float) -> list[float]:
    samples: list[float] = []
    warm = perf_counter() + _WARM_UP_SHARE * seconds
    while not samples or perf_counter() < warm + seconds:
        sample = contender.time()
        if perf_counter() >= warm:
            samples.append(sample)
    return samples


def summarise(results: Iterable[Result], of_first: bool = False) -> list[Summary]:
    """The speed-ups of each group, or those of loading and answering once."""
    groups: dict[str, list[tuple[float, str]]] = {}
    for result in results:
        if (ratio := result.first_speedup if of_first else result.speedup) is not None:
            groups.setdefault(result.group, []).append((ratio, result.name))
    return [
        Summary(group, geometric_mean(ratio for ratio, _ in ratios), *min(ratios))
        for group, ratios in groups.items()
    ]
