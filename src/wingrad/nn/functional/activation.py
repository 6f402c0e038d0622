"""Activations that take `inplace`, and the composed ones. The others are in `wingrad.ops`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from wingrad.core.dim import differ
from wingrad.core.dtype import DType
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.nn.functional.support import with_gradient_of
from wingrad.ops import activations
from wingrad.ops.creation import graph_of
from wingrad.ops.inplace import deliver
from wingrad.ops.pointwise import as_float
from wingrad.ops.promotion import require_tensor
from wingrad.ops.random import rand
from wingrad.ops.sizes import existing_axis


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(x, 0)`."""
    return deliver(input, activations.relu(input), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`x` clamped to the range from 0 to 6."""
    return deliver(input, activations.relu6(input), inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return deliver(input, activations.leaky_relu(input, negative_slope), inplace)


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with a random slope for each element in training, and otherwise their mean."""
    if lower > upper:
        raise ArgumentError(f"rrelu: lower={lower} cannot exceed upper={upper}")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    slopes = (_uniform(require_tensor(input, "rrelu")) * (upper - lower) + lower).to(input.dtype)
    return deliver(input, input.where(input > 0, input * slopes), inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return deliver(input, activations.elu(input, alpha), inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere: it has no kink."""
    return deliver(input, activations.celu(input, alpha), inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """An `elu` that is scaled to keep a mean of 0 and a variance of 1 from layer to layer."""
    return deliver(input, activations.selu(input), inplace)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`, also called swish."""
    return deliver(input, activations.silu(input), inplace)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return deliver(input, activations.mish(input), inplace)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """`x` clamped to a range. At either bound the gradient is 0."""
    return deliver(input, activations.hardtanh(input, min_val, max_val), inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`x / 6 + 1 / 2`, clamped to the range from 0 to 1."""
    return deliver(input, activations.hardsigmoid(input), inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return deliver(input, activations.hardswish(input), inplace)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`x` where it exceeds `threshold`, and `value` elsewhere."""
    if not require_tensor(input, "threshold").is_floating_point():
        threshold = int(threshold)
    return deliver(input, input.masked_fill(input <= threshold, value), inplace)


hardshrink = activations.hardshrink


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`x` moved towards 0 by `lambd`, but not past it."""
    if lambd < 0:
        raise ArgumentError(f"softshrink: lambd must not be negative, and is {lambd}")
    is_small = require_tensor(input, "softshrink").abs() <= lambd
    return (input - input.detach().sign() * lambd).masked_fill(is_small, 0)


def tanhshrink(input: Tensor) -> Tensor:
    """`x - tanh(x)`."""
    return input - activations.tanh(input)


def softsign(input: Tensor) -> Tensor:
    """`x / (1 + |x|)`, which nears its bounds more slowly than `tanh`."""
    return input / (as_float(require_tensor(input, "softsign")).abs() + 1)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    axis = existing_axis("glu", dim, require_tensor(input, "glu").ndim)
    if differ(input.shape[axis] % 2, 0):
        raise ShapeError(f"glu of {input._spec}: dimension {dim} must have an even size")
    half = input.shape[axis] // 2
    return input.narrow(axis, 0, half) * input.narrow(axis, half, half).sigmoid()


def softmin(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """`softmax(-x)`: the smallest element along `dim` gets the largest share."""
    return activations.softmax(-require_tensor(input, "softmin"), dim, dtype)


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A differentiable draw from `softmax(logits)`, which nears one-hot as `tau` falls.

    With `hard` it is one-hot, and keeps the soft draw's gradient. As in PyTorch, `eps` is unused.
    """
    uniform = _uniform(require_tensor(logits, "gumbel_softmax")).clamp(min=2.0**-126)
    soft = ((logits - (-uniform.log()).log()) / tau).softmax(dim).to(logits.dtype)
    if not hard:
        return soft
    chosen = soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, keepdim=True), 1.0)
    return with_gradient_of(chosen, soft)


def _uniform(like: Tensor) -> Tensor:
    with graph_of(like):
        return rand(like.shape, device=like.device)


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def in_place(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return function(input, *args, **kwargs, inplace=True)

    in_place.__name__ = in_place.__qualname__ = f"{function.__name__}_"
    in_place.__doc__ = f"`{function.__name__}`, written into `input`."
    return in_place


celu_ = _in_place(celu)
elu_ = _in_place(elu)
hardtanh_ = _in_place(hardtanh)
leaky_relu_ = _in_place(leaky_relu)
relu_ = _in_place(relu)
rrelu_ = _in_place(rrelu)
selu_ = _in_place(selu)
threshold_ = _in_place(threshold)
