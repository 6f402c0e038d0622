"""Dropping the nodes that no result needs."""

from __future__ import annotations

from wingrad.graph.program import Program


def prune(program: Program) -> bool:
    needed, kept = set(program.outputs), []
    for node in reversed(program.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    changed, program.nodes = len(kept) < len(program.nodes), kept[::-1]
    return changed
