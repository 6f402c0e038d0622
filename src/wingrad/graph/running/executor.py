"""Running a program all of whose named sizes have numbers when it starts."""

from __future__ import annotations

from collections.abc import Sequence

from wingrad.core.dim import Sizes
from wingrad.core.mode import mode, recording
from wingrad.core.op import Array
from wingrad.graph.program import Program
from wingrad.graph.running.cpu import CpuExecutable
from wingrad.graph.running.gpu import GpuExecutable, uses_gpu


class Executable:
    """A program that is ready to run, at any sizes and in any number of threads at once."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._run = GpuExecutable(program) if uses_gpu(program) else CpuExecutable(program)

    def __call__(self, arrays: Sequence[Array], sizes: Sizes | None = None) -> list[Array]:
        """The outputs, given the inputs. Nothing will write to them again."""
        if mode.recorder is None:
            return self._run(arrays, sizes)
        with recording(None):
            return self._run(arrays, sizes)
