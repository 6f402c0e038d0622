"""The lines of a listing or the boxes of a picture, with one block standing for all its repeats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from wingrad.graph.ir import Input, Node, Operation, Value
from wingrad.graph.showing.outline import USUAL, Entry, Outline, content
from wingrad.graph.showing.repeats import (
    PAGE,
    Repeat,
    alternatives,
    common_scope,
    find_repeats,
    shared_depths,
    without_numbers,
)


class Line(NamedTuple):
    """A node, or those at one place in each repeat of a block. The first speaks for them."""

    entries: list[Entry]
    residual: Value | None  # as the first would read it, if any of them adds one

    @property
    def first(self) -> Entry:
        return self.entries[0]

    @property
    def settings(self) -> dict[str, str]:
        names = dict.fromkeys(name for entry in self.entries for name in entry.settings)
        return {
            name: alternatives(e.settings.get(name, str(USUAL.get(name))) for e in self.entries)
            for name in names
        }

    @property
    def algorithm(self) -> str:
        return " | ".join(dict.fromkeys(filter(None, (each.algorithm for each in self.entries))))

    def numbers_in(self, position: int) -> str | None:
        """Those of an input that is a small constant."""
        inputs = (entry.inputs[position : position + 1] for entry in self.entries)
        texts = [content(value.node) for each in inputs for value in each]
        return alternatives(filter(None, texts)) if all(texts) else None

    @property
    def residual_share(self) -> str:
        """Such as " in 9 of 15", unless all add one."""
        count = sum(entry.residual is not None for entry in self.entries)
        return f" in {count} of {len(self.entries)}" if count < len(self.entries) else ""


class Block(NamedTuple):
    items: list[Line | Block]
    times: int
    first: str  # the name of its first repeat
    last: str
    end: Node  # the last of its last repeat


Item = Line | Block


def items_of(entries: Sequence[Entry], outline: Outline) -> list[Item]:
    if not outline.style.fold or len(entries) <= PAGE:
        return [Line([entry], entry.residual) for entry in entries]
    return _folded([Line([entry], entry.residual) for entry in _shared_first(entries)])


def lines_in(items: Sequence[Item]) -> Iterator[Line]:
    for item in items:
        yield from lines_in(item.items) if isinstance(item, Block) else [item]


def _shared_first(entries: Sequence[Entry]) -> list[Entry]:
    """Move what all the layers read, such as a mask, out of the first of them."""
    readers = defaultdict(list)
    for at, entry in enumerate(entries):
        for source in {value.node for value in entry.reads}:
            readers[source].append(at)
    shared = {node for node, ats in readers.items() if ats[-1] - ats[0] > len(entries) / 3}
    for entry in reversed(entries):
        if (node := entry.node) in shared or isinstance(node, Input):
            needed = (*entry.reads, *node.inputs, *node.size_sources.values())
            shared |= {node, *(value.node for value in needed)}
    return sorted(entries, key=lambda entry: entry.node not in shared)


def _folded(lines: Sequence[Line]) -> list[Item]:
    entries = [line.first for line in lines]
    places = {entry.node: at for at, entry in enumerate(entries)}
    depths = shared_depths([entry.name for entry in entries])
    cuts = list(map(sum, zip(_crossings(entries, places), depths, strict=True)))
    items: list[Item] = []
    done = 0
    for repeat in find_repeats(list(map(_kind, entries)), cuts, partial(_wiring, entries, places)):
        items += [*lines[done : repeat.start], _block(lines, repeat)]
        done = repeat.stop
    return [*items, *lines[done:]]


def _kind(entry: Entry) -> Hashable:
    """What a node does, apart from its widths, strides and other numbers."""
    if entry.bodies:
        return entry.node
    if not isinstance(entry.node, Operation):
        return entry.node.kind, without_numbers(entry.name)
    activation = without_numbers(entry.activation or "")
    if kernel := entry.settings.get("kernel"):
        is_pointwise = set(kernel.split("x")) == {"1"}
        return entry.node.kind, activation, is_pointwise, "groups" in entry.settings
    settings = map(without_numbers, entry.settings.values())
    return entry.node.kind, activation, len(entry.node.outputs), *settings


def _crossings(entries: Sequence[Entry], places: dict[Node, int]) -> list[int]:
    """For each entry, how many results of earlier ops are still to be read. Few mark a seam."""
    last_reads = {v.node: at for at, entry in enumerate(entries) for v in entry.reads}
    changes = [0] * (len(entries) + 1)
    for node, last in last_reads.items():
        if node in places and isinstance(node, Operation):
            changes[places[node] + 1] += 1
            changes[last + 1] -= 1
    return list(accumulate(changes[:-1]))


def _wiring(entries: Sequence[Entry], places: dict[Node, int], start: int, stop: int) -> Hashable:
    """What each entry of a block reads from within it."""
    return tuple(
        tuple(
            (places[value.node] - start, value.index)
            for value in entry.reads
            if places.get(value.node, -1) >= start
        )
        for entry in entries[start:stop]
    )


def _block(lines: Sequence[Line], repeat: Repeat) -> Block:
    repeats = [lines[start : start + repeat.length] for start in repeat.starts]
    columns = list(zip(*repeats, strict=True))
    # What the first repeat reads where a later one reads this value.
    in_first = {
        value: counterpart
        for first, *later in reversed(columns)
        for line in later
        for value, counterpart in zip(line.first.inputs, first.first.inputs, strict=False)
    }
    merged = []
    for column in columns:
        residual = next((line.residual for line in column if line.residual), None)
        if residual and not column[0].residual:
            residual = in_first.get(residual, residual)
        merged.append(Line([entry for line in column for entry in line.entries], residual))
    return Block(
        _folded(merged), repeat.times, *_names(repeats[0], repeats[-1]), repeats[-1][-1].first.node
    )


def _names(first: Sequence[Line], last: Sequence[Line]) -> tuple[str, str]:
    """The scopes of two repeats, or else the names at the block's two ends."""
    begin, end = (common_scope([line.first.name for line in each]) for each in (first, last))
    if begin != end and without_numbers(begin) == without_numbers(end) and len(first) > 1:
        return begin, end
    return first[0].first.name, last[-1].first.name
