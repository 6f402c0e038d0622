"""The check that layers make before they look at a shape."""

from __future__ import annotations

from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError


def require_tensors(name: str, *values: object) -> None:
    for value in values:
        if not isinstance(value, Tensor):
            kind = type(value)
            raise DTypeError(
                f"{name} takes Wingrad tensors, not {kind.__module__}.{kind.__name__}; "
                "convert with wg.tensor()"
            )
