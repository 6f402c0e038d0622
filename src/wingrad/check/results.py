"""What a run has found and counted. Every report is made from `Results.as_json()`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import ceil, isfinite, log2
from typing import Any

from onnx import defs

from wingrad.check.findings import Finding
from wingrad.check.generate import RULES
from wingrad.check.options import Level, Options
from wingrad.check.verdict import Status, Verdict, gist
from wingrad.errors import ArgumentError


def _tallies() -> defaultdict[Any, Counter[Status]]:
    return defaultdict(Counter)


@dataclass
class Results:
    options: Options
    environment: dict[str, Any]
    model: str | None = None
    seconds: float = 0.0
    was_interrupted: bool = False
    # A subject is an operator, a network, a scenario or "random graphs".
    subjects: defaultdict[tuple[Level, str], Counter[Status]] = field(default_factory=_tallies)
    operators: defaultdict[str, Counter[Status]] = field(default_factory=_tallies)
    relations: defaultdict[str, Counter[Status]] = field(default_factory=_tallies)
    errors: Counter[int] = field(default_factory=Counter)  # of passes, by the logarithm
    findings: dict[Finding, set[tuple[Level, str]]] = field(default_factory=dict)
    remarks: dict[tuple[Status, str], dict[str, Any]] = field(default_factory=dict)
    performance: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unanswered: list[str] = field(default_factory=list)  # why what was asked is not known

    @property
    def totals(self) -> Counter[Status]:
        return sum(self.subjects.values(), Counter())

    def count(
        self, level: Level, subject: str, verdict: Verdict, operators: Iterable[str] = ()
    ) -> None:
        """`operators` are those that the verdict is known to be about."""
        self.subjects[level, subject][verdict.status] += 1
        for operator in set(operators):
            self.operators[operator][verdict.status] += 1
        if verdict.error is not None:
            self.errors[ceil(log2(max(verdict.error, 1)))] += 1
        if verdict.status in (Status.UNSUPPORTED, Status.DISPUTED):
            first = {"message": verdict.message, "cases": 0, "subjects": {}}
            remark = self.remarks.setdefault((verdict.status, gist(verdict.message)), first)
            remark["cases"] += 1
            remark["subjects"][subject] = None

    def blame(self, level: Level, subject: str, finding: Finding) -> None:
        operators = finding.failure.case.operators if finding.failure else ()
        self.count(level, subject, Verdict(Status.FAIL), operators)
        self.findings.setdefault(finding, set()).add((level, subject))

    def require_a_verdict(self) -> None:
        """A run that has judged nothing must not look like one that has passed."""
        if self.unanswered:
            raise ArgumentError(self.unanswered[0])
        if not (self.totals[Status.PASS] or self.totals[Status.FAIL]):
            reasons = [each["message"] for each in self.remarks.values()] + self.notes
            raise ArgumentError(f"nothing could be judged: {[*reasons, 'there were no cases'][0]}")

    def as_json(self) -> dict[str, Any]:
        levels, options = _tallies(), self.options
        for (level, _), counts in self.subjects.items():
            levels[level] += counts
        numbered = list(enumerate(self.findings.items(), start=1))
        standard = {s.name for s in defs.get_all_schemas() if not s.domain and not s.deprecated}
        return {
            "format": 1,
            "backend": options.backend,
            "model": self.model,
            "seed": options.seed,
            "seconds": round(self.seconds, 2),
            "time_limit": options.seconds if isfinite(options.seconds) else None,
            "interrupted": self.was_interrupted,
            "environment": self.environment,
            "totals": _counts(self.totals),
            "levels": {level: _counts(levels[level]) for level in Level if level in options.levels},
            "findings": [_finding(number, finding) for number, (finding, _) in numbered],
            "unsupported": self._remarks(Status.UNSUPPORTED),
            "disputed": self._remarks(Status.DISPUTED),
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
            "notes": [*self.unanswered, *self.notes],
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
