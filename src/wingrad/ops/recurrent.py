"""A layer of an RNN, an LSTM or a GRU, in one or both directions, as one op for any length.

Its gradient is a second op, which sweeps back through the steps and leaves their deltas. The
gradients of the input and of the weights are then a few large products.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from wingrad.core.composite import Composite
from wingrad.core.dim import differ, known
from wingrad.core.dispatch import dispatch
from wingrad.core.dtype import int64
from wingrad.core.mode import mode
from wingrad.core.op import Call, Gradients
from wingrad.core.precision import conv_algorithm, current_conv_algorithm
from wingrad.core.spec import Shape, Spec, require_float
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, ShapeError
from wingrad.ops.cells import Cell, Parts, State, Weights
from wingrad.ops.creation import arange, graph_of
from wingrad.ops.joining import cat, stack

__all__: list[str] = []

_T = TypeVar("_T")

Cells = tuple[Cell, ...]  # one for each direction, all of one class
# From the state and a slice of each sequence, the next state and the rows to stack.
Transition = Callable[[State, Sequence[Tensor]], tuple[State, Sequence[Tensor]]]

# Where a graph spells the op out. Unrolled steps run sooner than a loop's trips, but each adds to
# the time that compiling takes.
MOST_UNROLLED = 128


class Operands(Generic[_T]):
    """The inputs that both ops end with.

    state: h and perhaps c, or their gradients, each (directions, batch, width).
    lengths: (batch,), or None where each sequence has all the steps.
    """

    def __init__(self, inputs: Sequence[_T], cells: Cells) -> None:
        states, each = cells[0].states, cells[0].weights
        end = states + each * len(cells)
        self.state = inputs[:states]
        self.weights = [Weights(*inputs[at : at + each]) for at in range(states, end, each)]
        self.lengths = inputs[end] if inputs[end:] else None


class _Sweep(NamedTuple):
    state: State
    stacks: Sequence[Tensor]


def _require_shape(name: str, spec: Spec, shape: Shape) -> None:
    if spec.ndim != len(shape) or any(map(differ, spec.shape, shape)):
        raise ShapeError(f"{name} must have the shape {shape}, not {spec.shape}")


def _infer(x: Spec, *others: Spec, cells: Cells, saves: bool, is_plain: bool) -> list[Spec]:
    cell, count, given = cells[0], len(cells), Operands(others, cells)
    require_float(x, *(others if given.lengths is None else others[:-1]))
    if x.ndim != 3 or x.shape[0] == 0:
        raise ShapeError("the input must be (steps, batch, features), with at least one step")
    if given.weights[0].hidden.ndim != 2:
        raise ShapeError("the state's weight must be a matrix")
    (steps, batch, features), (rows, outputs) = x.shape, given.weights[0].hidden.shape
    units = rows // cell.gates
    for w in given.weights:
        _require_shape("the input's weight", w.input, (cell.gates * units, features))
        _require_shape("the state's weight", w.hidden, (rows, outputs if w.extra else units))
        _require_shape("the input's bias", w.input_bias, (rows,))
        _require_shape("the state's bias", w.hidden_bias, (rows,))
        if w.extra:
            _require_shape("the extra weight", w.extra, cell.extra_shape(units, outputs))
    states = [(count, batch, outputs), (count, batch, units)][: cell.states]
    for name, part, shape in zip("hc", given.state, states, strict=False):
        _require_shape(f"the state {name}", part, shape)
    if given.lengths is not None:
        _require_shape("the lengths", given.lengths, (batch,))
        if given.lengths.dtype is not int64:
            raise DTypeError("the lengths must be int64")
    saved = [(count, steps, batch, n) for n in (rows, cell.history_width(units, outputs))]
    shapes = [(steps, batch, count * outputs), *states, *(saved if saves else ())]
    return [*map(x.with_shape, shapes)]


def _sweep(
    step: Transition,
    state: State,
    sequences: Sequence[Tensor],
    lengths: Tensor | None,
    reverse: bool,
) -> _Sweep:
    """Beyond the end of a sequence, its state passes unchanged and its rows are zeros."""
    if lengths is None:
        return _scan(step, state, sequences, reverse)

    def masked(state: State, slices: Sequence[Tensor]) -> tuple[State, Sequence[Tensor]]:
        stepped, rows = step(state, slices[1:])
        return [new.where(slices[0], old) for new, old in zip(stepped, state, strict=True)], rows

    with graph_of(lengths):
        times = arange(sequences[0].shape[0], device=lengths.device)
    present = (times.unsqueeze(1) < lengths).unsqueeze(2)
    state, stacks = _scan(masked, state, [present, *sequences], reverse)
    return _Sweep(state, [each.where(present, 0.0) for each in stacks])


def _scan(step: Transition, state: State, sequences: Sequence[Tensor], reverse: bool) -> _Sweep:
    with graph_of(sequences[-1]):
        steps = sequences[-1].shape[0]
        if mode.recorder is not None and not (known(steps) and steps <= MOST_UNROLLED):
            results = mode.recorder.scan(step, state, sequences, reverse)
            return _Sweep(results[: len(state)], results[len(state) :])
    order, rows = -1 if reverse else 1, []
    # `unbind` has one gradient for all steps, where each `sequence[t]` would have a full-size one.
    for slices in [*zip(*(each.unbind() for each in sequences), strict=True)][::order]:
        state, row = step(state, slices)
        rows.append(row)
    return _Sweep(state, [*map(stack, zip(*rows[::order], strict=True))])


def _joined(parts: Parts) -> Tensor:
    return cat(parts, -1) if parts[1:] else parts[0]


def _step(
    cell: Cell, w: Weights[Tensor], saves: bool, state: State, slices: Sequence[Tensor]
) -> tuple[State, Sequence[Tensor]]:
    state, gates, history = cell.step(slices[0], state, w)
    return state, [state[0], _joined(gates), _joined(history)] if saves else state[:1]


def _products(is_plain: bool) -> AbstractContextManager[None]:
    return conv_algorithm("direct") if is_plain else nullcontext()


def _expand(x: Tensor, *others: Tensor, cells: Cells, saves: bool, is_plain: bool) -> list[Tensor]:
    given, results = Operands(others, cells), []
    for direction, (cell, w) in enumerate(zip(cells, given.weights, strict=True)):
        with _products(is_plain):
            state, (y, *saved) = _sweep(
                partial(_step, cell, w, saves),
                [part[direction] for part in given.state],
                [x @ w.input.T + w.input_bias],
                given.lengths,
                cell.is_reversed,
            )
        results.append([y, *state, *saved])
    outputs, *rest = zip(*results, strict=True)
    return [_joined(outputs), *map(stack, rest)]


def _gradient(call: Call, *grads: Tensor | None, **attrs: Any) -> Gradients:
    # Only a second derivative reaches what was saved.
    if not attrs["saves"] or any(grad is not None for grad in grads[-2:]):
        return RECURRENT.differentiate_expansion(call, *grads, **attrs)
    with _products(attrs["is_plain"]):
        return _sweep_back(call, grads[:-2], attrs["cells"])


def _sweep_back(call: Call, grads: Gradients, cells: Cells) -> Gradients:
    results = len(grads)
    pairs = zip(grads, call.outputs, strict=False)
    d_y, *d_last = (
        call.inputs[0].new_zeros(y.shape) if grad is None else grad for grad, y in pairs
    )
    (x, *others), (gates, history) = call.inputs, call.outputs[results:]
    inputs = (d_y, gates, history, *d_last, *call.inputs[results:])
    deltas, *d_first = dispatch(RECURRENT_GRAD, inputs, {"cells": cells})

    given, needs = Operands(others, cells), Operands(call.needs[1:], cells)
    rows, d_x, d_weights = x.flatten(0, 1), None, list[Tensor | None]()
    for at, (cell, w, wanted) in enumerate(zip(cells, given.weights, needs.weights, strict=True)):
        own = deltas[at].flatten(0, 1)
        d_gates = own[:, : w.input.shape[0]]
        if call.needs[0]:
            d_x = d_gates @ w.input if d_x is None else d_gates @ w.input + d_x
        d_hidden: Sequence[Tensor | None] = [None] * (cell.weights - 2)
        if wanted.hidden or wanted.hidden_bias or wanted.extra:
            d_hidden = cell.hidden_gradients(own, history[at].flatten(0, 1), w)
        d_weights += d_gates.T @ rows if wanted.input else None, d_hidden[0]
        d_weights += d_gates.sum(0) if wanted.input_bias else None, *d_hidden[1:]
    found = [None if d_x is None else d_x.reshape(x.shape), *d_first, *d_weights, None]
    return [grad if needed else None for grad, needed in zip(found, call.needs, strict=False)]


# Takes x (steps, batch, features) and the `Operands`. Gives each step's h, as (steps, batch,
# directions * outputs), and the last state. If it `saves`, then also the gates and the history,
# each (directions, steps, batch, width). `is_plain` is as for `MATMUL`.
RECURRENT = Composite(
    "recurrent",
    _expand,
    infer=_infer,
    gradient=_gradient,
    keeps=True,
    keeps_outputs=True,
    packs=slice(2, None),
)


def _infer_back(d_y: Spec, gates: Spec, history: Spec, *others: Spec, cells: Cells) -> list[Spec]:
    given = Operands(others, cells)
    (rows, outputs), cell = given.weights[0].hidden.shape, cells[0]
    width = cell.deltas_width(rows // cell.gates, outputs)
    return [gates.with_shape((*gates.shape[:3], width)), *given.state]


def _step_back(
    cell: Cell, w: Weights[Tensor], grads: State, slices: Sequence[Tensor]
) -> tuple[State, Sequence[Tensor]]:
    d_y, gates, history = slices
    grads, deltas = cell.step_back([grads[0] + d_y, *grads[1:]], gates, history, w)
    return grads, [_joined(deltas)]


def _expand_back(
    d_y: Tensor, gates: Tensor, history: Tensor, *others: Tensor, cells: Cells
) -> list[Tensor]:
    given, results = Operands(others, cells), []
    for direction, own in enumerate(d_y.chunk(len(cells), 2)):
        grads, deltas = _sweep(
            partial(_step_back, cells[direction], given.weights[direction]),
            [part[direction] for part in given.state],
            [own, gates[direction], history[direction]],
            given.lengths,
            not cells[direction].is_reversed,
        )
        results.append([*deltas, *grads])
    return [*map(stack, zip(*results, strict=True))]


# Takes the gradient of the output, what was saved, and the `Operands` with the gradient of the last
# state. Gives the deltas (directions, steps, batch, width), and the gradient of the first state.
RECURRENT_GRAD = Composite("recurrent_grad", _expand_back, infer=_infer_back)


def _expand_step(x: Tensor, *others: Tensor, cell: Cell) -> list[Tensor]:
    state = [part.unsqueeze(0) for part in others[: cell.states]]
    _, *state = recur((cell,), x.unsqueeze(0), state, others[cell.states :])
    return [part.squeeze(0) for part in state]


# One step without a gradient, from x (batch, features), a state (batch, width) and the weights.
# A small cell takes less time than the views around `RECURRENT` would.
RECURRENT_STEP = Composite("recurrent_step", _expand_step, packs=slice(2, None))


def _is_taped(inputs: Sequence[Tensor]) -> bool:
    return mode.grad_enabled and any(each.requires_grad for each in inputs)


def take_step(cell: Cell, x: Tensor, state: State, weights: Sequence[Tensor]) -> list[Tensor]:
    """The next state."""
    inputs = x, *state, *weights
    if _is_taped(inputs):
        return _expand_step(*inputs, cell=cell)
    return dispatch(RECURRENT_STEP, inputs, {"cell": cell})


def recur(
    cells: Cells, x: Tensor, state: State, weights: Sequence[Tensor], lengths: Tensor | None = None
) -> list[Tensor]:
    """The output and the last state. `weights` are the `Weights` of each direction in turn."""
    inputs = (x, *state, *weights) if lengths is None else (x, *state, *weights, lengths)
    saves = _is_taped(inputs) and all(cell.is_usual for cell in cells)
    attrs = {"cells": cells, "saves": saves, "is_plain": current_conv_algorithm() == "direct"}
    return dispatch(RECURRENT, inputs, attrs)[: 1 + len(state)]
