"""Gradient clipping."""

from __future__ import annotations

from collections.abc import Iterable

from wingrad.core.mode import no_grad
from wingrad.core.tensor import Tensor
from wingrad.errors import AutogradError
from wingrad.ops.creation import zeros
from wingrad.ops.joining import stack
from wingrad.ops.writes import load


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`; return the norm before.

    `error_if_nonfinite` reads the norm in Python, so it cannot be traced.
    """
    gradients = _gradients(parameters)
    if not gradients:
        return zeros(())
    order = float(norm_type)
    total = stack([gradient.norm(order) for gradient in gradients]).norm(order)
    if error_if_nonfinite and not total.isfinite():
        raise AutogradError(
            f"the norm of the gradients is {total.item()}, so they cannot be clipped; "
            "skip this step or lower the learning rate"
        )
    scale = (max_norm / (total + 1e-6)).clamp(max=1.0)
    for gradient in gradients:
        load(gradient, gradient * scale.to(gradient.dtype))
    return total


@no_grad()
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Clamp every element of the gradients to [-clip_value, clip_value]."""
    for gradient in _gradients(parameters):
        load(gradient, gradient.clamp(-clip_value, clip_value))


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    return [parameter.grad for parameter in listed if parameter.grad is not None]
