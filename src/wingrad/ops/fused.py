"""The ops that the graph optimiser makes, each defined by the ops that it stands for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from wingrad.core.composite import Composite
from wingrad.core.dispatch import apply, apply_multi
from wingrad.core.op import Op
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor
from wingrad.ops import activations
from wingrad.ops.batch_norm import CHANNEL_AFFINE, CHANNEL_SUMS
from wingrad.ops.convolution import CONV, CONV_TRANSPOSE, Geometry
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


Attrs = tuple[tuple[str, Any], ...]


class Instruction(NamedTuple):
    op: Op
    attrs: Attrs
    operands: tuple[int, ...]


class Formula(NamedTuple):
    """A run of elementwise ops. Its values are numbered: the inputs, then each step's result."""

    inputs: int
    steps: tuple[Instruction, ...]
    results: tuple[int, ...]

    @classmethod
    def of(cls, op: Op, inputs: int = 1, /, **attrs: Any) -> Formula:
        return cls(inputs, (Instruction(op, (*attrs.items(),), (*range(inputs),)),), (inputs,))

    def reading(self, inputs: int, places: Sequence[int]) -> Formula:
        """The same steps on so many inputs, among which its present ones have these places."""
        numbers = [*places, *range(inputs, inputs + len(self.steps))]
        steps = [s._replace(operands=(*map(numbers.__getitem__, s.operands),)) for s in self.steps]
        return Formula(inputs, (*steps,), (*map(numbers.__getitem__, self.results),))

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        values = list(inputs)
        for op, attrs, operands in self.steps:
            values.append(apply(op, *[values[at] for at in operands], **dict(attrs)))
        return [values[at] for at in self.results]

    def __str__(self) -> str:
        return "+".join(_described(op, attrs) for op, attrs, _ in self.steps)


class Reduction(NamedTuple):
    op: Op
    attrs: Attrs

    def __str__(self) -> str:
        return self.op.name


def _described(op: Op, attrs: Attrs) -> str:
    values = [f"{v:g}" if isinstance(v, float) else getattr(v, "name", v) for _, v in attrs]
    text = ", ".join(str(value) for value in values if value != "none")
    return f"{op.name}({text})" if text else op.name


# A ReLU's gradient. Its second input is the ReLU's output.
GATE = Formula.of(activations.RELU_GRAD, 2)


def _elementwise(
    *inputs: Tensor, formula: Formula, reduction: Reduction | None
) -> Tensor | list[Tensor]:
    """All the results of the formula have one shape. With a reduction, there is one."""
    results = formula(*inputs)
    return apply(reduction.op, *results, **dict(reduction.attrs)) if reduction else results


def finish(result: Tensor, *others: Tensor, activation: Formula | None) -> Tensor:
    """`others` are any further inputs of the activation, and then any residual."""
    count = activation.inputs - 1 if activation else 0
    result = sum(others[count:], result)
    return activation(result, *others[:count])[0] if activation else result


def _affine(*inputs: Tensor, activation: Formula | None) -> Tensor:
    """`activation((x - center) * scale + shift + residual)`, with vectors along the channels."""
    return finish(apply(CHANNEL_AFFINE, *inputs[:4]), *inputs[4:], activation=activation)


def _channel_sums(
    x: Tensor, center: Tensor, scale: Tensor, shift: Tensor, *operands: Tensor, formula: Formula
) -> list[Tensor]:
    """The gradient of a batch norm's result, and the two sums that the norm's own rule takes of it.

    The gradient is a formula of that result, which is worked out again, and of the operands.
    """
    grad = _affine(x, center, scale, shift, *operands, activation=formula)
    return [grad, *apply_multi(CHANNEL_SUMS, grad, x, center)]


def _expand(
    product: Op,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    *others: Tensor,
    activation: Formula | None,
    packs_once: bool,
    **attrs: Any,
) -> Tensor:
    """`activation(product(x, weight) + bias + residual)`.

    `packs_once` tells a backend that the same weight will come again and again.
    """
    if product is MATMUL:
        result = apply(MATMUL, x, weight, **attrs) + bias
    else:
        result = apply(product, x, weight, bias, **attrs)
    return finish(result, *others, activation=activation)


def _infer(
    product: Op, x: Spec, weight: Spec, *_: Spec, activation: object, packs_once: bool, **attrs: Any
) -> Spec | list[Spec]:
    return product.infer(x, weight, **attrs)


FUSED: dict[Op, Op] = {
    op: Composite(f"fused_{op.name}", partial(_expand, op), infer=partial(_infer, op))
    for op in (CONV, CONV_TRANSPOSE, MATMUL)
}
FUSED_CONV, FUSED_CONV_TRANSPOSE, FUSED_MATMUL = FUSED.values()
FUSED_AFFINE = Composite("fused_affine", _affine, infer=lambda x, *_, activation: x)
FUSED_CHANNEL_SUMS = Composite(
    "fused_channel_sums", _channel_sums, infer=lambda x, center, *_, formula: [x, center, center]
)
FUSED_ELEMENTWISE = Composite("fused_elementwise", _elementwise)


def _pointwise(x: Tensor, weight: Tensor, bias: Tensor, algorithm: str) -> Tensor:
    rank = x.ndim - 2
    geometry = Geometry((1,) * rank, ((0, 0),) * rank, (1,) * rank, 1, algorithm)
    return apply(CONV, x, weight, bias, geometry=geometry)


def _depthwise(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    *expansion: Tensor,
    geometry: Geometry,
    activation: Formula | None,
    expansion_activation: Formula | None,
    with_sums: bool,
) -> list[Tensor]:
    """The middle of an inverted residual block. Each activation has one input.

    expansion: the weight and the bias of a 1x1 convolution that comes first, if there is one.
    with_sums: whether the result's sums over its pixels follow it, for squeeze-and-excite.
    """
    if expansion:
        x = _pointwise(x, expansion[0], expansion[1], geometry.algorithm)
        x = finish(x, activation=expansion_activation)
    y = finish(apply(CONV, x, weight, bias, geometry=geometry), activation=activation)
    return [y, y.sum(tuple(range(2, y.ndim)))] if with_sums else [y]


def _gated_conv(
    x: Tensor, weight: Tensor, bias: Tensor, gate: Tensor, *others: Tensor, **attrs: Any
) -> Tensor:
    """A fused 1x1 convolution of `x * gate`. The gate has one pixel."""
    return _expand(CONV, x * gate, weight, bias, *others, packs_once=True, **attrs)


def _normed_conv(
    x: Tensor, weight: Tensor, bias: Tensor, *others: Tensor, clamp: Formula | None, **attrs: Any
) -> Tensor:
    """Likewise of `clamp((x - center) * scale + shift)`. `others` begin with those vectors."""
    x = _affine(x, *others[:3], activation=clamp)
    return _expand(CONV, x, weight, bias, *others[3:], packs_once=True, **attrs)


FUSED_DEPTHWISE = Composite("fused_depthwise", _depthwise)
FUSED_GATED_CONV = Composite("fused_gated_conv", _gated_conv)
FUSED_NORMED_CONV = Composite("fused_normed_conv", _normed_conv)

# The inputs that come before an activation's operands and a residual.
OWN_INPUTS = dict.fromkeys(FUSED.values(), 3) | {
    FUSED_AFFINE: 4,
    FUSED_GATED_CONV: 4,
    FUSED_NORMED_CONV: 6,
}


def has_residual(op: Op, inputs: int, activation: Formula | None) -> bool:
    """If so, it is the last input."""
    return inputs > OWN_INPUTS.get(op, inputs) + (activation.inputs - 1 if activation else 0)
