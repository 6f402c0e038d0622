"""Gradient clipping. `foreach` chooses among PyTorch's implementations, and changes nothing."""

from __future__ import annotations

from collections.abc import Iterable

from wingrad.core.complexes import Complex, pairs_of
from wingrad.core.mode import no_grad
from wingrad.core.tensor import Tensor
from wingrad.errors import AutogradError
from wingrad.ops.creation import zeros
from wingrad.ops.joining import stack
from wingrad.ops.writes import load

Tensors = Tensor | Iterable[Tensor]


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`; return the norm before.

    `error_if_nonfinite` reads the norm in Python, so it cannot be traced.
    """
    parameters = _listed(parameters)
    total = get_total_norm(_gradients(parameters), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, total)
    return total


@no_grad()
def get_total_norm(
    tensors: Tensors,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all the tensors' elements as one vector. It has no gradient."""
    if not (listed := _listed(tensors)):
        return zeros(())
    order = float(norm_type)
    total = stack([each.norm(order) for each in listed]).norm(order)
    if error_if_nonfinite and not total.isfinite():
        raise AutogradError(
            f"the norm of the gradients is {total.item()}, so they cannot be clipped; "
            "skip this step or lower the learning rate"
        )
    return total


@no_grad()
def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """`clip_grad_norm_` for gradients whose norm is known, as from `get_total_norm`."""
    scale = (max_norm / (total_norm + 1e-6)).clamp(max=1.0)
    for gradient in _gradients(parameters):
        load(gradient, gradient * scale.to(gradient.dtype))


@no_grad()
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp every element of the gradients to [-clip_value, clip_value]."""
    for gradient in _gradients(parameters):
        load(gradient, gradient.clamp(-clip_value, clip_value))


def _listed(tensors: Tensors) -> list[Tensor]:
    return [*map(pairs_of, [tensors] if isinstance(tensors, Tensor | Complex) else tensors)]


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [parameter.grad for parameter in _listed(parameters) if parameter.grad is not None]
