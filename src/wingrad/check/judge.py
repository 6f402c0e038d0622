"""Running one case on a backend, and deciding who is right."""

from __future__ import annotations

import re
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wingrad.check import relations
from wingrad.check.case import Case, is_float
from wingrad.check.comparison import compare
from wingrad.check.differences import derivatives, is_singular
from wingrad.check.domain import UndefinedError
from wingrad.check.opinion import Opinion, SecondOpinion
from wingrad.check.oracle import Oracle
from wingrad.check.relations import mismatches
from wingrad.check.rounding import largest
from wingrad.check.sandbox import BackendError, Sandbox, on_control
from wingrad.check.verdict import Status, Verdict
from wingrad.core.op import Array

_REFUSAL = re.compile(
    r"(not|n't|no longer) (yet |currently )?(be )?(support|implement)|un-?(support|implement)"
    r"|NOT_IMPLEMENTED|NotImplemented|only supports?|supports? only|(is|are) only supported"
    r"|No conversion rule|runtimes disagree",
    re.IGNORECASE,
)
_PYTHONS_OWN = re.compile(r"unsupported (operand|format)|object does not support|supported between")
_BYTES_A_LIMIT = 20e6  # of a graph's values, for which the time limit is granted once more
_LONGEST_MESSAGE = 500
_LEAST_WAIT, _SLOWER, _REMEMBERED_WAITS = 0.1, 3, 30

_Ask = Callable[[], Opinion]


class Judge:
    def __init__(self, sandbox: Sandbox, opinion: SecondOpinion, timeout: float) -> None:
        self.sandbox, self.opinion, self.timeout = sandbox, opinion, timeout
        self._waits = deque([timeout], _REMEMBERED_WAITS)

    def __call__(self, case: Case, oracle: Oracle, is_patient: bool = False) -> Verdict:
        """`oracle` may be that of a graph which `case` is the beginning of.

        Unless it is patient, the judge waits only a few times as long as for recent cases, or one
        hang would eat the run. Raises UndefinedError if the case's relation does not hold.
        """
        if case.relation in ("batch_splitting", "linearity"):
            _require_relation(case, oracle)
        verdict = self._judge(case, oracle, is_patient, of_control=False)
        if verdict.has_failed and self.sandbox.has_control:
            control = self._judge(case, oracle, is_patient=True, of_control=True)
            if control.has_failed and control.kind == verdict.kind:
                return Verdict(Status.DISPUTED, message=f"its control fails too: {control.message}")
        return verdict

    def _judge(self, case: Case, oracle: Oracle, is_patient: bool, of_control: bool) -> Verdict:
        results = {name: oracle.result(name) for name in case.outputs}
        hasty = min(_LEAST_WAIT + _SLOWER * max(self._waits), self.timeout)
        seconds = (self.timeout if is_patient else hasty) * time_limits(case, oracle)
        arguments = case.model(results), list(case.feeds.values())
        ask = partial(self.opinion, case, oracle)
        run = partial(self._run_control if of_control else self._run, arguments, seconds)
        try:
            actual = run(case.relation)
            if case.relation == "direct":
                decide = partial(_against_oracles, case, oracle, actual, ask)
            elif case.relation == "gradient":
                decide = partial(_against_differences, case, oracle, actual, ask)
            else:
                plain = run("direct")
                decide = partial(_against_itself, case, oracle, actual, plain)
        except BackendError as error:
            return _after_error(case, oracle, error, ask)
        return replace(decide(), reconsider=decide)

    def _run(self, arguments: tuple[Any, ...], seconds: float, relation: str) -> list[Array]:
        self.sandbox.start()
        start = time.monotonic()
        outputs = self.sandbox.call(getattr(relations, relation), *arguments, seconds=seconds)
        self._waits.append(time.monotonic() - start)
        return list(outputs)

    def _run_control(self, arguments: tuple[Any, ...], seconds: float, relation: str) -> Any:
        function = getattr(relations, relation)
        return list(self.sandbox.call(on_control, function, *arguments, seconds=seconds))


def time_limits(case: Case, oracle: Oracle) -> float:
    """How many times as long as a small case this one may take."""
    names = {*case.arrays, *(name for node in case.nodes for name in node.output)}
    return 1 + sum(getattr(oracle.values.get(n), "nbytes", 0) for n in names) / _BYTES_A_LIMIT


def refusal_or_failure(error: BackendError) -> Verdict:
    message = str(error)
    if len(message) > _LONGEST_MESSAGE:
        message = f"{message[: _LONGEST_MESSAGE // 2]} ... {message[-_LONGEST_MESSAGE // 2 :]}"
    is_refusal = _REFUSAL.search(f"{error.cause} {error}") and not _PYTHONS_OWN.search(str(error))
    if error.kind == "error" and is_refusal:
        return Verdict(Status.UNSUPPORTED, message=message)
    return Verdict(Status.FAIL, error.kind, message)


def _after_error(case: Case, oracle: Oracle, error: BackendError, ask: _Ask) -> Verdict:
    verdict = refusal_or_failure(error)
    if verdict.kind == "error" and (objection := ask().objection):
        return Verdict(Status.DISPUTED, message=objection)
    if verdict.has_failed and case.relation == "direct":
        expected = list(map(oracle.expected, case.outputs))
        return replace(verdict, expected=expected, tolerances=oracle.tolerance(case.outputs))
    return verdict


def _against_oracles(case: Case, oracle: Oracle, actual: list[Array], ask: _Ask) -> Verdict:
    names = case.outputs
    expected, dtypes = list(map(oracle.expected, names)), [oracle.dtypes[name] for name in names]
    verdict = compare(names, actual, expected, dtypes, oracle.tolerances(names))
    if verdict.status is not Status.FAIL:
        return verdict
    opinion, tolerances = ask(), oracle.tolerance(names)
    if opinion.objection:
        return Verdict(Status.DISPUTED, message=opinion.objection)
    agreed = []
    for name, first, tolerance in zip(names, expected, tolerances, strict=True):
        second = opinion.values[name]
        if second.shape != first.shape:
            shapes = f"{first.shape} by onnx.reference and {second.shape} by PyTorch"
            return Verdict(Status.DISPUTED, message=f"{name} has the shape {shapes}")
        # Overflow is no disagreement: the second opinion is in float64 throughout.
        is_open = mismatches(second, first, tolerance) & mismatches(
            second, oracle.values[name], tolerance
        )
        agreed.append(np.where(is_open, np.inf, tolerance))
    if verdict.kind == "wrong shape" and any(np.isinf(each).all() and each.size for each in agreed):
        return Verdict(Status.DISPUTED, message=f"{verdict.message}, but rounding may change it")
    remaining = compare(names, actual, expected, dtypes, [agreed])
    if remaining.has_failed:
        return replace(remaining, is_confirmed=opinion.is_whole)
    message = f"{verdict.message} by onnx.reference, but PyTorch disagrees with that"
    return Verdict(Status.DISPUTED, message=message)


def _against_itself(case: Case, oracle: Oracle, actual: list[Array], plain: list[Array]) -> Verdict:
    if [y.shape for y in plain] != [oracle.values[name].shape for name in case.outputs]:
        raise UndefinedError("the plain run is wrong already")

    def widened(tolerance: Array) -> Array:
        """Both sides are rounded. The terms of `linearity` may be larger than their sum."""
        if case.relation == "linearity":
            return np.full_like(tolerance, 8 * tolerance.max(initial=0))
        return 2 * tolerance

    tolerances = (list(map(widened, each)) for each in oracle.tolerances(case.outputs))
    return compare(case.outputs, actual, plain, [y.dtype for y in plain], tolerances)


def _against_differences(case: Case, oracle: Oracle, actual: list[Array], ask: _Ask) -> Verdict:
    names = [f"the derivative by {name}" for name, x in case.feeds.items() if is_float(x)]
    expected, tolerances = derivatives(case, oracle)
    verdict = compare(names, actual, expected, [y.dtype for y in actual], [tolerances])
    if not verdict.has_failed:
        return verdict
    if verdict.kind == "special value" and is_singular(oracle):
        return Verdict(Status.DISPUTED, message="the chain rule meets an infinity on the way")
    # Differences of a wrong reference are wrong, so the oracles must agree on the forward pass.
    opinion = ask()
    for name, tolerance in zip(case.outputs, oracle.tolerance(case.outputs), strict=True):
        first, second = oracle.values[name], opinion.values[name]
        if first.shape != second.shape or mismatches(second, first, tolerance).any():
            return Verdict(Status.DISPUTED, message=f"the oracles disagree on {name}")
    return replace(verdict, is_confirmed=opinion.is_whole)


class _OracleAsBackend:
    def __init__(self, case: Case, oracle: Oracle) -> None:
        self._case, self._oracle = case, oracle

    def prepare(self, model: None) -> _OracleAsBackend:
        return self

    def run(self, inputs: list[Array]) -> list[Array]:
        other = self._case.with_arrays(dict(zip(self._case.feeds, inputs, strict=True)))
        values = Oracle.of(other, self._oracle.is_strict).values
        return [values[name] for name in self._case.outputs]


def _require_relation(case: Case, oracle: Oracle) -> None:
    """A graph is affine, or keeps its samples apart, if the oracle finds it so."""
    inputs, exact = list(case.feeds.values()), [oracle.values[name] for name in case.outputs]
    if case.relation == "linearity":
        applies = all(map(is_float, (*inputs, *exact))) and all(y.any() for y in exact)
    else:
        applies = case.has_free_batch and all(x.ndim and len(x) > 1 for x in inputs)
    try:
        with np.errstate(all="ignore"):
            found = applies and getattr(relations, case.relation)(
                _OracleAsBackend(case, oracle), None, inputs
            )
    except Exception as error:  # a shape in the graph is tied to the batch
        raise UndefinedError(str(error)) from error
    if not inputs or not found or not all(map(_is_same, found, exact)):
        raise UndefinedError(f"{case.relation} does not hold for this graph")


def _is_same(found: Array, exact: Array) -> bool:
    tolerance = 1e-12 * largest(exact) if is_float(exact) else 0
    return found.shape == exact.shape and not mismatches(found, exact, tolerance).any()
