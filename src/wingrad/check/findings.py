"""From failures to findings: each is shrunk, and those that shrink to the same are merged."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from onnx import NodeProto

from wingrad.check.case import Case, attributes, schema_of
from wingrad.check.judge import Judge
from wingrad.check.options import Level
from wingrad.check.shrink import Failure, Shrinker
from wingrad.check.verdict import Verdict


@dataclass(eq=False)
class Finding:
    level: Level
    origin: str  # the first case that showed it
    kind: str
    message: str
    failure: Failure | None = None  # shrunk; None for a scenario or a regression
    cases: int = 1
    nodes_before: int = 0
    node: str | None = None  # of a user's model: the first that diverges
    is_minimal: bool = True  # the shrinking came to its end
    is_repeatable: bool = True  # in a new process
    folder: str | None = None  # of its reproducer

    @property
    def title(self) -> str:
        if self.failure is None:
            return f"{self.kind} in {self.origin}"
        case = self.failure.case
        operators = case.operators if len(case.nodes) <= 6 else [f"{len(case.nodes)} nodes"]
        how = "" if case.relation == "direct" else f" ({case.relation.replace('_', ' ')})"
        return f"{self.kind} in {' > '.join(operators)}{how}"

    @property
    def caveats(self) -> list[str]:
        is_confirmed = self.failure is None or self.failure.verdict.is_confirmed
        assurances = {
            "PyTorch gave no second opinion.": is_confirmed,
            "It did not recur in a new process.": self.is_repeatable,
            "It is not shrunk to the end.": self.is_minimal,
        }
        return [text for text, holds in assurances.items() if not holds]

    @property
    def history(self) -> str:
        nodes = f", a graph of {self.nodes_before} nodes" * (self.nodes_before > 1)
        others = f", and in {self.cases - 1} more" * (self.cases > 1)
        return " ".join([f"Seen in {self.origin}{nodes}{others}.", *self.caveats])


class Triage:
    def __init__(self, judge: Judge, deadline: float) -> None:
        self._judge, self._deadline = judge, deadline
        self._known: dict[Hashable, Finding] = {}

    def __call__(self, level: Level, origin: str, failure: Failure) -> Finding | Verdict:
        """The finding that a failure belongs to, or the verdict on what only seemed to fail."""
        shrinker = Shrinker(self._judge, failure, self._deadline)
        node, signatures = shrinker.isolate(), []
        for stage in (shrinker.simplify, shrinker.minimise):
            stage()
            signatures.append(_signature(shrinker.failure))
            if finding := self._known.get(signatures[-1]):
                finding.cases += 1
                break
        else:
            kept = self._repeated(shrinker.failure)
            is_minimal = kept.verdict.has_failed and not shrinker.is_cut_short
            if not kept.verdict.has_failed and shrinker.failure is not failure:
                kept = self._repeated(failure)
            if not (is_repeatable := kept.verdict.has_failed):
                if failure.verdict.kind == "hang":
                    return kept.verdict
                if (again := failure.verdict.reconsider) and not (verdict := again()).has_failed:
                    return verdict
                kept = failure
            finding = Finding(level, origin, kept.verdict.kind, kept.verdict.message, kept)
            finding.nodes_before = len(failure.case.nodes)
            finding.is_minimal, finding.is_repeatable = is_minimal, is_repeatable
            if node is not None and failure.case.source is not None:
                finding.node = described(node)
        self._known |= dict.fromkeys(signatures, finding)
        return finding

    def _repeated(self, failure: Failure) -> Failure:
        """In a new process and with the whole time limit, as its reproducer will run."""
        self._judge.sandbox.restart()
        failure.oracle.be_thorough()
        return failure._replace(verdict=self._judge(failure.case, failure.oracle, is_patient=True))


def described(node: NodeProto) -> str:
    name = f" {node.name!r}" if node.name else ""
    return f"{node.op_type}{name}, which computes {next(filter(None, node.output), '')!r}"


def _signature(failure: Failure) -> Hashable:
    """The way of failing, and the operators, settings and type that could not be taken away."""
    case, way = failure.case, failure.verdict.way
    if failure.verdict.kind == "error":  # its message says more than the settings do
        return way, tuple(case.operators)
    dtypes = [x.dtype for x in case.feeds.values()][:1]
    return way, case.relation, *dtypes, *(_settings(case, node) for node in case.nodes)


def _settings(case: Case, node: NodeProto) -> Hashable:
    """By name, which stays when a later opset makes an input of an attribute."""
    ports = schema.inputs if (schema := schema_of(node, case.opsets)) else []
    names = {port.name for port, name in zip(ports, node.input, strict=False) if name}
    names |= {f"{n}={x}" if isinstance(x, str) else n for n, x in attributes(node).items()}
    return node.op_type, frozenset(names)
