"""The greedy search: try each smaller case, and keep one that fails in the same way."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from onnx import NodeProto

from wingrad.check.case import Case
from wingrad.check.domain import UndefinedError
from wingrad.check.judge import Judge
from wingrad.check.oracle import Oracle
from wingrad.check.shrink import arrays, graphs, settings
from wingrad.check.verdict import Verdict

_Move = Callable[[Case, Oracle], Iterator[Case]]

_STRUCTURE: tuple[_Move, ...] = (
    graphs.fewer_outputs,
    graphs.fewer_nodes,
    settings.plainer_runs,
    settings.fewer_groups,
    settings.fewer_settings,
)
_SIZES = (arrays.shorter_axes, settings.smaller_settings, arrays.fewer_axes)
_MOST_TRIALS = 3000


class Failure(NamedTuple):
    case: Case
    oracle: Oracle
    verdict: Verdict


class Shrinker:
    """`failure` is the smallest so far. The three stages go from the cheap to the costly."""

    def __init__(self, judge: Judge, failure: Failure, deadline: float) -> None:
        self.failure, self._judge, self._deadline = failure, judge, deadline
        self._tried = {failure.case.fingerprint()}
        self.is_cut_short = False

    def isolate(self) -> NodeProto | None:
        """Keep the first node that diverges, with what it needs for that, and return it.

        Exposing every intermediate would stop the fusions, and hide a fault in one. So the graph
        is cut off after a node, which is found by bisection.
        """
        case, oracle, _ = self.failure
        passing, failing = 0, len(case.nodes)
        while failing - passing > 1:
            middle = (passing + failing) // 2
            shorter = graphs.prefix(case, oracle, middle)
            if self._accepts(shorter, oracle if case.relation == "direct" else None):
                failing = middle
            else:
                passing = middle
        if not case.nodes or self.is_cut_short:
            return None
        any(map(self._accepts, graphs.tails(self.failure.case, oracle)))
        return case.nodes[failing - 1]

    def simplify(self) -> None:
        """Drop the nodes and the settings that play no part."""
        with suppress(UndefinedError):  # or a user's fault might shrink into what is undefined
            if not self.failure.oracle.is_strict and self.failure.case.source is None:
                self.failure = self.failure._replace(oracle=Oracle.of(self.failure.case))
        self._exhaust(_STRUCTURE)

    def minimise(self) -> None:
        """Shrink the arrays too, and then their numbers."""
        self._exhaust((*_SIZES, *_STRUCTURE))
        self._exhaust((arrays.plainer_numbers, *_SIZES, *_STRUCTURE))

    def _exhaust(self, moves: Iterable[_Move]) -> None:
        before = None
        while self.failure is not before:
            before = self.failure
            for move in moves:
                self._sweep(move)

    def _sweep(self, move: _Move) -> None:
        """After a success, go on from the same place: what came before it has just failed."""
        start: int | None = 0
        while start is not None:
            numbered = islice(enumerate(move(self.failure.case, self.failure.oracle)), start, None)
            start = None
            for place, case in numbered:
                if self._accepts(case):
                    start = place
                    break
                if self.is_cut_short:
                    return

    def _accepts(self, case: Case, oracle: Oracle | None = None) -> bool:
        self.is_cut_short = time.monotonic() > self._deadline or len(self._tried) > _MOST_TRIALS
        if self.is_cut_short or not case.outputs or (key := case.fingerprint()) in self._tried:
            return False
        self._tried.add(key)
        try:
            oracle = oracle or Oracle.of(case, self.failure.oracle.is_strict)
            verdict = self._judge(case, oracle)
        except UndefinedError:
            return False
        if verdict.has_failed and verdict.way == self.failure.verdict.way:
            self.failure = Failure(case, oracle, verdict)
            return True
        return False
