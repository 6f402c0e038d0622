"""Recurrent layers: one product for the inputs of all steps, and one launch for the sweep."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.correlation import Correlation, Window, packed_for
from wingrad.backends.cpu.formulas import Epilogue
from wingrad.backends.cpu.kernels import are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View
from wingrad.core.dim import known
from wingrad.core.spec import Spec
from wingrad.ops.cells import EarlyResetGru, Gru, Lstm, ProjectedLstm, ReluRnn, TanhRnn, Weights
from wingrad.ops.recurrent import RECURRENT, RECURRENT_GRAD, Cells, Operands
from wingrad.ops.slicing import WHOLE

_CELLS = (TanhRnn, ReluRnn, Lstm, ProjectedLstm, Gru, EarlyResetGru)  # csrc/kernels/recurrent.h
_POINTWISE = Window((1, 1), (1, 1), (0, 0), (1, 1))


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


def _states(launches: Launches, given: Operands[View]) -> tuple[list[View], list[View]]:
    """The results for the state, and the kernel's arguments: each operand beside its result."""
    results = [launches.result(index=1 + index) for index in range(len(given.state))]
    pairs = zip(given.state, results, strict=True)
    views = [view for old, new in pairs for view in (_adjacent(launches, old), new)]
    return results, [view.sliced((WHOLE, None)) for view in views]


def _layer(
    launches: Launches, cells: Cells, given: Operands[View], gates: View, is_backward: bool
) -> tuple[Any, ...]:
    """As `Layer` in csrc/kernels/recurrent.h reads it."""
    descends = [cell.is_reversed != is_backward for cell in cells]
    rows, outputs = given.weights[0].hidden.shape
    sizes = *gates.shape[1:3], rows // cells[0].gates, outputs
    lengths = given.lengths and launches.dense(given.lengths)
    return _CELLS.index(type(cells[0])), len(cells), descends, sizes, lengths


def _project(launches: Launches, x: View, w: Weights[View], gates: View) -> None:
    correlation = Correlation.direct(w.input.shape[1], w.input.shape[0], _POINTWISE)
    packed, findings = packed_for(launches, _InputForm(correlation), w.input)
    epilogue = Epilogue(launches.dense(w.input_bias))
    correlation.run(launches, _as_pixels(x), w.input, packed, findings, _as_pixels(gates), epilogue)


@native(RECURRENT, accepts=lambda x, *others, cells, saves: _serves(others, cells))
def _recurrent(launches: Launches, x: View, *others: View, cells: Cells, saves: bool) -> list[View]:
    given, cell, count = Operands(others, cells), cells[0], len(cells)
    (steps, batch, _), (rows, outputs) = x.shape, given.weights[0].hidden.shape
    y, (last, states) = launches.result(), _states(launches, given)
    if saves:
        gates, history = (launches.result(index=cell.states + index) for index in (1, 2))
    else:  # all steps use one row of the history, for what passes between their stages
        gates = launches.empty((count, steps, batch, rows))
        width = cell.history_width(rows // cell.gates, outputs)
        history = launches.empty((count, 1, batch, width))
        history = history._replace(
            shape=(count, steps, batch, width), strides=(batch * width, 0, width, 1)
        )
    weights: list[View] = []
    for direction, w in enumerate(given.weights):
        _project(launches, _adjacent(launches, x), w, gates.sliced((direction,)))
        weights += launches.dense(w.hidden_bias), _packed(launches, w.hidden, gates=cell.gates)
        weights += [_packed(launches, w.extra)] if w.extra else []
    layer = _layer(launches, cells, given, gates, is_backward=False)
    launches.add("recur", layer, saves, _by_direction(y, count), gates, history, states, weights)
    return [y, *last, gates, history] if saves else [y, *last]


@native(RECURRENT_GRAD, accepts=lambda d_y, gates, history, *others, cells: _serves(others, cells))
def _recurrent_grad(
    launches: Launches, d_y: View, gates: View, history: View, *others: View, cells: Cells
) -> list[View]:
    given, weights = Operands(others, cells), []
    deltas, (first, states) = launches.result(), _states(launches, given)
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
    launches.add("recur_backward", layer, sequences, states, weights)
    return [deltas, *first]
