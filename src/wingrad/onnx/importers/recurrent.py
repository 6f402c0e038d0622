"""Recurrent layers, unrolled over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from wingrad.core.dim import differ, known
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError, UntraceableError
from wingrad.onnx.importers import activations as onnx_activations
from wingrad.onnx.registry import importer, unsupported
from wingrad.ops.elementwise import where
from wingrad.ops.joining import stack

_Function = Callable[[Tensor], Tensor]
_State = tuple[Tensor, ...]  # the hidden state, and for an LSTM the cell


def _thresholded_relu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)


def _affine(x: Tensor, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


def _scaled_tanh(x: Tensor, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return (x * beta).tanh() * alpha


# Each function, and which of the attributes activation_alpha and activation_beta it draws on.
_FUNCTIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "relu": (Tensor.relu, ()),
    "tanh": (Tensor.tanh, ()),
    "sigmoid": (Tensor.sigmoid, ()),
    "softplus": (onnx_activations.softplus, ()),
    "softsign": (lambda x: x / (1 + x.abs()), ()),
    "elu": (onnx_activations.elu, ("alpha",)),
    "leakyrelu": (onnx_activations.leaky_relu, ("alpha",)),
    "thresholdedrelu": (_thresholded_relu, ("alpha",)),
    "hardsigmoid": (onnx_activations.hard_sigmoid, ("alpha", "beta")),
    "affine": (_affine, ("alpha", "beta")),
    "scaledtanh": (_scaled_tanh, ("alpha", "beta")),
}
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


class _Cell(NamedTuple):
    """What one direction of a layer needs at every step."""

    weight: Tensor  # (hidden, gates * hidden)
    bias: Tensor  # (gates * hidden,)
    peepholes: Tensor | None
    functions: Sequence[_Function]
    clip: float | None

    def activate(self, which: int, x: Tensor) -> Tensor:
        return self.functions[which](x if self.clip is None else x.clamp(-self.clip, self.clip))


# A step takes the input's share of the gates, (batch, gates * hidden), and gives the next state.


def _rnn_step(cell: _Cell, inputs: Tensor, hidden: Tensor) -> _State:
    return (cell.activate(0, inputs + (hidden @ cell.weight + cell.bias)),)


def _gru_step(cell: _Cell, inputs: Tensor, hidden: Tensor, *, resets_product: int) -> _State:
    gates = 2 * hidden.shape[1]
    opening = inputs[:, :gates] + (hidden @ cell.weight[:, :gates] + cell.bias[:gates])
    update, reset = cell.activate(0, opening).chunk(2, 1)
    weight, bias = cell.weight[:, gates:], cell.bias[gates:]
    memory = reset * (hidden @ weight + bias) if resets_product else reset * hidden @ weight + bias
    return ((1 - update) * cell.activate(1, inputs[:, gates:] + memory) + update * hidden,)


def _lstm_step(
    cell: _Cell, inputs: Tensor, hidden: Tensor, memory: Tensor, *, coupled: int
) -> _State:
    write, read, keep, content = (inputs + (hidden @ cell.weight + cell.bias)).chunk(4, 1)

    def gate(x: Tensor, peephole: int, memory: Tensor) -> Tensor:
        if cell.peepholes is not None:
            x = x + cell.peepholes.chunk(3)[peephole] * memory
        return cell.activate(0, x)

    write = gate(write, 0, memory)
    keep = 1 - write if coupled else gate(keep, 2, memory)
    memory = keep * memory + write * cell.activate(1, content)
    return gate(read, 1, memory) * cell.functions[2](memory), memory


def _unroll(
    step: Callable[..., _State],
    inputs: Tensor,
    state: _State,
    lengths: Tensor | None,
    backwards: bool,
) -> _State:
    """The hidden state at each time, then the last state. Past its length a sequence is zero."""
    order, outputs = -1 if backwards else 1, []
    for time, now in list(enumerate(inputs.unbind(0)))[::order]:
        following = step(now, *state)
        if lengths is None:
            state = following
            outputs.append(state[0])
        else:
            is_running = lengths.reshape(-1, 1) > time
            state = tuple(where(is_running, a, b) for a, b in zip(following, state, strict=True))
            outputs.append(where(is_running, state[0], 0))
    return stack(outputs[::order]), *state


def _functions(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[_Function]:
    left, functions = {"alpha": list(alphas), "beta": list(betas)}, list[_Function]()
    for name in names:
        if name.lower() not in _FUNCTIONS:
            unsupported("activations", name)
        function, keys = _FUNCTIONS[name.lower()]
        functions.append(partial(function, **{key: left[key].pop(0) for key in keys if left[key]}))
    return functions


def _require_shape(name: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None and (tensor.ndim != len(shape) or any(map(differ, tensor.shape, shape))):
        raise ShapeError(f"{name} must have the shape {shape}, not {tensor.shape}")


def _layer(
    operator: str,
    x: Tensor,
    input_weight: Tensor,
    hidden_weight: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_hidden: Tensor | None = None,
    initial_memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    kinds: dict[str, tuple[Any, int, tuple[str, ...]]] = {
        "RNN": (_rnn_step, 1, ("tanh",)),
        "GRU": (partial(_gru_step, resets_product=linear_before_reset), 3, ("sigmoid", "tanh")),
        "LSTM": (partial(_lstm_step, coupled=input_forget), 4, ("sigmoid", "tanh", "tanh")),
    }
    step, gates, defaults = kinds[operator]
    if direction not in _BACKWARDS:
        unsupported("direction", direction)
    if x.ndim != 3 or hidden_weight.ndim != 3 or x.shape[1 if layout else 0] == 0:
        raise ShapeError(f"X {x.shape} and R {hidden_weight.shape} need three axes, and X a step")
    given = [initial_hidden, initial_memory][: 1 + (operator == "LSTM")]
    if layout:  # the batch comes first
        x, given = x.transpose(0, 1), [None if s is None else s.transpose(0, 1) for s in given]
    if not known(x.shape[0]):
        raise UntraceableError("a recurrent layer is unrolled, so its length must be fixed")

    count, batch = len(_BACKWARDS[direction]), x.shape[1]
    size = hidden_size or hidden_weight.shape[2]
    _require_shape("W", input_weight, count, gates * size, x.shape[2])
    _require_shape("R", hidden_weight, count, gates * size, size)
    _require_shape("B", bias, count, 2 * gates * size)
    _require_shape("sequence_lens", lengths, batch)
    _require_shape("P", peepholes, count, 3 * size)
    for state in given:
        _require_shape("an initial state", state, count, batch, size)
    functions = _functions(activations or defaults * count, activation_alpha, activation_beta)
    if len(functions) < len(defaults) * count:
        raise ArgumentError(f"it needs {len(defaults) * count} activations, not {activations}")

    bias = x.new_zeros(count, 2 * gates * size) if bias is None else bias
    runs = []
    for i, backwards in enumerate(_BACKWARDS[direction]):
        input_bias, hidden_bias = bias[i].chunk(2)
        own_peepholes = None if peepholes is None else peepholes[i]
        own_functions = functions[i * len(defaults) :]
        cell = _Cell(hidden_weight[i].T, hidden_bias, own_peepholes, own_functions, clip)
        initial = tuple(x.new_zeros(batch, size) if s is None else s[i] for s in given)
        inputs = x @ input_weight[i].T + input_bias
        runs.append(_unroll(partial(step, cell), inputs, initial, lengths, backwards))
    sequences, *states = zip(*runs, strict=True)
    y = stack(sequences, 1)
    return y.permute(2, 0, 1, 3) if layout else y, *(stack(s, 1 if layout else 0) for s in states)


for _operator in ("RNN", "GRU", "LSTM"):
    importer(_operator, weights=(1, 2, 3, 7))(partial(_layer, _operator))
