"""The ops that the graph optimiser makes, each defined by the ops that it stands for."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from wingrad.core.composite import Composite
from wingrad.core.dispatch import apply
from wingrad.core.op import Op
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor
from wingrad.ops import activations
from wingrad.ops.batch_norm import CHANNEL_AFFINE
from wingrad.ops.cast import CLONE
from wingrad.ops.convolution import CONV, CONV_TRANSPOSE
from wingrad.ops.joining import CAT
from wingrad.ops.linalg import MATMUL

__all__: list[str] = []

FUSABLE_ACTIVATIONS = frozenset(
    {
        activations.GELU,
        activations.HARDSWISH,
        activations.HARDTANH,
        activations.LEAKY_RELU,
        activations.RELU,
        activations.SIGMOID,
        activations.SILU,
        activations.TANH,
    }
)


class Activation(NamedTuple):
    op: Op
    attrs: tuple[tuple[str, Any], ...] = ()


# A ReLU's gradient. Its second input, the ReLU's output, comes before any residual.
GATE = Activation(activations.RELU_GRAD)


def _finish(result: Tensor, *others: Tensor, activation: Activation | None) -> Tensor:
    gate = others[: activation == GATE]
    result = sum(others[len(gate) :], result)
    return apply(activation.op, result, *gate, **dict(activation.attrs)) if activation else result


def _affine(*inputs: Tensor, activation: Activation | None) -> Tensor:
    """`activation((x - center) * scale + shift + residual)`, with vectors along the channels."""
    return _finish(apply(CHANNEL_AFFINE, *inputs[:4]), *inputs[4:], activation=activation)


def _expand(
    product: Op,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    *others: Tensor,
    activation: Activation | None,
    packs_once: bool,
    **attrs: Any,
) -> Tensor:
    """`activation(product(x, weight) + bias + residual)`.

    `packs_once` tells a backend that the same weight will come again and again.
    """
    if product is MATMUL:
        result = apply(MATMUL, x, weight) + bias
    else:
        result = apply(product, x, weight, bias, **attrs)
    return _finish(result, *others, activation=activation)


def _infer(
    product: Op, x: Spec, weight: Spec, *_: Spec, activation: object, packs_once: bool, **attrs: Any
) -> Spec | list[Spec]:
    return product.infer(x, weight, **attrs)


FUSED: dict[Op, Op] = {
    op: Composite(f"fused_{op.name}", partial(_expand, op), infer=partial(_infer, op))
    for op in (CONV, CONV_TRANSPOSE, MATMUL)
}
FUSED_CONV, FUSED_CONV_TRANSPOSE, FUSED_MATMUL = FUSED.values()
FUSED_AFFINE = Composite("fused_affine", _affine)
GATED_ADD = Composite("gated_add", lambda a, b, gate: _finish(a, gate, b, activation=GATE))

# Along the channels. A piece that already lies in its place in the result is not copied.
CAT_IN_PLACE = Composite("cat_in_place", lambda *pieces: apply(CAT, *pieces, axis=1))
# The same values, with the channels adjacent in memory.
CHANNELS_LAST = Composite("channels_last", lambda x: apply(CLONE, x))


def has_residual(op: Op, inputs: int, activation: Activation | None) -> bool:
    """If so, it is the last input."""
    return (
        inputs > 4
        if op is FUSED_AFFINE
        else op in FUSED.values() and inputs > 3 + (activation == GATE)
    )
