"""Latency, throughput and peak memory, and their comparison with an earlier report.

A model is measured in several rounds, each in a new process. Timings within one process agree far
better than those of two, so only the spread between rounds says what is noise.
"""

from __future__ import annotations

import hashlib
import resource
import sys
import time
from collections.abc import Iterable, Mapping
from random import Random
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto

from wingrad.check.baseline import IncomparableError, compare, doubts
from wingrad.check.findings import Finding
from wingrad.check.generate import network
from wingrad.check.models import WHOLE, UserModel
from wingrad.check.options import Level
from wingrad.check.sandbox import BackendError
from wingrad.check.session import Session
from wingrad.check.verdict import Status, Verdict
from wingrad.core.op import Array

# The batch, the side and the width. The seed is fixed, so that any two reports can be compared.
_NETWORKS = {"resnet": (1, 96, 32), "mobilenet": (1, 64, 24), "transformer": (4, 96, 32)}
_ANSWER = "the answer of {}"
_ROUNDS = 5
_LEAST_ROUNDS = 2  # from which noise can be measured
_LONGEST_ROUND = 1.0  # seconds
_WARM_UP_SHARE = 0.2
_LEAST_SAMPLES = 3  # in a round
_PATIENCE = 40  # time limits of a small case, for preparing a model and its first runs
_PERCENTILES = (50, 90, 99)
_LEAST_BEYOND = 5  # samples above a percentile, without which it is no estimate


class _Workload(NamedTuple):
    model: ModelProto
    inputs: list[Array]


class _Round(NamedTuple):
    samples: list[float]
    first_call: float  # with the preparation
    peak_bytes: int
    yardstick: float


def _peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak << 10


def _yardstick() -> float:
    """The time of fixed work, which tells a slower machine from a slower runtime."""
    x, start = np.ones(1 << 14), time.perf_counter()
    for _ in range(200):
        np.tanh(x)
    return time.perf_counter() - start


def _round(backend: Any, model: ModelProto, inputs: list[Array], seconds: float) -> _Round:
    """Runs in the child."""
    yardstick, start = _yardstick(), time.perf_counter()
    prepared = backend.prepare(model)
    prepared.run(inputs)
    now, samples = time.perf_counter(), list[float]()
    first_call, warm = now - start, now + _WARM_UP_SHARE * seconds
    prepared.run(inputs)
    while len(samples) < _LEAST_SAMPLES or now < warm + seconds:
        start = time.perf_counter()
        prepared.run(inputs)
        if (now := time.perf_counter()) > warm:
            samples.append(now - start)
    return _Round(samples, first_call, _peak_bytes(), yardstick)


def plan_networks(session: Session) -> None:
    for name in _NETWORKS:
        session.results.plan(Level.PERFORMANCE, name, _ANSWER.format(name))


def time_networks(seconds: float, session: Session) -> None:
    """A network's answer is a case, and if it is right, its timing is another."""
    workloads, results, baseline = {}, session.results, session.options.baseline
    timed_before = {each["name"] for each in baseline["performance"]} if baseline else set()
    for name, sizes in _NETWORKS.items():
        if session.is_over:
            return
        _, case, oracle, _ = network(name, Random(0), *sizes)
        status = session.check(Level.PERFORMANCE, name, case, oracle, (), _ANSWER.format(name))
        if status is Status.PASS:
            model = case.model({output: oracle.result(output) for output in case.outputs})
            workloads[name] = _Workload(model, list(case.feeds.values()))
            results.plan(Level.PERFORMANCE, name)
        elif status is not Status.FAIL and name in timed_before:
            results.uncompared.append(
                f"the baseline has a timing of {name}, which is {status} in this run; "
                "make a new baseline if that is meant"
            )
    _time(session, workloads, seconds)


def time_model(model: UserModel, seconds: float, session: Session) -> None:
    if model.has_failed:
        session.results.notes.append("the model was not timed, as it has failed")
    else:
        _time(session, {WHOLE: _Workload(model.case.source, model.timed_inputs)}, seconds)


def _time(session: Session, workloads: Mapping[str, _Workload], share: float) -> None:
    """It should take `share` seconds. The rounds that a verdict needs may take the run's rest."""
    if session.is_over:
        return
    session.judge.opinion.wait_until_loaded()  # which would take a core
    rounds: dict[str, list[_Round]] = {name: [] for name in workloads}
    start = time.monotonic()
    share = min(share, max(session.deadline - start, 0))
    seconds = min(share / (3 * _ROUNDS * max(len(workloads), 1)), _LONGEST_ROUND)
    limit = _PATIENCE * session.judge.timeout + 2 * seconds
    needed = _LEAST_ROUNDS if session.options.baseline is None else _ROUNDS
    # In turns, so that a machine's slow spell widens the noise and does not pass for a result.
    for name in list(workloads) * _ROUNDS:
        if name not in rounds or session.is_over:
            continue
        if len(rounds[name]) < needed or time.monotonic() < start + share:
            session.sandbox.restart()
            try:
                rounds[name].append(
                    session.sandbox.call(_round, *workloads[name], seconds, seconds=limit)
                )
            except BackendError as error:
                session.count_error(Level.PERFORMANCE, name, error)
                del rounds[name]
    for name, taken in rounds.items():
        if 0 < len(taken) < _ROUNDS:
            note = f"{name} was timed in {len(taken)} of {_ROUNDS} rounds; raise --seconds for all"
            session.results.notes.append(note)
        if taken:
            _enter(session, _summary(name, workloads[name], taken))


def _enter(session: Session, summary: dict[str, Any]) -> None:
    results, baseline, name = session.results, session.options.baseline, summary["name"]
    results.performance.append(summary)
    questions = []
    if baseline is not None:
        try:
            summary["changes"] = compare(summary, results.as_json(), baseline)
            questions = list(doubts(name, summary["changes"]))
        except IncomparableError as error:
            questions = [f"{name} was not compared, as {error}"]
    results.uncompared += questions
    regressions = [change for change in summary["changes"] if change["is_regression"]]
    for change in regressions:
        message = (
            f"the {change['measure']} is {change['ratio']:.2f} times the baseline's; "
            f"noise explains up to {change['noise']:.2f}"
        )
        finding = Finding(Level.PERFORMANCE, name, "regression", message)
        results.blame(Level.PERFORMANCE, name, finding)
    if not regressions:
        status = Status.DISPUTED if questions else Status.PASS
        results.count(Level.PERFORMANCE, name, Verdict(status))


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def _model_digest(model: ModelProto) -> str:
    """Of what it computes. The file's name, its producer and its notes play no part."""
    graph = model.graph
    parts = *model.opset_import, *model.functions, *graph.node, *graph.initializer, *graph.output
    return _digest(part.SerializeToString(deterministic=True) for part in parts)


def _summary(name: str, workload: _Workload, rounds: list[_Round]) -> dict[str, Any]:
    model, inputs = workload
    samples = 1000 * np.concatenate([each.samples for each in rounds])
    batch = len(inputs[0]) if inputs and inputs[0].ndim else 1
    latency = {
        f"p{p}": float(np.percentile(samples, p))
        if p == 50 or len(samples) * (100 - p) >= 100 * _LEAST_BEYOND
        else None
        for p in _PERCENTILES
    }
    return {
        "name": name,
        "input_shapes": [list(x.shape) for x in inputs],
        "model_digest": _model_digest(model),
        "input_digest": _digest(x.tobytes() for x in inputs),
        "samples": len(samples),
        "latency_ms": latency,
        "quantiles_ms": np.percentile(samples, range(101)).round(5).tolist(),
        "items_per_second": 1000 * batch / float(samples.mean()),
        "first_call_ms": 1000 * float(np.median([each.first_call for each in rounds])),
        "peak_bytes": max(each.peak_bytes for each in rounds),
        "rounds": {
            "latency": [1000 * float(np.median(each.samples)) for each in rounds],
            "peak memory": [each.peak_bytes for each in rounds],
            "yardstick": [1000 * each.yardstick for each in rounds],
        },
        "changes": [],
    }
