"""The losses whose gradient the chain rule would not keep finite."""

from __future__ import annotations

import numpy as np

from wingrad.core.dtype import float32, promote_types
from wingrad.core.op import Array, Call, Gradients, Op
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.ops.pointwise import FLOATING, pointwise, widened

# PyTorch's bounds, which keep a certain and wrong prediction finite.
_LEAST_LOG = -100.0
_LEAST_VARIANCE = float(np.float32(1e-12))


@widened
def _binary_cross_entropy(p: Array, target: Array) -> Array:
    for role, values, remedy in (
        ("input", p, "for logits, use binary_cross_entropy_with_logits"),
        ("target", target, "scale the labels to 0 and 1"),
    ):
        if (outside := (values < 0) | (values > 1)).any():
            raise ArgumentError(
                f"binary_cross_entropy takes probabilities from 0 to 1, but the {role} holds "
                f"{values[outside][0]!s}; {remedy}"
            )
    yes, no = np.maximum(np.log(p), _LEAST_LOG), np.maximum(np.log1p(-p), _LEAST_LOG)
    losses: Array = (target - 1) * no - target * yes
    return losses


def _binary_cross_entropy_gradient(call: Call, grad: Tensor) -> Gradients:
    p, target = call.inputs
    p = p.to(promote_types(p.dtype, float32))  # the bound is 0 in float16
    of_p = of_target = None
    if call.needs[0]:
        of_p = (grad * (p - target) / (p * (1 - p)).clamp(min=_LEAST_VARIANCE)).to(grad.dtype)
    if call.needs[1]:
        yes, no = p.log().clamp(min=_LEAST_LOG), (-p).log1p().clamp(min=_LEAST_LOG)
        of_target = (grad * (no - yes)).to(grad.dtype)
    return [of_p, of_target]


BINARY_CROSS_ENTROPY = Op(
    "binary_cross_entropy",
    pointwise(FLOATING),
    _binary_cross_entropy,
    _binary_cross_entropy_gradient,
    keeps=True,
)
