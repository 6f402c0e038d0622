"""What a caller has chosen of the lab. This file imports nothing heavy, so `--help` is quick."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from math import inf
from typing import Any

from wingrad.check.adapters import adapter_for
from wingrad.errors import ArgumentError


class Level(StrEnum):
    UNIT = "unit"
    INTEGRATION = "integration"
    SYSTEM = "system"
    PERFORMANCE = "performance"


@dataclass(frozen=True)
class Options:
    backend: str = "wingrad"
    levels: tuple[Level, ...] = tuple(Level)
    seconds: float = inf
    cases: int | None = None  # generated ones
    seed: int = 0
    operators: tuple[str, ...] = ()  # of which each generated case holds one
    timeout: float | None = None  # seconds for a small case; None leaves it to the adapter
    memory: int = 4096  # MiB
    stops_at_first: bool = False
    baseline: Mapping[str, Any] | None = None  # an earlier report

    @property
    def time_limit(self) -> float:
        return self.timeout or adapter_for(self.backend).timeout

    def __post_init__(self) -> None:
        for name, value in (("--seconds", self.seconds), ("--timeout", self.timeout)):
            if value is not None and not value > 0:
                raise ArgumentError(f"{name} must be a positive number of seconds, not {value}")
        if self.timeout == inf:
            raise ArgumentError("--timeout must be finite")
        if self.baseline is not None and Level.PERFORMANCE not in self.levels:
            raise ArgumentError("--baseline is for the performance level; add --level performance")
