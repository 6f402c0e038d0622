"""The programs that branches and loops hold, and how they are joined to the program around them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from wingrad.graph.ir import Node, Operation, Value
from wingrad.graph.program import Program
from wingrad.graph.running.compiling import optimized


class Held(NamedTuple):
    title: str
    subprogram: Any
    first_argument: int  # among the node's inputs
    first_shared: int  # from this input on, the body sees the same values in each trip

    def opened(self, inputs: Sequence[Value], optimize: bool) -> tuple[Program, dict[Value, Value]]:
        """A copy of the program, and the node's input that each of its shared inputs stands for."""
        program = self.subprogram.copy()
        program = optimized(program) if optimize else program
        places = (self.first_argument + at for at in self.subprogram.positions)
        pairs = zip(program.inputs, places, strict=True)
        return program, {value: inputs[at] for value, at in pairs if at >= self.first_shared}


def programs_in(node: Node) -> list[Held]:
    if not isinstance(node, Operation):
        return []
    if node.kind == "cond":
        branches = zip(("then", "else"), node.attrs["branches"], strict=True)
        return [Held(title, branch, 1, 1) for title, branch in branches]
    if node.kind == "loop":
        title = "each trip, from the end" if node.attrs["reverse"] else "each trip"
        return [
            Held(title, node.attrs["body"], 2, 2 + node.attrs["states"] + node.attrs["scanned"])
        ]
    return []
