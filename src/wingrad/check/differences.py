"""The oracle for gradients: finite differences of the reference in float64."""

from __future__ import annotations

import numpy as np

from wingrad.check.case import Case, is_float
from wingrad.check.domain import UndefinedError
from wingrad.check.oracle import Oracle
from wingrad.check.relations import direction, probe
from wingrad.check.rounding import largest
from wingrad.core.op import Array

_STEP = 1e-6
_RELATIVE = 1e-4
_NUDGE = 1e-12
_OF_FORWARD = 10  # a backward pass reads results, and with them their errors


def derivatives(case: Case, oracle: Oracle) -> tuple[list[Array], list[Array]]:
    """What `relations.gradient` must give, and the tolerances."""
    floats = [(i, n) for i, n in enumerate(case.outputs) if is_float(oracle.values[n])]
    weights = {n: probe(oracle.values[n], len(case.feeds) + i) for i, n in floats}
    if not weights or not any(map(is_float, case.feeds.values())):
        raise UndefinedError("there is nothing to differentiate")
    if any(dtype == np.float16 for dtype in oracle.dtypes.values()):
        raise UndefinedError("rounding to float16 swallows the step")

    def weighted(arrays: list[Array]) -> Array:
        return np.concatenate(
            [np.ravel(w * y) for w, y in zip(weights.values(), arrays, strict=True)]
        )

    def outputs(name: str, x: Array) -> Array:
        values = oracle.rerun({name: np.asarray(x)})
        return weighted([values[each] for each in weights])

    centre = weighted([oracle.values[name] for name in weights])
    with np.errstate(all="ignore"):
        inherited = _OF_FORWARD * np.linalg.norm(weighted(oracle.tolerance(list(weights))))
    expected, tolerances = [], []
    for position, (name, x) in enumerate(case.feeds.items()):
        if not is_float(x):
            continue
        step = _STEP * direction(x, position).astype(np.float64)
        with np.errstate(all="ignore"):
            ahead = (outputs(name, x + step) - centre) / _STEP
            behind = (centre - outputs(name, x - step)) / _STEP
            # The two differ by the curvature. At a kink they differ by far more, and any value is
            # taken: frameworks choose different subgradients.
            gap = np.abs(ahead - behind)
            # A derivative of exactly zero may be a difference of ordinary terms.
            size = np.linalg.norm(ahead) or np.linalg.norm(step) / _STEP
            has_kink = not np.all(gap <= 1e-2 * np.abs(ahead) + _RELATIVE * size + inherited)
            tolerance = gap.sum() + _RELATIVE * size + inherited
        expected.append(np.asarray((ahead + behind).sum() / 2))
        tolerances.append(np.asarray(np.inf if has_kink or np.isnan(tolerance) else tolerance))
    return expected, tolerances


def is_singular(oracle: Oracle) -> bool:
    """Whether the chain rule may meet an infinity, even where the whole graph is smooth.

    It does on the edge of a node's domain, as in the root of a ReLU, and where products overflow.
    """
    for step in oracle.steps:
        results = [oracle.values[name] for name in step.outputs]
        for name, y in zip(step.outputs, results, strict=True):
            if is_float(y) and largest(y) > np.sqrt(np.finfo(oracle.dtypes[name]).max):
                return True
        if not step.reads or not is_float(x := oracle.values[step.reads[0]]):
            continue
        for nudge in (_NUDGE, -_NUDGE):
            moved = step({**oracle.values, step.reads[0]: np.asarray(x + nudge)})
            pairs = (pair for pair in zip(results, moved, strict=False) if is_float(pair[0]))
            if any(np.isnan(other).sum() > np.isnan(y).sum() for y, other in pairs):
                return True
    return False
