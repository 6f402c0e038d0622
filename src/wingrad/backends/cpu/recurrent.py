"""Recurrent layers: one product for the inputs of all steps, and one launch for the sweep."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import eq
from typing import Any

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.correlation import Correlation
from wingrad.backends.cpu.forms import packed_for
from wingrad.backends.cpu.formulas import Epilogue
from wingrad.backends.cpu.kernels import are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View
from wingrad.core.dim import known
from wingrad.core.spec import Spec
from wingrad.ops.cells import (
    Cell,
    EarlyResetGru,
    Gru,
    Lstm,
    ProjectedLstm,
    ReluRnn,
    TanhRnn,
    Weights,
)
from wingrad.ops.recurrent import RECURRENT, RECURRENT_GRAD, RECURRENT_STEP, Cells, Operands
from wingrad.ops.slicing import WHOLE

_CELLS = (TanhRnn, ReluRnn, Lstm, ProjectedLstm, Gru, EarlyResetGru)  # csrc/kernels/recurrent.h


def _serves(others: tuple[Spec, ...], cells: Cells) -> bool:
    w = Operands(others, cells).weights[0]
    is_fixed = known(*w.input.shape, *w.hidden.shape)
    return is_fixed and are_floats(w.hidden) and all(cell.is_usual for cell in cells)


def _as_filters(matrix: View) -> View:
    return matrix.sliced((WHOLE, WHOLE, None, None))


def _as_pixels(sequence: View) -> View:
    """(steps, batch, features) as an image with a channel for each feature."""
    return sequence.permuted(2, 0, 1).sliced((None,))


@dataclass(frozen=True)
class _InputForm:
    """With its weight packed, the product with the input is a 1x1 convolution."""

    correlation: Correlation

    @property
    def packed_size(self) -> int:
        return self.correlation.packed_size

    def pack(self, launches: Launches, weight: View, packed: View, findings: View) -> None:
        self.correlation.pack(launches, _as_filters(weight), packed, findings)


@dataclass(frozen=True)
class _Panels:
    """Some rows of a weight, or their transpose, in the micro-kernel's panels for each gate."""

    first: int
    rows: int
    columns: int
    gates: int = 1
    is_transposed: bool = False

    @property
    def packed_size(self) -> int:
        outputs, depth = (self.rows, self.columns)[:: -1 if self.is_transposed else 1]
        vectors = -(-outputs // (self.gates * _native.lanes()))
        return self.gates * vectors * _native.lanes() * depth

    def pack(self, launches: Launches, weight: View, packed: View, findings: View) -> None:
        if not weight.is_adjacent_along(0):
            weight = launches.rows(weight, *weight.shape)
        matrix = weight.narrowed(0, self.first, self.rows)
        filters = _as_filters(matrix.permuted(1, 0) if self.is_transposed else matrix)
        launches.add("pack_directly", filters, self.gates, packed, findings, 0)


def _packed(launches: Launches, weight: View, rows: range | None = None, **options: Any) -> View:
    rows = rows or range(weight.shape[0])
    form = _Panels(rows.start, len(rows), weight.shape[1], **options)
    return packed_for(launches, form, weight)[0]


def _adjacent(launches: Launches, view: View) -> View:
    return view if view.is_adjacent_along(-1) else launches.dense(view)


def _by_direction(y: View, directions: int) -> View:
    """(steps, batch, directions * outputs) as (directions, steps, batch, outputs)."""
    outputs = y.shape[2] // directions
    return View(y.buffer, (directions, *y.shape[:2], outputs), (outputs, *y.strides), y.offset)


def _states(launches: Launches, given: Sequence[View], results: Sequence[View]) -> list[View]:
    """Each part of a state beside its result, as sequences of one step."""
    pairs = [(_adjacent(launches, old), new) for old, new in zip(given, results, strict=True)]
    return [view.sliced((WHOLE, None)) for pair in pairs for view in pair]


def _results(launches: Launches) -> list[View]:
    return [launches.result(index=index) for index in range(len(launches.site.specs))]


def _layer(
    launches: Launches, cells: Cells, given: Operands[View], gates: View, is_backward: bool
) -> tuple[Any, ...]:
    """As `Layer` in csrc/kernels/recurrent.h reads it."""
    descends = [cell.is_reversed != is_backward for cell in cells]
    rows, outputs = given.weights[0].hidden.shape
    sizes = *gates.shape[1:3], rows // cells[0].gates, outputs
    lengths = given.lengths and launches.dense(given.lengths)
    return _CELLS.index(type(cells[0])), len(cells), descends, sizes, lengths


def _project(launches: Launches, x: View, w: Weights[View], gates: View, is_plain: bool) -> None:
    outputs, inputs = w.input.shape
    correlation = Correlation.pointwise(inputs, outputs, "direct" if is_plain else "auto")
    packed, findings = packed_for(launches, _InputForm(correlation), w.input)
    epilogue = Epilogue(launches.dense(w.input_bias))
    correlation.run(launches, _as_pixels(x), w.input, packed, findings, _as_pixels(gates), epilogue)


def _sweep(
    launches: Launches,
    cells: Cells,
    x: View,
    given: Operands[View],
    results: Sequence[View],
    is_plain: bool,
) -> None:
    """Writes the results of `RECURRENT`."""
    x, cell, count = _adjacent(launches, x), cells[0], len(cells)
    (steps, batch, features), (rows, outputs) = x.shape, given.weights[0].hidden.shape
    y, last, saved = results[0], results[1 : 1 + cell.states], results[1 + cell.states :]
    if saved:
        gates, history = saved
    else:  # all steps use one row of the history, for what passes between their stages
        width = cell.history_width(rows // cell.gates, outputs)
        gates, row = (
            launches.empty((count, steps, batch, rows)),
            launches.empty((count, batch, width)),
        )
        history = View(row.buffer, (count, steps, batch, width), (batch * width, 0, width, 1))
    # A lone step takes the product with its input itself, so that the threads meet only once.
    projects = launches.choose(eq, steps, 1)
    weights: list[View] = []
    for direction, w in enumerate(given.weights):
        if projects:
            weights += launches.dense(w.input_bias), _packed(launches, w.input, gates=cell.gates)
        else:
            _project(launches, x, w, gates.sliced((direction,)), is_plain)
        weights += launches.dense(w.hidden_bias), _packed(launches, w.hidden, gates=cell.gates)
        weights += [_packed(launches, w.extra)] if w.extra else []
    inputs = (features, x.broadcast_to((count, *x.shape))) if projects else 0
    layer = _layer(launches, cells, given, gates, is_backward=False)
    sequences, states = (
        (_by_direction(y, count), gates, history),
        _states(launches, given.state, last),
    )
    launches.add("recur", layer, bool(saved), inputs, sequences, states, weights)


@native(RECURRENT, accepts=lambda x, *others, cells, **_: _serves(others, cells))
def _recurrent(
    launches: Launches, x: View, *others: View, cells: Cells, saves: bool, is_plain: bool
) -> list[View]:
    _sweep(launches, cells, x, Operands(others, cells), results := _results(launches), is_plain)
    return results


@native(RECURRENT_STEP, accepts=lambda x, *others, cell: _serves(others, (cell,)))
def _recurrent_step(launches: Launches, x: View, *others: View, cell: Cell) -> list[View]:
    given, results = Operands(others, (cell,)), _results(launches)
    given.state = [part.sliced((None,)) for part in given.state]
    outputs = [each.sliced((None,)) for each in (launches.empty(results[0].shape), *results)]
    _sweep(launches, (cell,), x.sliced((None,)), given, outputs, is_plain=True)
    return results


@native(RECURRENT_GRAD, accepts=lambda d_y, gates, history, *others, cells: _serves(others, cells))
def _recurrent_grad(
    launches: Launches, d_y: View, gates: View, history: View, *others: View, cells: Cells
) -> list[View]:
    given, weights = Operands(others, cells), []
    deltas, *first = _results(launches)
    for w in given.weights:
        rows, outputs = w.hidden.shape
        # The rows of an early-reset GRU's candidate make a product of their own.
        cut = 2 * outputs if isinstance(cells[0], EarlyResetGru) else rows
        parts = [part for part in (range(cut), range(cut, rows)) if part]
        weights += [_packed(launches, w.hidden, part, is_transposed=True) for part in parts]
        weights += [_packed(launches, w.extra, is_transposed=True)] if w.extra else []
    d_y, gates, history = (_adjacent(launches, each) for each in (d_y, gates, history))
    layer = _layer(launches, cells, given, gates, is_backward=True)
    sequences = _by_direction(d_y, len(cells)), gates, history, deltas
    launches.add("recur_backward", layer, sequences, _states(launches, given.state, first), weights)
    return [deltas, *first]
