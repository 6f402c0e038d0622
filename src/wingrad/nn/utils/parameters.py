"""A model's parameters as one vector, and layers whose weights are about to be loaded."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.nn.init import _undrawn
from wingrad.nn.module import Module
from wingrad.ops.generator import default_generator
from wingrad.ops.joining import cat
from wingrad.ops.promotion import require_tensor

Layer = TypeVar("Layer", bound=Module)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All their elements in one new vector, through which gradients reach them."""
    return cat([parameter.flatten() for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Undo `parameters_to_vector`: each parameter becomes a view of its part of `vec`."""
    parameters = list(parameters)
    sizes = [parameter.numel() for parameter in parameters]
    if require_tensor(vec, "vector_to_parameters").shape != (sum(sizes),):
        raise ShapeError(
            f"the parameters have {sum(sizes)} elements, but the vector is {vec._spec}"
        )
    for parameter, part in zip(parameters, vec.detach().split(sizes), strict=True):
        parameter.data = part.reshape(parameter.shape)


def skip_init(module_cls: Callable[..., Layer], *args: Any, **kwargs: Any) -> Layer:
    """A layer whose weights are not drawn, which saves time where they are about to be loaded."""
    state = default_generator.get_state()
    try:
        with _undrawn():
            return module_cls(*args, **kwargs)
    finally:
        default_generator.set_state(state)
