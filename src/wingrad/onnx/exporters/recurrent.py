"""Recurrent layers, as ONNX's RNN, GRU and LSTM."""

from __future__ import annotations

from typing import Any

from wingrad.core.dtype import float64, int32
from wingrad.onnx.exporters.draft import Draft, Wire, exporter
from wingrad.onnx.importers.recurrent import DIRECTIONS, ONNX_GATES
from wingrad.ops.cells import Cell, EarlyResetGru, Gru, Lstm, ReluRnn, TanhRnn
from wingrad.ops.recurrent import RECURRENT, Cells, Operands

_OPERATORS: dict[type[Cell], str] = {
    TanhRnn: "RNN",
    ReluRnn: "RNN",
    Lstm: "LSTM",
    Gru: "GRU",
    EarlyResetGru: "GRU",
}


def _stacked(g: Draft, operator: str, parts: list[Wire], shape: list[int]) -> Wire:
    """The parts end to end, each with its gates in ONNX's order. Runtimes fold these nodes."""
    order, pieces = ONNX_GATES[operator], []
    for part in parts:
        sizes = g.constant([part.shape[0] // len(order)] * len(order))
        gates = g.add_multi("Split", [part, sizes], [part.dtype] * len(order), axis=0)
        pieces += [gates[index] for index in order]
    return g.add("Reshape", g.add("Concat", *pieces, axis=0), shape)


@exporter(RECURRENT)
def _recurrent(
    g: Draft, x: Wire, *others: Wire, cells: Cells, saves: bool, is_plain: bool
) -> list[Wire] | None:
    """ONNX has no projection, and runtimes have none of the three operators in float64."""
    given, operator = Operands(others, cells), _OPERATORS.get(type(cells[0]))
    if not operator or saves or x.dtype is float64 or not all(cell.is_usual for cell in cells):
        return None
    count, weights, (rows, units) = len(cells), given.weights, given.weights[0].hidden.shape
    biases = [bias for w in weights for bias in (w.input_bias, w.hidden_bias)]
    inputs = [
        x,
        _stacked(g, operator, [w.input for w in weights], [count, rows, -1]),
        _stacked(g, operator, [w.hidden for w in weights], [count, rows, -1]),
        _stacked(g, operator, biases, [count, -1]),
        given.lengths and given.lengths.to(int32),
        *given.state,
    ]
    reverses = tuple(cell.is_reversed for cell in cells)
    direction = next(name for name, each in DIRECTIONS.items() if each == reverses)
    attrs: dict[str, Any] = {"hidden_size": units, "direction": direction}
    if isinstance(cells[0], Gru):
        attrs["linear_before_reset"] = 1
    if isinstance(cells[0], ReluRnn):
        attrs["activations"] = ["Relu"] * count
    y, *last = g.add_multi(operator, inputs, [x.dtype] * (1 + len(given.state)), **attrs)
    return [
        g.add("Reshape", g.add("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, count * units]),
        *last,
    ]
