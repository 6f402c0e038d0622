"""Whether a model has become slower or larger than in an earlier report, beyond the noise."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from math import exp, inf, log, sqrt
from pathlib import Path, PurePath
from statistics import fmean, variance
from typing import Any

from wingrad.check.adapters import adapter_for
from wingrad.errors import FileError

_MEASURES = ("latency", "peak memory")
# Student's t for a one-sided 99.5%, from 1 degree of freedom on. Those of the shorter series are
# taken, which is on the safe side whatever the two variances.
_STUDENT = (63.66, 9.93, 5.84, 4.60)
_LEAST_NOISE = 1.05  # rounds that follow each other agree better than two runs do
_MARGIN = 1.25  # a pass says that the ratio to the baseline is less than this

_Json = Mapping[str, Any]


class IncomparableError(Exception):
    """The baseline measured something else. The message names what, and the remedy."""


def read_baseline(path: str) -> dict[str, Any]:
    remedy = "make one with `wingrad check --level performance --json > FILE`"
    try:
        report = json.loads(Path(path).read_bytes())
        rounds = [
            each["rounds"]
            for each in report["performance"]
            if each["name"] and "input_shapes" in each
        ]
        numbers = [n for each in rounds for key in (*_MEASURES, "yardstick") for n in each[key]]
        is_valid = (
            report["format"] == 1
            and numbers
            and all(0 < n < inf for n in numbers)
            and len(rounds) == len(report["performance"])
            and isinstance(report["backend"], str)
            and isinstance(report["model"], str | None)
            and isinstance(report["environment"], dict)
        )
    except OSError as error:
        raise FileError(f"cannot read the baseline {path}: {error.strerror}; {remedy}") from None
    except (ValueError, KeyError, TypeError):
        is_valid = False
    if not is_valid:
        raise FileError(f"the baseline {path} is no report of format 1 with timings; {remedy}")
    return dict(report)


def compare(timing: _Json, report: _Json, baseline: _Json) -> list[dict[str, Any]]:
    """For each measure of one of `report`'s timings, its ratio to the baseline's.

    `noise` is the largest ratio that noise explains, and `at_most` the largest that it may hide.
    """
    new, old = timing["rounds"], _counterpart(timing, report, baseline)["rounds"]
    if min(map(len, (*new.values(), *old.values()))) < 2:
        raise IncomparableError("one round shows no noise; raise --seconds, for the baseline too")
    machine, machine_bound = _ratio(new["yardstick"], old["yardstick"])
    changes = []
    for measure in _MEASURES:
        ratio, bound = _ratio(new[measure], old[measure])
        noise, at_most = max(bound, _LEAST_NOISE), ratio * bound
        if measure == "latency":  # what the machine has lost or gained is not the runtime's doing
            noise *= max(machine, 1)
            at_most /= min(machine * machine_bound, 1)
        changes.append(
            {
                "measure": measure,
                "ratio": ratio,
                "noise": noise,
                "at_most": at_most,
                "is_regression": ratio > noise,
            }
        )
    return changes


def doubts(name: str, changes: Sequence[_Json]) -> Iterator[str]:
    """The regressions that the noise can neither show nor rule out."""
    for change in changes:
        if not change["is_regression"] and change["at_most"] >= _MARGIN:
            yield (
                f"the {change['measure']} of {name} is {change['ratio']:.2f} times the baseline's, "
                f"which noise may explain, but it may be up to {change['at_most']:.3g} times; "
                "measure both again on one quiet machine"
            )


def _counterpart(timing: _Json, report: _Json, baseline: _Json) -> _Json:
    """The baseline's timing of the same work under the same conditions."""
    alike = [each for each in baseline["performance"] if each["name"] == timing["name"]]
    old: _Json = alike[-1] if alike else {}
    difference = next(_differences(timing, report, old, baseline), None) if old else None
    if difference or not old:
        raise IncomparableError(
            f"the baseline {difference or 'has no timing of it'}; make one with these arguments"
        )
    return old


def _differences(new: _Json, report: _Json, old: _Json, baseline: _Json) -> Iterator[str]:
    """A report of Wingrad 0.1 has no digests and no threads, and names its model by the file."""

    def differs(key: str, ours: _Json, theirs: _Json) -> bool:
        return key in theirs and theirs[key] != ours[key]

    file, old_file = (PurePath(each["model"] or "").name for each in (report, baseline))
    if differs("model_digest", new, old) or ("model_digest" not in old and file != old_file):
        yield f"is of another model{f' ({old_file})' * (file != old_file)}"
    if differs("input_shapes", new, old):
        yield f"has inputs of the shapes {old['input_shapes']}, not {new['input_shapes']}"
    if differs("input_digest", new, old):
        yield "has other input values"
    if adapter_for(baseline["backend"]) != adapter_for(report["backend"]):
        yield f"is of the backend {baseline['backend']}"
    here, there = report["environment"], baseline["environment"]
    if differs("threads", here, there):
        yield f"had a thread count of {there['threads']}, not {here['threads']}"
    if differs("thread_settings", here, there):
        yield f"had the thread settings {there['thread_settings']}, not {here['thread_settings']}"


def _ratio(new: Sequence[float], old: Sequence[float]) -> tuple[float, float]:
    """Of the geometric means, and the bound of Welch's test on it."""
    after, before = (list(map(log, series)) for series in (new, old))
    error = sqrt(variance(after) / len(after) + variance(before) / len(before))
    student = _STUDENT[min(len(after), len(before), len(_STUDENT) + 1) - 2]
    return exp(fmean(after) - fmean(before)), exp(min(student * error, 100))
