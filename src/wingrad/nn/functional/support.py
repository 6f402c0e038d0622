"""What several families of functions share."""

from __future__ import annotations

from wingrad.core.dim import differ
from wingrad.core.mode import Symbol
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError


def alike(first: Shape, second: Shape) -> bool:
    """Whether two shapes may be equal."""
    return len(first) == len(second) and not any(map(differ, first, second))


def refuse_any(faults: Tensor, message: str) -> None:
    """Raise if a mask has a True. A graph's values are not known yet, so it goes unchecked."""
    if not isinstance(faults._data, Symbol) and faults.any():
        raise ArgumentError(message)


def with_gradient_of(value: Tensor, surrogate: Tensor) -> Tensor:
    """`value`, but differentiated as if it were `surrogate`."""
    return value.detach() + (surrogate - surrogate.detach()).where(surrogate.isfinite(), 0.0)
