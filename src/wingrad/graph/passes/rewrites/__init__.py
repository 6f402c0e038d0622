"""The table of rewrites, with a file for each family of rows. `patterns.py` says how to write one.

A row must hold for all sizes, so it asks of a shape only what `==` and `known` can tell. It may
round differently, but keeps NaN and the infinities where they were.
"""

from __future__ import annotations

from wingrad.graph.passes.patterns import Table
from wingrad.graph.passes.rewrites import activations, affine, arithmetic, attention, moves, norms
from wingrad.graph.program import Program

_FAMILIES = (moves, arithmetic, activations, norms, affine, attention)
_ALL = Table(row for family in _FAMILIES for row in family.ROWS)
_MOVES = Table(moves.ROWS)


def apply_rewrites(program: Program) -> bool:
    return _ALL.apply(program)


def simplify(program: Program) -> bool:
    """Only the rows that leave the arithmetic as it was written, for an export."""
    return _MOVES.apply(program)
