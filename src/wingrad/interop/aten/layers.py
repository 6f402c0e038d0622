"""The layers that torch.export keeps whole, and that a converted model runs as Wingrad's own.

They are apart from the table, since AOTAutograd spells them out before a compiled graph is cut.
Each takes its arguments as a lowering does. A norm updates its running statistics in place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import wingrad.nn.functional as F
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import aten
from wingrad.nn.layers.recurrent import stacked
from wingrad.ops.cells import Cell, Gru, Lstm, ProjectedLstm, ReluRnn, TanhRnn
from wingrad.ops.linalg import matmul

_REDUCTIONS = ("none", "mean", "sum")


def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    uses_cudnn: bool,
    batches: Tensor | None = None,
) -> Tensor:
    """`batches` is the layer's `num_batches_tracked`, if this call counts."""
    y = F.batch_norm(x, mean, variance, weight, bias, training, momentum, eps)
    if batches is not None:
        batches._assign(batches + 1)
    return y


def _instance_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Any, variance: Any, *settings: Any
) -> Tensor:
    return F.instance_norm(x, mean, variance, weight, bias, *settings[:3])


def _without_cudnn(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    return function(*arguments[:-1])


def _pool(function: Callable[..., Tensor], x: Tensor, *settings: Any) -> Tensor:
    """ATen has an empty list for the stride that is the kernel's size."""
    return function(x, *(None if each == () else each for each in settings))


def _channel_dropout(x: Tensor, probability: float, train: bool) -> Tensor:
    if not train:
        return x
    return x * F.dropout(x.new_ones((*x.shape[:2], *[1] * (x.ndim - 2))), probability)


def _cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, smoothing: float
) -> Tensor:
    how = _REDUCTIONS[reduction]
    return F.cross_entropy(
        x, target, weight, ignore_index=ignored, reduction=how, label_smoothing=smoothing
    )


def _recurrent(
    kind: type[Cell],
    x: Tensor,
    state: Tensor | Sequence[Tensor],
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    directions = (False, True) if bidirectional else (False,)
    count = len(parameters) // (layers * len(directions))  # odd with a projection
    weights: list[list[Tensor]] = [[] for _ in range(layers)]
    for number in range(layers * len(directions)):
        own = [*parameters[number * count : (number + 1) * count]]
        if not has_biases:
            own[2:2] = [x.new_zeros(own[0].shape[0])] * 2
        weights[number // len(directions)] += own
    y, last = stacked(
        tuple(map(ProjectedLstm if count % 2 else kind, directions)),
        x.transpose(0, 1) if batch_first else x,
        [state] if isinstance(state, Tensor) else state,
        weights,
        dropout if train else 0.0,
    )
    return y.transpose(0, 1) if batch_first else y, *last


RECURRENT = {
    aten.gru.input: partial(_recurrent, Gru),
    aten.lstm.input: partial(_recurrent, Lstm),
    aten.rnn_relu.input: partial(_recurrent, ReluRnn),
    aten.rnn_tanh.input: partial(_recurrent, TanhRnn),
}
_WITH_MODES = (
    *RECURRENT,
    aten.batch_norm.default,
    aten.dropout.default,
    aten.feature_dropout.default,
    aten.instance_norm.default,
    aten.scaled_dot_product_attention.default,
)
WITH_MODES = frozenset(map(str, _WITH_MODES))  # the names of those whose settings follow the mode
LAYERS: dict[Any, Callable[..., Any]] = {
    **RECURRENT,
    aten.batch_norm.default: batch_norm,
    aten.conv_transpose1d.default: F.conv_transpose1d,
    aten.conv_transpose2d.input: F.conv_transpose2d,
    aten.conv_transpose3d.input: F.conv_transpose3d,
    aten.cross_entropy_loss.default: _cross_entropy,
    aten.dropout.default: F.dropout,
    aten.feature_dropout.default: _channel_dropout,
    aten.group_norm.default: partial(_without_cudnn, F.group_norm),
    aten.instance_norm.default: _instance_norm,
    aten.layer_norm.default: partial(_without_cudnn, F.layer_norm),
    aten.linear.default: F.linear,
    aten.matmul.default: matmul,
    aten.pad.default: F.pad,
    aten.rms_norm.default: F.rms_norm,
    aten.scaled_dot_product_attention.default: F.scaled_dot_product_attention,
}
for _rank in 1, 2, 3:
    _conv, _convolve = (getattr(owner, f"conv{_rank}d") for owner in (aten, F))
    LAYERS[_conv.default] = LAYERS[_conv.padding] = _convolve
    for _name in f"adaptive_avg_pool{_rank}d", f"avg_pool{_rank}d", f"max_pool{_rank}d":
        LAYERS[getattr(aten, _name).default] = partial(_pool, getattr(F, _name))
