"""The `forward` of an accelerated layer: its class's own, with the convolutions intercepted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from wingrad.interop.calls import FUNCTIONS, convolve
from wingrad.interop.tensors import is_eager

LAYERS = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.ConvTranspose1d, torch.nn.ConvTranspose2d)


class Forward:
    """Stands on the instance, so the layer keeps its class, and a copy or a pickle keeps this.

    Padding modes, parametrisations and subclasses need no case of their own: they run as ever,
    up to the call of `conv2d` or its like.
    """

    def __init__(self, layer: torch.nn.Module, channels_last: bool) -> None:
        self.layer, self.channels_last = layer, channels_last

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        forward = type(self.layer).forward
        if not is_eager():
            return forward(self.layer, *args, **kwargs)
        with _Interception(self.channels_last):
            return forward(self.layer, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """Show the class's method to `inspect` and TorchScript, which read its source."""
        if name == "__wrapped__":
            return type(self.layer).forward.__get__(self.layer)
        if name in ("__name__", "__code__", "__globals__", "__closure__"):
            return getattr(self.__wrapped__, name)
        raise AttributeError(name)


class _Interception(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, channels_last: bool) -> None:
        super().__init__()
        self.channels_last = channels_last

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        # Asked again, since the layer's own code may have switched on autocast or a transform.
        if function in FUNCTIONS and is_eager():
            result = convolve(function, args, kwargs, self.channels_last)
            if result is not None:
                return result
        return function(*args, **kwargs)
