"""Finding the blocks that repeat in a sequence, and saying in few words how the repeats differ."""

from __future__ import annotations

import heapq
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise, takewhile
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

PAGE = 40  # so many items are shown as they are
_LEAST_SAVING = 6  # items that a fold must hide, to be worth its heading
_LONGEST_BLOCK = 1000  # which bounds the search
_MOST_ALTERNATIVES = 3
_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?)")
_SEPARATOR = re.compile(r"[/.]")


class Repeat(NamedTuple):
    """`times` blocks of `length` items each, one after another."""

    start: int
    length: int
    times: int

    @property
    def stop(self) -> int:
        return self.start + self.length * self.times

    @property
    def starts(self) -> range:
        return range(self.start, self.stop, self.length)


def find_repeats(
    kinds: Sequence[Hashable],
    cuts: Sequence[int],
    wiring: Callable[[int, int], Hashable] = lambda start, stop: None,
) -> list[Repeat]:
    """Repeats that do not overlap, in order. Those that hide the most are chosen first.

    kinds: equal for items that may stand for each other.
    cuts: for each item, the cost of beginning a block there.
    wiring: of the items from start to stop. It must be equal for the blocks of a repeat.
    """
    if len(kinds) <= PAGE:
        return []
    # A stretch is aligned only once it is the most promising, since that takes the time.
    queue: list[tuple[float, int, int, int, bool]] = []
    is_free, found = np.ones(len(kinds), bool), []

    def offer(length: int, start: int, stop: int, is_aligned: bool) -> None:
        times = (stop - start) // length
        if (hidden := (times - 1) * length) >= _LEAST_SAVING:
            # Two long blocks often span parts of several stages, whose own repeats tell more.
            worth = hidden * (1 - 1 / times) ** 3
            heapq.heappush(queue, (-worth, length, start, stop, is_aligned))

    for stretch in _periodic(kinds):
        offer(*stretch, is_aligned=False)
    while queue:
        _, length, start, stop, is_aligned = heapq.heappop(queue)
        if not is_free[start:stop].all():
            for begin, end in _true_runs(is_free[start:stop], 2 * length):
                offer(length, start + begin, start + end, is_aligned=False)
        elif is_aligned:
            found.append(Repeat(start, length, (stop - start) // length))
            is_free[start:stop] = False
        else:
            starts = _best_aligned(length, start, stop, cuts).starts
            wirings = {at: wiring(at, at + length) for at in starts}
            for _, group in groupby(starts, wirings.get):
                alike = list(group)
                offer(length, alike[0], alike[-1] + length, is_aligned=True)
    return sorted(found)


def _periodic(kinds: Sequence[Hashable]) -> Iterator[tuple[int, int, int]]:
    """The period, start and stop of each stretch that is at least two periods long."""
    numbers: dict[Hashable, int] = {}
    codes = np.array([numbers.setdefault(kind, len(numbers)) for kind in kinds])
    for period in range(1, min(len(codes) // 2, _LONGEST_BLOCK) + 1):
        for start, stop in _true_runs(codes[period:] == codes[:-period], period):
            yield period, start, stop + period


def _true_runs(flags: Any, least: int) -> list[list[int]]:
    runs = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return list(runs[runs[:, 1] - runs[:, 0] >= least].tolist())


def _best_aligned(length: int, start: int, stop: int, cuts: Sequence[int]) -> Repeat:
    """Blocks could begin anywhere in a period. Cheap cuts matter more than one more block."""
    firsts = range(start, min(start + length, stop - 2 * length + 1))
    repeats = (Repeat(first, length, (stop - first) // length) for first in firsts)
    return min(repeats, key=lambda each: fmean(cuts[at] for at in each.starts[1:]) - each.times / 2)


def shared_depths(names: Sequence[str]) -> list[int]:
    """How many scopes each name has in common with the one before it."""
    paths = [_SEPARATOR.split(name)[:-1] for name in names]
    return [0, *map(_shared_length, pairwise(paths))]


def common_scope(names: Sequence[str]) -> str:
    """Such as `layers.3` for `layers.3/query` and `layers.3.mlp/up`."""
    start = names[0][: _shared_length(names)] if names else ""
    return start[: max(start.rfind("/"), start.rfind("."), 0)]


def _shared_length(sequences: Iterable[Sequence[str]]) -> int:
    columns = zip(*sequences, strict=False)
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))


def without_numbers(text: str) -> str:
    return _NUMBER.sub("#", text)


def alternatives(texts: Iterable[str]) -> str:
    """Such as `3x3|5x5`, or as `ranges` has it if there are many."""
    distinct = list(dict.fromkeys(texts))
    return "|".join(distinct) if len(distinct) <= _MOST_ALTERNATIVES else ranges(distinct)


def ranges(texts: Iterable[str]) -> str:
    """One text for several that differ in their numbers, such as `(1, 24..320, 7|14)`."""
    distinct = list(dict.fromkeys(texts))
    if len(set(map(without_numbers, distinct))) != 1:
        return "|".join(distinct[:_MOST_ALTERNATIVES]) + "|..." * bool(
            distinct[_MOST_ALTERNATIVES:]
        )
    return "".join(map(_range, zip(*map(_NUMBER.split, distinct), strict=True)))


def _range(parts: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(parts))
    if len(distinct) <= 2:
        return "|".join(distinct)
    return f"{min(distinct, key=float)}..{max(distinct, key=float)}"
