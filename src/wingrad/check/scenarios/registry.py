"""The list of scenarios, and their assertions, which `python -O` does not remove."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from wingrad.check.options import Level
from wingrad.core.tensor import Tensor

Scenario = Callable[[Any], None]

SCENARIOS: list[tuple[Level, str, Scenario]] = []


def scenario(level: Level) -> Callable[[Scenario], Scenario]:
    def register(function: Scenario) -> Scenario:
        SCENARIOS.append((level, function.__name__.replace("_", " "), function))
        return function

    return register


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def expect_values(what: str, actual: Any, expected: Any, tolerance: float = 0) -> None:
    found, right = (
        x.detach().cpu().numpy() if isinstance(x, Tensor) else np.asarray(x)
        for x in (actual, expected)
    )
    is_right = found.shape == right.shape and np.allclose(found, right, tolerance, tolerance)
    expect(is_right, f"{what}: {found!s:.200}, not {right!s:.200}")
