"""A program as text: a line for each node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wingrad.graph.ir import Node, Operation, Value
from wingrad.graph.program import Program
from wingrad.graph.running.cpu import arena_bytes
from wingrad.graph.running.gpu import uses_gpu
from wingrad.graph.showing.bodies import programs_in
from wingrad.graph.showing.folding import Block, Item, Line, items_of
from wingrad.graph.showing.outline import Entry, Outline, Style, content, has_known_shapes
from wingrad.graph.showing.repeats import ranges
from wingrad.ops.joining import VIEWS
from wingrad.text import printable

_WIDEST_COLUMN = 72  # a longer cell does not push the other lines along
_MOST_NAMES = 6  # in one list of a brief listing
_KEY = (
    "key: ^ is the line above, and layers' weights are left out; a block has the names of its "
    "first repeat, with a|b or a..b where the repeats differ"
)

_Row = tuple[str, str, str]  # a name, a spec and a call; or a heading, and nothing else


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
    """None while a size is unknown, and if branches or loops have memory of their own."""
    if not all(map(has_known_shapes, program.nodes)) or any(map(programs_in, program.nodes)):
        return None
    steps = [n for n in program.nodes if isinstance(n, Operation) and not n.is_stable]
    total = sum(v.spec.nbytes for node in steps if node.op not in VIEWS for v in node.outputs)
    if uses_gpu(program):
        return Memory(total, 0, total)
    results = sum(value.spec.nbytes for value in set(program.outputs) if value.node in steps)
    return Memory(total, arena_bytes(program), results)


def listing(program: Program, memory: Memory | None = None, style: Style | None = None) -> str:
    outline = Outline(program, style)
    writer = _Writer(outline)
    rows = list(writer.rows(items_of(outline.entries, outline), ""))
    cells = [row for row in rows if row[2]]
    name_width, spec_width = (
        max((len(row[column]) for row in cells if len(row[column]) <= _WIDEST_COLUMN), default=0)
        for column in (0, 1)
    )
    lines = [
        f"{name:{name_width}}  {spec:{spec_width}} = {call}" if call else name
        for name, spec, call in rows
    ]
    lines.append(f"results: {writer.listed(program.outputs) or 'none'}")
    if writer.is_brief:
        lines += [_KEY, *outline.size_key()]
    if outline.weights:
        size = size_text(sum(weight.output.spec.nbytes for weight in outline.weights))
        explains = outline.reads_derived and not writer.is_brief
        key = "; w' is computed once from w and other weights" if explains else ""
        lines.append(f"weights: {len(outline.weights)}, of {size} in all{key}")
    if memory is not None:
        lines.append(str(memory))
    return "\n".join(map(printable, lines))


class _Writer:
    """Makes the rows. Those of a folded graph that is longer than a page are brief."""

    def __init__(self, outline: Outline) -> None:
        self._outline, self._names = outline, outline.names
        self.is_brief = outline.is_brief
        self._above: Node | None = None
        self._scope = ""  # of the block that is being written

    def rows(self, items: Sequence[Item], margin: str) -> Iterator[_Row]:
        for item in items:
            if isinstance(item, Block):
                yield f"{margin}x {item.times}: {item.first} to {item.last}", "", ""
                outer, self._scope = self._scope, f"{item.first}/"
                yield from self.rows(item.items, f"{margin}| ")
                self._scope, self._above = outer, item.end
                continue
            outputs = item.first.node.outputs
            specs = [
                ranges(
                    str(self._outline.spec_of(entry.node.outputs[index])) for entry in item.entries
                )
                for index in range(len(outputs))
            ]
            name = self.listed(outputs)
            if self.is_brief and outputs[1:]:
                name = f"{self._names[outputs[0]]}..{len(outputs) - 1}"
                specs = specs if len(set(specs)) > 1 else specs[:1]
            yield margin + name, self._joined(specs), self._call(item)
            yield from self._bodies(item.first, margin)
            self._above = None if item.first.bodies else item.first.node

    def _bodies(self, entry: Entry, margin: str) -> Iterator[_Row]:
        for body in entry.bodies:
            self._above = None
            yield f"{margin}  {body.title}:", "", ""
            yield from self.rows(items_of(body.entries, self._outline), f"{margin}    ")
            yield f"{margin}    results: {self.listed(body.results) or 'none'}", "", ""

    def _call(self, line: Line) -> str:
        entry = line.first
        arguments = self._inputs(line)
        if line.residual:
            arguments.append(f"residual={self._name(line.residual)}{line.residual_share}")
        arguments += [f"{name}={text}" for name, text in line.settings.items()]
        if entry.activation:
            arguments.append(f"activation={entry.activation}")
        if numbers := content(entry.node):
            arguments.append(numbers)
        call = f"{entry.node.kind}({', '.join(arguments)})" if arguments else entry.node.kind
        return f"{call}  [{line.algorithm}]" if line.algorithm else call

    def _inputs(self, line: Line) -> list[str]:
        inputs, outline = line.first.inputs, self._outline
        # A lone operand, such as a table or a position embedding, tells what the op is for.
        is_layer = "kernel" in line.first.settings or sum(map(outline.is_weight, inputs)) > 1
        texts = [
            (outline.style.fold and line.numbers_in(position)) or self._name(value)
            for position, value in enumerate(inputs)
            if not (self.is_brief and is_layer and outline.is_weight(value))
        ]
        grows = any(len(each.inputs) > len(inputs) for each in line.entries)
        return [self._joined(texts)] * bool(texts) + ["..."] * grows

    def _name(self, value: Value) -> str:
        if self.is_brief and value.node is self._above:
            return f"^:{value.index}" if len(value.node.outputs) > 1 else "^"
        name = self._names[value]
        is_in_block = self._scope and name.startswith(self._scope)
        return f"./{name.removeprefix(self._scope)}" if is_in_block else name

    def listed(self, values: Sequence[Value]) -> str:
        return self._joined([self._names[value] for value in values])

    def _joined(self, texts: list[str]) -> str:
        if self.is_brief and len(texts) > _MOST_NAMES:
            texts = [*texts[:2], f"{len(texts) - 3} more", texts[-1]]
        return ", ".join(texts)


def size_text(count: int) -> str:
    for unit, name in ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")):
        if count >= unit:
            return f"{count / unit:.1f} {name}"
    return f"{count} B"
