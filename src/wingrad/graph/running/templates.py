"""The compiled programs of one function."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from wingrad.core.dim import Sizes
from wingrad.core.op import Array
from wingrad.graph.program import Program
from wingrad.graph.running.compiling import Options

Run = Callable[[Sequence[Array], Sizes], list[Array]]


class Instance:
    def __init__(self, run: Run) -> None:
        self._run = run

    def runner(self) -> Run | None:
        return self._run


class Templates:
    def __init__(self, options: Options) -> None:
        self.options, self.compiled = options, 0

    def instance(self, program: Program) -> tuple[Instance, Run]:
        run = self.options.compile(program)
        self.compiled += 1
        return Instance(run), run
