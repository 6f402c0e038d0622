"""The part of a graph that one kind of run needs, which passes rewrite and the executor runs."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wingrad.core.dim import Sizes, SizesAtEntry, name_of
from wingrad.errors import WingradError
from wingrad.graph.ir import Constant, Node, Operation, Value, ancestors


@dataclass(eq=False, repr=False)
class Program:
    inputs: list[Value]
    nodes: list[Node]  # each after the nodes that feed it
    outputs: list[Value]

    def uses(self) -> Counter[Value]:
        """How often each value is read. Being an output counts."""
        return Counter([*(value for node in self.nodes for value in node.inputs), *self.outputs])

    # The listing and the drawing are built on programs, hence the late imports.

    def __str__(self) -> str:
        from wingrad.graph.showing.listing import listing, memory_of

        return listing(self, memory_of(self))

    def draw(self, path: str | os.PathLike[str]) -> None:
        """Write a picture: .svg, .png or .pdf with Graphviz, or .dot without."""
        from wingrad.graph.showing.drawing import draw
        from wingrad.graph.showing.listing import memory_of

        draw(self, path, memory_of(self))

    def _repr_svg_(self) -> str | None:
        from wingrad.graph.showing.drawing import inline_svg
        from wingrad.graph.showing.listing import memory_of

        return inline_svg(self, memory_of(self))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def extract(
    inputs: Mapping[Value, Value],
    outputs: Sequence[Value],
    sizes: Mapping[Any, int] | None = None,
    aliases: Mapping[Value, Value] | None = None,
    bound: Container[str] | None = None,
) -> Program:
    """A private copy of what computes `outputs`.

    inputs: for each value that a run supplies, the output of a new `Input` to stand in its place.
    sizes: numbers for the named sizes. The shape rules run again with them.
    aliases: values to be read as others, which are older and among the outputs.
    bound: the fresh names that a run supplies. By default, those that are sizes of its inputs.
    """
    copies, aliases = dict(inputs), aliases or {}
    nodes = [value.node for value in inputs.values()]
    if bound is None:
        bound = {name_of(size) or "" for value in inputs for size in value.spec.shape}
    numbers = None if sizes is None else SizesAtEntry(sizes.items())
    for node in ancestors(outputs, inputs, bound):
        if node.output in aliases:
            copies[node.output] = copies[aliases[node.output]]
            continue
        nodes.append(copy_of(node, [copies[value] for value in node.inputs], numbers))
        if node.size_sources:
            sources = node.size_sources.items()
            nodes[-1].size_sources = {name: copies[v] for name, v in sources if name not in bound}
        for value, copy in zip(node.outputs, nodes[-1].outputs, strict=True):
            copies.setdefault(value, copy)
    return Program(list(inputs.values()), nodes, [copies[value] for value in outputs])


def copy_of(node: Node, inputs: list[Value], sizes: Sizes | None = None) -> Node:
    if isinstance(node, Constant):
        return Constant(node.origin, node.array)
    assert isinstance(node, Operation), f"nothing supplies {node.origin}"
    try:
        if sizes is None or not node.size_names:
            return node.reading(inputs)
        return node.reading(inputs, {name: sizes.of(each) for name, each in node.attrs.items()})
    except WingradError as error:
        raise blame(node, error) from None


def blame(node: Node, error: WingradError) -> WingradError:
    return type(error)(f"in node {node.origin}: {error}")
