"""One backend under test: cases go in, and verdicts and findings are entered in the results."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import chdir, suppress
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

from wingrad.check.case import Case
from wingrad.check.domain import UndefinedError
from wingrad.check.findings import Finding, Triage
from wingrad.check.judge import Judge, refusal_or_failure
from wingrad.check.options import Level
from wingrad.check.oracle import Oracle
from wingrad.check.results import Results
from wingrad.check.sandbox import BackendError
from wingrad.check.shrink import Failure
from wingrad.check.verdict import Status, Verdict

_GRACE = 5.0  # seconds beyond the end of a run, to shrink the failure that is at hand
_SCENARIO_TIMEOUTS = 20  # a scenario may take as long as this many small cases


def _in_folder(backend: Any, folder: str, scenario: Callable[[Any], None]) -> None:
    with chdir(folder):
        scenario(backend)


class Session:
    def __init__(
        self, judge: Judge, results: Results, deadline: float, on_case: Callable[[], object]
    ) -> None:
        self.judge, self.sandbox = judge, judge.sandbox
        self.results, self.options = results, results.options
        self.deadline, self._on_case = deadline, on_case
        self._triage = Triage(self.judge, deadline + _GRACE)

    @property
    def is_over(self) -> bool:
        has_enough = self.options.stops_at_first and bool(self.results.findings)
        return has_enough or time.monotonic() >= self.deadline

    def check(
        self,
        level: Level,
        subject: str,
        case: Case,
        oracle: Oracle,
        relations: Sequence[str] = (),
        origin: str | None = None,
    ) -> Status:
        """Count one case: its plain run and, if that passes, each of the relations that holds."""
        judge = partial(self._verdict, level, subject, origin or subject, oracle)
        verdict, finding = judge(case)
        for relation in relations if verdict.status is Status.PASS else ():
            if finding is None and (relation != "gradient" or self.sandbox.has_gradients):
                with suppress(UndefinedError):
                    related, finding = judge(replace(case, relation=relation))
                    # For a user's model, the relations are all that this case adds.
                    if case.source is not None and related.status is not Status.PASS:
                        verdict = related
        if finding:
            self.results.blame(level, subject, finding, origin)
        else:
            is_about_all = verdict.status is Status.PASS or len(case.nodes) == 1
            operators = case.operators if is_about_all else ()
            self.results.count(level, subject, verdict, operators, origin)
        self._on_case()
        return Status.FAIL if finding else verdict.status

    def _verdict(
        self, level: Level, subject: str, origin: str, oracle: Oracle, case: Case
    ) -> tuple[Verdict, Finding | None]:
        verdict, finding = self.judge(case, oracle, is_patient=case.source is not None), None
        if verdict.has_failed:
            failure = Failure(case, oracle, verdict)
            try:
                found = self._triage(level, origin, failure)
            except KeyboardInterrupt:
                whole = Finding(level, origin, verdict.kind, verdict.message, failure)
                if verdict.kind != "hang" or case.source is not None:  # or the wait was short
                    self.results.blame(level, subject, replace(whole, is_minimal=False), origin)
                raise
            verdict, finding = (verdict, found) if isinstance(found, Finding) else (found, None)
        self.results.relations[case.relation][verdict.status] += 1
        return verdict, finding

    def play(self, level: Level, name: str, scenario: Callable[[Any], None]) -> None:
        """Count a scenario: a function of the backend that raises if something is wrong."""
        try:
            with TemporaryDirectory() as folder:
                seconds = _SCENARIO_TIMEOUTS * self.judge.timeout
                self.sandbox.call(_in_folder, folder, scenario, seconds=seconds)
        except BackendError as error:
            self.count_error(level, name, error)
        else:
            self.results.count(level, name, Verdict(Status.PASS))
        self._on_case()

    def count_error(self, level: Level, subject: str, error: BackendError) -> None:
        verdict = refusal_or_failure(error)
        if verdict.has_failed:
            kind = "wrong behaviour" if error.cause == AssertionError.__name__ else verdict.kind
            self.results.blame(level, subject, Finding(level, subject, kind, verdict.message))
        else:
            self.results.count(level, subject, verdict)
