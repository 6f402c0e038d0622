"""The base of the layers that have nothing to train."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from wingrad.core.tensor import Tensor
from wingrad.nn.module import Module


class Wrapper(Module):
    """Calls `_function` with the attributes that `_shown` names as its keyword arguments.

    A subclass passes their values to `__init__`, in that order.
    """

    _function: ClassVar[Callable[..., Any]]

    def __init__(self, *settings: object) -> None:
        super().__init__()
        for name, value in zip(self._shown, settings, strict=True):
            setattr(self, name, value)

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._shown}

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, **self._settings())
