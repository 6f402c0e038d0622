"""The programs that branches and loops hold, and how they are joined to the program around them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from wingrad.graph.ir import Node, Operation, Value
from wingrad.graph.program import Program
from wingrad.graph.running.compiling import optimized

if TYPE_CHECKING:
    from wingrad.graph.control.subprograms import Subprogram


class Opened(NamedTuple):
    """A copy of a program, with the values around it that its inputs come from."""

    program: Program
    shared: dict[Value, Value]  # the inputs that are those very values
    changing: dict[Value, Value]  # a loop's states, which start as them, and its slices of them


class Held(NamedTuple):
    title: str
    subprogram: Subprogram
    first_argument: int  # among the node's inputs
    first_shared: int  # from this input on, the body sees the same values in each trip

    def opened(self, inputs: Sequence[Value], optimize: bool) -> Opened:
        """inputs: those of the node."""
        program = self.subprogram.copy()
        opened = Opened(optimized(program) if optimize else program, {}, {})
        for value, position in zip(opened.program.inputs, self.subprogram.positions, strict=True):
            at = self.first_argument + position
            (opened.shared if at >= self.first_shared else opened.changing)[value] = inputs[at]
        return opened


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
