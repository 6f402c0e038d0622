"""A program as text: a line for each node."""

from __future__ import annotations

from typing import NamedTuple

from wingrad.graph.ir import Operation, Value
from wingrad.graph.program import Program
from wingrad.graph.running.memory import VIEWS, MemoryPlan
from wingrad.graph.showing.outline import Entry, Outline, content, has_known_shapes
from wingrad.text import printable

_WIDEST_COLUMN = 40  # a longer cell does not push the other lines along


class Memory(NamedTuple):
    """The bytes that a run's activations take."""

    total: int
    planned: int  # the size of the arena
    outside: int  # the sum of those that have no place in it

    def __str__(self) -> str:
        return (
            f"activations: {size_text(self.total)} in all; planned memory: "
            f"{size_text(self.planned)}, and {size_text(self.outside)} outside the plan"
        )


def memory_of(program: Program) -> Memory | None:
    """None while a size is unknown."""
    if not all(map(has_known_shapes, program.nodes)):
        return None
    plan = MemoryPlan(program)
    outside = sum(
        value.spec.nbytes
        for node in program.nodes
        if isinstance(node, Operation) and not node.is_stable and node.op not in VIEWS
        for value in node.outputs
        if value not in plan.places
    )
    return Memory(plan.activation_bytes, plan.arena_bytes, outside)


def listing(program: Program, memory: Memory | None = None) -> str:
    outline = Outline(program)
    rows = [_row(entry, outline.names) for entry in outline.entries]
    name_width, spec_width = (
        max((len(row[column]) for row in rows if len(row[column]) <= _WIDEST_COLUMN), default=0)
        for column in (0, 1)
    )
    lines = [f"{name:{name_width}}  {spec:{spec_width}} = {call}" for name, spec, call in rows]
    results = ", ".join(outline.names[value] for value in program.outputs)
    lines.append(f"results: {results or 'none'}")
    if outline.weights:
        size = size_text(sum(weight.output.spec.nbytes for weight in outline.weights))
        key = "; w' is computed once from w and other weights" if outline.reads_derived else ""
        lines.append(f"weights: {len(outline.weights)}, of {size} in all{key}")
    if memory is not None:
        lines.append(str(memory))
    return "\n".join(map(printable, lines))


def _row(entry: Entry, names: dict[Value, str]) -> tuple[str, str, str]:
    node = entry.node
    arguments = [names[value] for value in node.inputs]
    if entry.residual is not None:
        arguments[-1] = f"residual={arguments[-1]}"
    arguments += [f"{name}={text}" for name, text in entry.settings.items()]
    if entry.activation:
        arguments.append(f"activation={entry.activation}")
    if numbers := content(node):
        arguments.append(numbers)
    call = f"{node.kind}({', '.join(arguments)})" if arguments else node.kind
    return (
        ", ".join(names[value] for value in node.outputs),
        ", ".join(str(value.spec) for value in node.outputs),
        f"{call}  [{entry.algorithm}]" if entry.algorithm else call,
    )


def size_text(count: int) -> str:
    for unit, name in ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")):
        if count >= unit:
            return f"{count / unit:.1f} {name}"
    return f"{count} B"
