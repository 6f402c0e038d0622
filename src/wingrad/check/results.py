"""What a run has found and counted. Every report is made from `Results.as_json()`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import ceil, isfinite, log2
from typing import Any, NamedTuple

from onnx import defs

from wingrad.check.findings import Finding
from wingrad.check.generate import RULES
from wingrad.check.options import Level, Options
from wingrad.check.verdict import Status, Verdict, gist

_JUDGED = Status.PASS, Status.FAIL


class _Unjudged(NamedTuple):
    subject: str
    verdict: Verdict


def _tallies() -> defaultdict[Any, Counter[Status]]:
    return defaultdict(Counter)


@dataclass
class Results:
    options: Options
    environment: dict[str, Any]
    model: str | None = None
    seconds: float = 0.0
    was_interrupted: bool = False
    is_out_of_time: bool = False
    # A subject is an operator, a network, a scenario or "random graphs".
    subjects: defaultdict[tuple[Level, str], Counter[Status]] = field(default_factory=_tallies)
    operators: defaultdict[str, Counter[Status]] = field(default_factory=_tallies)
    relations: defaultdict[str, Counter[Status]] = field(default_factory=_tallies)
    errors: Counter[int] = field(default_factory=Counter)  # of passes, by the logarithm
    findings: dict[Finding, set[tuple[Level, str]]] = field(default_factory=dict)
    remarks: dict[tuple[Status, str], dict[str, Any]] = field(default_factory=dict)
    performance: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Those of the planned cases that have neither passed nor failed, by their levels and origins.
    unjudged: dict[tuple[Level, str], _Unjudged] = field(default_factory=dict)
    uncompared: list[str] = field(default_factory=list)  # what the baseline leaves open

    @property
    def totals(self) -> Counter[Status]:
        return sum(self.subjects.values(), Counter())

    def plan(self, level: Level, subject: str, origin: str | None = None) -> None:
        """A case that is known in advance is skipped until it is counted, however the run ends."""
        self.subjects[level, subject][Status.SKIPPED] += 1
        self.unjudged[level, origin or subject] = _Unjudged(subject, Verdict(Status.SKIPPED))

    def count(
        self,
        level: Level,
        subject: str,
        verdict: Verdict,
        operators: Iterable[str] = (),
        origin: str | None = None,
    ) -> None:
        """`operators` are those that the verdict is known to be about."""
        if planned := self.unjudged.pop((level, origin or subject), None):
            self.subjects[level, subject][planned.verdict.status] -= 1
            if verdict.status not in _JUDGED:
                self.unjudged[level, origin or subject] = _Unjudged(subject, verdict)
        self.subjects[level, subject][verdict.status] += 1
        for operator in set(operators):
            self.operators[operator][verdict.status] += 1
        if verdict.error is not None:
            self.errors[ceil(log2(max(verdict.error, 1)))] += 1
        if verdict.status not in _JUDGED and verdict.message:
            first = {"message": verdict.message, "cases": 0, "subjects": {}}
            remark = self.remarks.setdefault((verdict.status, gist(verdict.message)), first)
            remark["cases"] += 1
            remark["subjects"][subject] = None

    def blame(
        self, level: Level, subject: str, finding: Finding, origin: str | None = None
    ) -> None:
        operators = finding.failure.case.operators if finding.failure else ()
        self.count(level, subject, Verdict(Status.FAIL), operators, origin)
        self.findings.setdefault(finding, set()).add((level, subject))

    def open_questions(self) -> list[str]:
        """What was asked and is not known, each with the way to settle it. A pass has none."""
        skipped = f"{self.totals[Status.SKIPPED]:,} of the {self.totals.total():,} cases"
        if self.was_interrupted:
            return [f"the run was interrupted, and skipped {skipped}; let it finish"]
        if self.findings and self.options.stops_at_first:
            return []
        questions = [*self.uncompared, *(self._unjudged_in_model() if self.model else ())]
        if self.totals[Status.SKIPPED] and (self.is_out_of_time or not self.findings):
            questions.append(f"there was no time for {skipped}; raise --seconds")
        return questions or list(self._never_judged())

    def _unjudged_in_model(self) -> Iterator[str]:
        for status, words, remedy in (
            (Status.UNSUPPORTED, "the backend cannot run", "try another backend"),
            (Status.DISPUTED, "the oracles cannot judge", "try other inputs"),
        ):
            cases = [(*key, x) for key, (_, x) in self.unjudged.items() if x.status is status]
            if cases := [each for each in cases if each[2].message]:
                (_, origin, verdict), levels = cases[0], dict.fromkeys(each[0] for each in cases)
                yield (
                    f"{words} {len(cases):,} of the {self.totals.total():,} cases of {self.model}, "
                    f"such as {origin} ({verdict.message}); {remedy}, or a --level other than "
                    f"{' and '.join(levels)}"
                )

    def _never_judged(self) -> Iterator[str]:
        """Generated cases are a sample, but each level and operator that was named needs one."""
        asked = {f"--level {level}": counts for level, counts in self._levels().items()}
        asked |= {f"--op {op}": self.operators.get(op, Counter()) for op in self.options.operators}
        for option, counts in asked.items():
            if any(counts[status] for status in (*_JUDGED, Status.SKIPPED)):
                continue
            if counts.total():
                cause = "each case was unsupported or disputed; leave it out"
            elif self.model:
                cause = "no node of the model can run alone; leave it out"
            else:
                cause = f"it had no case; raise {'--seconds' if self.is_out_of_time else '--cases'}"
            yield f"nothing could be judged of {option}: {cause}"

    def _levels(self) -> dict[Level, Counter[Status]]:
        levels = {level: Counter[Status]() for level in Level if level in self.options.levels}
        for (level, _), counts in self.subjects.items():
            levels[level] += counts
        return levels

    def as_json(self) -> dict[str, Any]:
        options, questions = self.options, self.open_questions()
        numbered = list(enumerate(self.findings.items(), start=1))
        standard = {s.name for s in defs.get_all_schemas() if not s.domain and not s.deprecated}
        return {
            "format": 1,
            "verdict": "fail" if self.findings else "open" if questions else "pass",
            "open_questions": questions,
            "backend": options.backend,
            "model": self.model,
            "seed": options.seed,
            "seconds": round(self.seconds, 2),
            "time_limit": options.seconds if isfinite(options.seconds) else None,
            "interrupted": self.was_interrupted,
            "environment": self.environment,
            "totals": _counts(self.totals),
            "levels": {level: _counts(counts) for level, counts in self._levels().items()},
            "findings": [_finding(number, finding) for number, (finding, _) in numbered],
            "unsupported": self._remarks(Status.UNSUPPORTED),
            "disputed": self._remarks(Status.DISPUTED),
            "unjudged": [
                {
                    "level": level,
                    "subject": subject,
                    "origin": origin,
                    "status": verdict.status,
                    "message": verdict.message,
                }
                for (level, origin), (subject, verdict) in self.unjudged.items()
            ],
            "performance": self.performance,
            "subjects": [
                {
                    "level": key[0],
                    "name": key[1],
                    **_counts(counts),
                    "findings": [number for number, (_, keys) in numbered if key in keys],
                }
                for key, counts in self.subjects.items()
            ],
            "relations": {name: _counts(counts) for name, counts in self.relations.items()},
            "operators": {name: _counts(self.operators[name]) for name in sorted(self.operators)},
            "operators_not_reached": [] if self.model else sorted(RULES.keys() - self.operators),
            "operators_not_generated": []
            if self.model
            else sorted(standard - RULES.keys() - self.operators.keys()),
            "errors_in_ulps": [
                {"up_to": 2**power, "cases": self.errors[power]}
                for power in range(max(self.errors, default=-1) + 1)
            ],
            "notes": self.notes,
        }

    def _remarks(self, status: Status) -> list[dict[str, Any]]:
        chosen = [each for (kind, _), each in self.remarks.items() if kind is status]
        chosen.sort(key=lambda each: -each["cases"])
        return [{**each, "subjects": list(each["subjects"])} for each in chosen]


def _counts(counts: Counter[Status]) -> dict[str, int]:
    return {status.value: counts[status] for status in Status}


def _finding(number: int, finding: Finding) -> dict[str, Any]:
    failure = finding.failure
    return {
        "number": number,
        "title": finding.title,
        "kind": finding.kind,
        "message": finding.message,
        "level": finding.level,
        "origin": finding.origin,
        "cases": finding.cases,
        "first_diverging_node": finding.node,
        "relation": failure and failure.case.relation,
        "operators": failure.case.operators if failure else [],
        "nodes_before_shrinking": finding.nodes_before,
        "graph": failure.case.listing() if failure else [],
        "caveats": finding.caveats,
        "history": finding.history,
        "reproducer": finding.folder,
    }
