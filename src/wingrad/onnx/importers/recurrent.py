"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import starmap
from typing import NamedTuple

from wingrad.core.dim import differ
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.onnx.importers.activations import BY_NAME
from wingrad.onnx.registry import importer, unsupported
from wingrad.ops import cells
from wingrad.ops.joining import cat
from wingrad.ops.recurrent import recur

DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
# ONNX's gates, by their places among those of `ops.cells`.
ONNX_GATES = {"RNN": (0,), "GRU": (1, 0, 2), "LSTM": (0, 3, 1, 2)}
_USUAL = {"RNN": ("tanh",), "GRU": ("sigmoid", "tanh"), "LSTM": ("sigmoid", "tanh", "tanh")}


class _Function(NamedTuple):
    """An activation that can be compared, as an op's attributes are."""

    name: str
    arguments: tuple[tuple[str, float], ...] = ()
    clip: float | None = None

    def __call__(self, x: Tensor) -> Tensor:
        x = x if self.clip is None else x.clamp(-self.clip, self.clip)
        return BY_NAME[self.name][0](x, **dict(self.arguments))


def _functions(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[_Function]:
    left, functions = {"alpha": list(alphas), "beta": list(betas)}, []
    for name in names:
        if name.lower() not in BY_NAME:
            unsupported("activations", name)
        keys = [key for key in BY_NAME[name.lower()][1] if left[key]]
        functions.append(_Function(name.lower(), tuple((key, left[key].pop(0)) for key in keys)))
    return functions


def _activations(
    operator: str, functions: Sequence[_Function], count: int, clip: float | None
) -> list[cells.Activations | None]:
    """For each direction, or None if all are the usual ones."""
    usual = [*map(_Function, _USUAL[operator])]
    if len(functions) < len(usual) * count:
        raise ArgumentError(f"it needs {len(usual) * count} activations, not {len(functions)}")
    groups = [functions[at * len(usual) : (at + 1) * len(usual)] for at in range(count)]
    if clip is None and all(own == usual for own in groups):
        return [None] * count
    # The last activation of an LSTM is not clipped.
    clipped = [[*(each._replace(clip=clip) for each in own[:2]), *own[2:]] for own in groups]
    return [*starmap(cells.Activations, clipped)]


def _reordered(weight: Tensor, order: Sequence[int]) -> Tensor:
    """`weight`, whose blocks of rows are for these gates, with the gates in ascending order."""
    blocks = weight.chunk(len(order))
    return cat([blocks[order.index(gate)] for gate in sorted(order)]) if order[1:] else weight


def _require_shape(name: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None and (tensor.ndim != len(shape) or any(map(differ, tensor.shape, shape))):
        raise ShapeError(f"{name} must have the shape {shape}, not {tensor.shape}")


def recurrent_layer(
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
    order = ONNX_GATES[operator]
    if direction not in DIRECTIONS:
        unsupported("direction", direction)
    if x.ndim != 3 or hidden_weight.ndim != 3 or x.shape[1 if layout else 0] == 0:
        raise ShapeError(f"X {x.shape} and R {hidden_weight.shape} need three axes, and X a step")
    given = [initial_hidden, initial_memory][: 1 + (operator == "LSTM")]
    if layout:  # the batch comes first
        x, given = x.transpose(0, 1), [None if s is None else s.transpose(0, 1) for s in given]

    gates, count, batch = len(order), len(DIRECTIONS[direction]), x.shape[1]
    size = hidden_size or hidden_weight.shape[2]
    _require_shape("W", input_weight, count, gates * size, x.shape[2])
    _require_shape("R", hidden_weight, count, gates * size, size)
    _require_shape("B", bias, count, 2 * gates * size)
    _require_shape("sequence_lens", lengths, batch)
    _require_shape("P", peepholes, count, 3 * size)
    for state in given:
        _require_shape("an initial state", state, count, batch, size)

    names = activations or _USUAL[operator] * count
    functions = _functions(names, activation_alpha, activation_beta)
    chosen = _activations(operator, functions, count, clip)
    kind: type[cells.Cell] = cells.TanhRnn
    if operator == "GRU":
        kind = cells.Gru if linear_before_reset else cells.EarlyResetGru
    elif operator == "LSTM":
        kind = cells.Lstm
        if input_forget or peepholes is not None or any(chosen):
            kind = cells.CoupledLstm if input_forget else cells.PeepholeLstm
            peepholes = x.new_zeros(count, 3 * size) if peepholes is None else peepholes
    elif clip is None and all(each.name == "relu" for each in functions[:count]):
        kind, chosen = cells.ReluRnn, [None] * count

    bias, weights = x.new_zeros(count, 2 * gates * size) if bias is None else bias, []
    for i in range(count):
        own = input_weight[i], hidden_weight[i], *bias[i].chunk(2)
        weights += [_reordered(each, order) for each in own]
        if peepholes is not None:
            weights.append(_reordered(peepholes[i], order[:3]).reshape(3, size))
    first = [x.new_zeros(count, batch, size) if part is None else part for part in given]
    directions = tuple(map(kind, DIRECTIONS[direction], chosen))
    y, *last = recur(directions, x, first, weights, None if lengths is None else lengths.long())
    y = y.unflatten(2, (count, size))
    if layout:
        return y.transpose(0, 1), *(part.transpose(0, 1) for part in last)
    return y.transpose(1, 2), *last


for _operator in ("RNN", "GRU", "LSTM"):
    importer(_operator, weights=(1, 2, 3, 7))(partial(recurrent_layer, _operator))
