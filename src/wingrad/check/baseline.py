"""Whether a model has become slower or larger than in an earlier report, beyond the noise."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from math import exp, inf, log, sqrt
from pathlib import Path
from statistics import fmean, variance
from typing import Any

from wingrad.errors import FileError

_MEASURES = ("latency", "peak memory")
# Student's t for a one-sided 99.5%, from 1 degree of freedom on. Those of the shorter series are
# taken, which is on the safe side whatever the two variances.
_STUDENT = (63.66, 9.93, 5.84, 4.60)
_LEAST_NOISE = 1.05  # rounds that follow each other agree better than two runs do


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
        is_valid = report["format"] == 1 and numbers and all(0 < n < inf for n in numbers)
    except OSError as error:
        raise FileError(f"cannot read the baseline {path}: {error.strerror}; {remedy}") from None
    except (ValueError, KeyError, TypeError):
        is_valid = False
    if not is_valid:
        raise FileError(f"the baseline {path} is no report of format 1 with timings; {remedy}")
    return dict(report)


def compare(
    summary: Mapping[str, Any], baseline: Mapping[str, Any], notes: list[str]
) -> list[dict[str, Any]]:
    """For each measure: its ratio to the baseline's, and the largest that noise explains."""
    key = summary["name"], summary["input_shapes"]
    alike = [
        each for each in baseline["performance"] if (each["name"], each["input_shapes"]) == key
    ]
    if not alike:
        notes.append(f"the baseline has no timing of {key[0]} on inputs of the shapes {key[1]}")
        return []
    new, old = summary["rounds"], alike[-1]["rounds"]
    if min(map(len, (*new.values(), *old.values()))) < 2:
        notes.append(f"{key[0]} was not compared: noise cannot be measured from one round")
        return []
    changes = []
    for measure in _MEASURES:
        ratio, noise = _ratio(new[measure], old[measure])
        if measure == "latency":  # what the machine itself has lost is not the runtime's doing
            noise *= max(_ratio(new["yardstick"], old["yardstick"])[0], 1)
        changes.append(
            {"measure": measure, "ratio": ratio, "noise": noise, "is_regression": ratio > noise}
        )
    return changes


def _ratio(new: Sequence[float], old: Sequence[float]) -> tuple[float, float]:
    """Of the geometric means, and the bound of Welch's test on it."""
    after, before = (list(map(log, series)) for series in (new, old))
    error = sqrt(variance(after) / len(after) + variance(before) / len(before))
    student = _STUDENT[min(len(after), len(before), len(_STUDENT) + 1) - 2]
    return exp(fmean(after) - fmean(before)), max(exp(min(student * error, 100)), _LEAST_NOISE)
