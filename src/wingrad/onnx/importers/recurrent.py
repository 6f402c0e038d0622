"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from wingrad.core.dim import differ
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.graph.control.recurrence import Transition, recur
from wingrad.onnx.importers import activations as onnx_activations
from wingrad.onnx.registry import importer, unsupported
from wingrad.ops.creation import arange
from wingrad.ops.elementwise import where
from wingrad.ops.joining import stack
from wingrad.ops.recurrent import Activation, Activations, gru_step, lstm_step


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
# The number of gates, and the usual activations.
_KINDS = {
    "RNN": (1, ("tanh",)),
    "GRU": (3, ("sigmoid", "tanh")),
    "LSTM": (4, ("sigmoid", "tanh", "tanh")),
}


# Each of these makes the step of one direction, which takes the input's share of the gates.


def _rnn(weight: Tensor, activation: Activation) -> Transition:
    transposed = weight.T
    return lambda inputs, state: (activation(state[0] @ transposed + inputs),)


def _lstm(weight: Tensor, **options: Any) -> Transition:
    transposed = weight.T
    return lambda inputs, state: lstm_step(
        state[0] @ transposed + inputs, state[1], order="iofc", **options
    )


def _gru(
    weight: Tensor, bias: Tensor, activations: Activations, resets_product: bool
) -> Transition:
    def product(rows: slice) -> Activation:
        transposed, own_bias = weight[rows].T, bias[rows]
        return lambda hidden: hidden @ transposed + own_bias

    gates = None if resets_product else 2 * weight.shape[1]
    from_state = product(slice(gates))
    recall = None if resets_product else product(slice(gates, None))
    return lambda inputs, state: (
        gru_step(
            inputs,
            from_state(state[0]),
            state[0],
            order="zr",
            activations=activations,
            recall=recall,
        ),
    )


def _clipped(function: Activation, clip: float | None) -> Activation:
    return function if clip is None else lambda x: function(x.clamp(-clip, clip))


def _functions(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    left, functions = {"alpha": list(alphas), "beta": list(betas)}, list[Activation]()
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
    gates, defaults = _KINDS[operator]
    if direction not in _BACKWARDS:
        unsupported("direction", direction)
    if x.ndim != 3 or hidden_weight.ndim != 3 or x.shape[1 if layout else 0] == 0:
        raise ShapeError(f"X {x.shape} and R {hidden_weight.shape} need three axes, and X a step")
    given = [initial_hidden, initial_memory][: 1 + (operator == "LSTM")]
    if layout:  # the batch comes first
        x, given = x.transpose(0, 1), [None if s is None else s.transpose(0, 1) for s in given]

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
    present = None
    if lengths is not None:
        present = (arange(x.shape[0], device=x.device).reshape(-1, 1) < lengths).unsqueeze(2)
    runs = []
    for i, backwards in enumerate(_BACKWARDS[direction]):
        input_bias, hidden_bias = bias[i].chunk(2)
        own = functions[i * len(defaults) : (i + 1) * len(defaults)]
        chosen = Activations(*(_clipped(each, clip) for each in own[:2]), *own[2:])
        if operator == "GRU":
            step = _gru(hidden_weight[i], hidden_bias, chosen, bool(linear_before_reset))
        elif operator == "LSTM":
            step = _lstm(
                hidden_weight[i],
                activations=chosen,
                peepholes=() if peepholes is None else peepholes[i].chunk(3),
                is_coupled=bool(input_forget),
            )
        else:
            step = _rnn(hidden_weight[i], chosen.gate)
        shared_bias = input_bias if operator == "GRU" else input_bias + hidden_bias
        inputs = x @ input_weight[i].T + shared_bias
        initial = tuple(x.new_zeros(batch, size) if s is None else s[i] for s in given)
        outputs, last = recur(step, inputs, initial, present, backwards)
        runs.append((outputs if present is None else where(present, outputs, 0), *last))
    sequences, *states = zip(*runs, strict=True)
    y = stack(sequences, 1)
    return y.permute(2, 0, 1, 3) if layout else y, *(stack(s, 1 if layout else 0) for s in states)


for _operator in ("RNN", "GRU", "LSTM"):
    importer(_operator, weights=(1, 2, 3, 7))(partial(_layer, _operator))
