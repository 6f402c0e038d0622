"""Reductions, generated from their term and their join. See kernels/fold.cuh.

The work is divided by the shapes alone and joined in a fixed order, so the bits repeat.
"""

from __future__ import annotations

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from wingrad.backends.cuda import layouts
from wingrad.backends.cuda.layouts import Layout
from wingrad.backends.cuda.operands import Parameter, bind, in_step, walked_of
from wingrad.backends.cuda.sources import BLOCK, assemble
from wingrad.backends.cuda.walks import Walk, walk_over
from wingrad.core.spec import Shape

if TYPE_CHECKING:
    from wingrad.backends.cuda.operands import Operand

_WARP = 32
_ENOUGH_BLOCKS = 1024  # to keep a large GPU busy
_LEAST_TERMS = 4  # for each thread, before more threads share an output
_LEAST_TERMS_IN_A_PART = 16  # for each thread, before more blocks do
_STATE_BYTES = 16

_TEMPLATE = """
#include "fold.cuh"
#include "functions.cuh"

using T = Wide<{first}>;
using State = {fold.state};
static_assert(sizeof(State) <= {state_bytes});

// Several rows of blocks leave their totals in `parts`, which a second launch of one row joins.
WG_KERNEL fold({kept} kept, {folded} folded, Split split, State* parts, {parameters}) {{
  const auto join = [](State a, State b) -> State {{ return {fold.join}; }};
  const Seat seat(split);
  const bool has_output = seat.output < kept.count, joins_parts = parts && gridDim.y == 1;
  Index starts[{arrays}];
  kept.locate(seat.output, starts);
  State total = {fold.start};
  for (Index place = seat.first; has_output && place < split.length; place += seat.step) {{
    if (joins_parts) {{
      total = join(total, parts[place * kept.count + seat.output]);
      continue;
    }}
    Index offsets[{arrays}];
    folded.locate(place, offsets);
    {term_names}
    total = join(total, {fold.term});
  }}
  total = join_lanes(total, seat, split.depth, join);
  if (!has_output || seat.lane) return;
  if (gridDim.y > 1) {{
    parts[blockIdx.y * kept.count + seat.output] = total;
    return;
  }}
  {finish_names}
  {fold.finish}
}}
"""


class Fold(NamedTuple):
    """Pieces of C++. `T` is the type in which to compute the first operand."""

    state: str  # the type of a total
    start: str  # the total of nothing
    term: str  # the total of one position, which is number `place` among those of its output
    join: str = "a + b"
    finish: str = "y = total;"

    def __call__(self, axes: Shape, /, **operands: Operand) -> None:
        """Outputs have a size of 1 along `axes`. Threads follow the first operand's memory."""
        gpu, parameters, walked, arguments = bind(operands)
        kept, folded, is_along = _walks(walked, axes)
        if not kept.items:
            return
        source = _source(self, parameters, kept.type, folded.type)

        def launch(length: int, is_along: bool, rows: int, parts: int) -> None:
            depth = _depth(kept.items, length, is_along)
            grid, split = (-(-kept.items * depth // BLOCK), rows), (length, depth, is_along)
            gpu.launch_grid(
                source, "fold", grid, kept.words, folded.words, split, parts, *arguments
            )

        rows = _rows(kept.items, folded.items, is_along)
        if rows == 1:
            launch(folded.items, is_along, 1, 0)
        else:
            parts = gpu.allocate(rows * kept.items * _STATE_BYTES)
            launch(folded.items, is_along, rows, parts.ptr)
            launch(rows, False, 1, parts.ptr)


SUM = Fold("Total<T>", "0", "x")


@lru_cache(maxsize=4096)
def _walks(walked: tuple[Layout, ...], axes: Shape) -> tuple[Walk, Walk, bool]:
    """Over the outputs; over the terms of one; and whether those lie closer together."""
    shape, strides = in_step(walked)
    order = layouts.order_of(Layout(shape, strides[0]))
    kept = walk_over(shape, strides, (axis for axis in order if axis not in axes))
    folded = walk_over(shape, strides, (axis for axis in order if axis in axes))
    fastest = [axis for axis in order if shape[axis] > 1][-1:]
    return kept, folded, all(axis in axes for axis in fastest)


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def _depth(outputs: int, length: int, is_along: bool) -> int:
    """How many threads of a block share an output."""
    useful = _power_of_two(length // _LEAST_TERMS)
    if is_along:
        return min(useful, BLOCK)
    needed = _power_of_two(_ENOUGH_BLOCKS * BLOCK // outputs)
    return min(useful, needed, BLOCK // min(_power_of_two(outputs), _WARP))


def _rows(outputs: int, length: int, is_along: bool) -> int:
    """How many blocks share an output."""
    depth = _depth(outputs, length, is_along)
    blocks = -(-outputs * depth // BLOCK)
    return max(min(_ENOUGH_BLOCKS // blocks, length // (depth * _LEAST_TERMS_IN_A_PART)), 1)


@cache
def _source(fold: Fold, parameters: tuple[Parameter, ...], kept: str, folded: str) -> str:
    def names_in(code: str, offset: str) -> str:
        lines = []
        for i, (name, role, kind) in enumerate(walked_of(parameters)):
            element = f"{name}_start[{offset.format(i)}]"
            if re.search(rf"\b{name}\b", code):
                is_output = role == "out"
                lines.append(
                    f"{kind}& {name} = {element};"
                    if is_output
                    else f"const auto {name} = widen({element});"
                )
        return " ".join(lines)

    return assemble(
        _TEMPLATE.format(
            fold=fold,
            first=parameters[0].type,
            state_bytes=_STATE_BYTES,
            kept=kept,
            folded=folded,
            parameters=", ".join(parameter.declaration for parameter in parameters),
            arrays=len(walked_of(parameters)),
            term_names=names_in(fold.term, "starts[{0}] + offsets[{0}]"),
            finish_names=names_in(fold.finish, "starts[{0}]"),
        )
    )
