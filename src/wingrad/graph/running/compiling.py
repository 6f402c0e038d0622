"""From a program as it was recorded to something that runs."""

from __future__ import annotations

from typing import NamedTuple

from wingrad.core.mode import recording
from wingrad.graph.passes import optimize
from wingrad.graph.program import Program
from wingrad.graph.running.executor import Executable
from wingrad.graph.running.nans import NanFinder


class Options(NamedTuple):
    """How a Session or a traced function runs its programs."""

    optimize: bool = True
    check_nan: bool = False

    def compile(self, program: Program) -> Executable | NanFinder:
        if self.check_nan:
            return NanFinder(program)
        with recording(None):
            return Executable(optimize(program) if self.optimize else program)
