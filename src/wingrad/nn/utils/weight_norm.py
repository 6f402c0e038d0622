"""Weight normalisation, after Salimans and Kingma, as a hook."""

from __future__ import annotations

from typing import TypeVar

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.nn.module import Module
from wingrad.nn.parameter import Parameter
from wingrad.nn.utils.recomputed import Recomputed

Layer = TypeVar("Layer", bound=Module)


def lengths(weight: Tensor, dim: int | None) -> Tensor:
    """Of each slice along `dim`. As in PyTorch, -1 means what None does: of the whole."""
    if dim is None or dim == -1:
        return weight.norm()
    if not -weight.ndim <= dim < weight.ndim:
        raise ArgumentError(f"a weight of shape {weight.shape} has no dimension {dim}")
    others = [axis for axis in range(weight.ndim) if axis != dim % weight.ndim]
    return weight.norm(2, others, keepdim=True) if others else weight.abs()


def with_lengths(length: Tensor, direction: Tensor, dim: int | None) -> Tensor:
    return direction * (length / lengths(direction, dim))


class WeightNorm(Recomputed):
    suffixes = ("_g", "_v")

    def __init__(self, name: str, dim: int | None) -> None:
        super().__init__(name)
        self.dim = dim

    def compute_weight(self, module: Module) -> Tensor:
        length, direction = self.sources(module)
        return with_lengths(length, direction, self.dim)


def weight_norm(module: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Train the lengths `weight_g` of a weight's slices along `dim` apart from its direction.

    That is `weight_v`, and the weight is computed from them before each call. With `dim=None` the
    whole has one length. `parametrizations.weight_norm` is the newer form, with other keys.
    """
    hook = WeightNorm(name, dim)
    weight = hook.replaced(module)
    for suffix, value in zip(hook.suffixes, (lengths(weight, dim), weight), strict=True):
        module.register_parameter(name + suffix, Parameter(value.detach()))
    hook.install(module, hook.compute_weight(module))
    return module


def remove_weight_norm(module: Layer, name: str = "weight") -> Layer:
    """Undo `weight_norm`. The weight is a parameter again, with its present values."""
    hook = WeightNorm.taken_from(module, name)
    hook.settle(module, hook.compute_weight(module))
    return module
