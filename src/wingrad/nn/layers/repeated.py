"""One weight applied at many steps, with its gradient in a single product.

The weight's gradient is Σ_t grad_tᵀ @ input_t. Ordinary products would make and add a matrix of the
weight's size at every step. Here each step sends its two factors back instead, as the "gradients"
of two slots without values. The slots are taped as results of the weight, under a rule that joins
the factors of all steps and multiplies once. Both rules are written in ops, so they can be traced
and differentiated again.
"""

from __future__ import annotations

from wingrad.autograd import _Rule
from wingrad.core.mode import mode, no_grad
from wingrad.core.op import Call, Gradients
from wingrad.core.tape import tape
from wingrad.core.tensor import Tensor, wrap
from wingrad.ops.joining import cat


def _step_gradient(call: Call, grad: Tensor) -> Gradients:
    input, weight, *_ = call.inputs
    return grad @ weight if call.needs[0] else None, None, grad, input


def _weight_gradient(call: Call, *factors: Tensor | None) -> Gradients:
    arrived = [factor for factor in factors if factor is not None]
    return [cat(arrived[::2]).T @ cat(arrived[1::2])]


_STEP = _Rule("repeated_linear", _step_gradient, keeps=(0, 1), keeps_outputs=())
_SLOTS = _Rule("repeated_weight", _weight_gradient, keeps=(), keeps_outputs=())


class RepeatedLinear:
    """`input @ weight.T`, for inputs of (batch, in_features). Up to `steps` share one gradient."""

    def __init__(self, weight: Tensor, steps: int, batch: int) -> None:
        self._weight, self._transposed = weight._current(), weight.T
        self._slots: list[Tensor] = []
        if steps and mode.grad_enabled and weight.requires_grad:
            specs = [weight._spec.with_shape((batch, size)) for size in weight.shape]
            self._slots = [wrap(None, spec) for spec in specs * steps]
            tape(_SLOTS, [self._weight], self._slots, {})

    def __call__(self, input: Tensor) -> Tensor:
        if not self._slots:
            return input @ self._transposed
        with no_grad():
            output = input @ self._transposed
        input_slot, grad_slot = self._slots.pop(), self._slots.pop()
        tape(_STEP, [input._current(), self._weight, grad_slot, input_slot], [output], {})
        return output
