"""From a backend's arrays and the right ones to a verdict, with a message that names the worst."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from wingrad.check.case import is_float
from wingrad.check.relations import mismatches
from wingrad.check.verdict import Status, Verdict
from wingrad.core.op import Array


def compare(
    names: Sequence[str],
    actual: list[Array],
    expected: list[Array],
    dtypes: list[Any],
    ever_wider: Iterable[list[Array]],
) -> Verdict:
    misfit = _misfit(names, actual, expected, dtypes)
    for tolerances in ever_wider:
        wrong = [] if misfit else list(map(mismatches, actual, expected, tolerances))
        if not misfit and not any(each.any() for each in wrong):
            if any(t.size for t in tolerances) and all(np.isinf(t).all() for t in tolerances):
                return Verdict(Status.DISPUTED, message="rounding alone may give any result")
            return Verdict(Status.PASS, error=_error(actual, expected))
    if misfit:
        return Verdict(Status.FAIL, *misfit, expected=expected, tolerances=tolerances)
    found = map(_worst, names, actual, expected, tolerances, wrong)
    kind, message = max(filter(None, found), key=lambda each: each[0] == "wrong value")
    return Verdict(Status.FAIL, kind, message, expected=expected, tolerances=tolerances)


def _misfit(
    names: Sequence[str], actual: list[Array], expected: list[Array], dtypes: list[Any]
) -> tuple[str, str] | None:
    if len(actual) != len(expected):
        return "wrong shape", f"there are {len(actual)} outputs, not {len(expected)}"
    for name, found, right, dtype in zip(names, actual, expected, dtypes, strict=True):
        if found.shape != right.shape:
            return "wrong shape", f"{name} has the shape {found.shape}, not {right.shape}"
        if found.dtype != dtype:
            return "wrong type", f"{name} has the type {found.dtype}, not {dtype}"
    return None


def _worst(
    name: str, actual: Array, expected: Array, tolerance: Array, wrong: Array
) -> tuple[str, str] | None:
    if not wrong.any():
        return None
    with np.errstate(all="ignore"):
        gap = np.abs(actual.astype(np.float64) - expected.astype(np.float64))
    is_ordinary = wrong & np.isfinite(gap)
    place = np.argmax(np.where(is_ordinary, gap + 1, 0) if is_ordinary.any() else wrong)
    index = tuple(map(int, np.unravel_index(place, wrong.shape)))
    right = (
        f"{expected[index]:.8g} ± {tolerance[index]:.1g}" if is_float(expected) else expected[index]
    )
    return (
        "wrong value" if is_ordinary.any() else "special value",
        f"{name}{list(index) or ''} is {actual[index]!s}, not {right}"
        + (f" ({wrong.sum()} of {wrong.size} differ)" if wrong.size > 1 else ""),
    )


def _error(actual: list[Array], expected: list[Array]) -> float | None:
    errors = []
    for found, right in zip(actual, expected, strict=True):
        if found.dtype == np.float32 and (counted := np.isfinite(found) & np.isfinite(right)).any():
            found, right = found[counted], right[counted].astype(np.float64)
            with np.errstate(over="ignore"):
                unit = float(np.spacing(np.float32(max(np.abs(right).max(), np.abs(found).max()))))
            errors.append(float(np.abs(found - right).max()) / unit)
    return max(errors, default=None)
