"""The tensors that a module trains."""

from __future__ import annotations

from wingrad.core.mode import mode, recording
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError


class Parameter(Tensor):
    """A leaf with the values of `data`. Assigning it to a Module's attribute registers it there."""

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        if not isinstance(data, Tensor):
            raise DTypeError(
                f"Parameter takes a tensor, not {type(data).__name__}; convert with wg.tensor()"
            )
        self._data = data._data if mode.recorder is None else mode.recorder.initial_value(data)
        self._spec = data._spec
        with recording(None):
            self.requires_grad_(requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
