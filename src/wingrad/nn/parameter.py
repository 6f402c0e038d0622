"""The tensors that a module trains."""

from __future__ import annotations

from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError
from wingrad.ops.exchange import initialize


class Parameter(Tensor):
    """A leaf on the memory of `data`. Assigning it to a Module's attribute registers it there."""

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        if not isinstance(data, Tensor):
            raise DTypeError(
                f"Parameter takes a tensor, not {type(data).__name__}; convert with wg.tensor()"
            )
        initialize(self, data, requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
