"""From a program as it was recorded to something that runs."""

from __future__ import annotations

from typing import NamedTuple

from wingrad.core.collector import without_collections
from wingrad.core.mode import recording
from wingrad.graph.ir import Operation, renumber
from wingrad.graph.passes import optimize
from wingrad.graph.program import Program
from wingrad.graph.running.executor import Executable
from wingrad.graph.running.nans import Interpreter
from wingrad.graph.running.segments import Segments

Compiled = Executable | Segments | Interpreter


class Options(NamedTuple):
    """How a Session or a traced function runs its programs."""

    optimize: bool = True
    check_nan: bool = False

    @without_collections()
    def compile(self, program: Program) -> Compiled:
        """What gives the program's outputs, when it is called with `(arrays, sizes)`."""
        for node in program.nodes:
            if isinstance(node, Operation) and "options" in node.attrs:  # it holds programs too
                node.attrs = node.attrs | {"options": self}
        if self.check_nan:
            return Interpreter(program, check_nan=True)
        with recording(None):
            program = optimized(program) if self.optimize else program
            has_cuts = any(node.defines for node in program.nodes)
            return Segments(program) if has_cuts else Executable(program)


def optimized(program: Program) -> Program:
    """`optimize`, which keeps the nodes that define sizes although nothing reads their results."""
    count = len(program.outputs)
    program.outputs += [node.output for node in program.nodes if node.defines]
    program = optimize(program)
    del program.outputs[count:]
    renumber(program.nodes)
    return program
