"""The `forward` of an accelerated layer: its class's own, with the convolutions intercepted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from wingrad.errors import GraphError
from wingrad.interop.calls import FUNCTIONS, convolve
from wingrad.interop.tensors import is_eager

_LAYERS = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.ConvTranspose1d, torch.nn.ConvTranspose2d)
_BESIDE_FORWARD = ("__prepare_scriptable__", "__reduce_ex__", "_replicate_for_data_parallel")


def install(layer: torch.nn.Module, channels_last: bool) -> None:
    # A `forward` that another library has put on the instance is not ours to replace.
    if isinstance(layer, _LAYERS) and "forward" not in vars(layer):
        forward = _Forward(layer, channels_last)
        vars(layer).update(
            forward=forward,
            __prepare_scriptable__=_refuse_scripting,
            __reduce_ex__=forward.reduce,
            _replicate_for_data_parallel=forward.replicate,
        )


def is_installed(layer: torch.nn.Module) -> bool:
    return isinstance(vars(layer).get("forward"), _Forward)


def uninstall(layer: torch.nn.Module) -> None:
    if is_installed(layer):
        for name in ("forward", *_BESIDE_FORWARD):
            vars(layer).pop(name, None)


def _rebuild(make: Callable[..., Any], arguments: tuple[Any, ...], channels_last: bool) -> Any:
    layer = make(*arguments)
    install(layer, channels_last)
    return layer


def _refuse_scripting() -> None:
    raise GraphError(
        "torch.jit.script cannot compile an accelerated model; call wg.interop.restore(model) first"
    )


class _Forward:
    """Stands on the instance, so the layer keeps its class.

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

    def reduce(self, protocol: int) -> tuple[Any, ...]:
        """A copy gets a `forward` of its own, as this one uses the original's weights."""
        kind: Any = type(self.layer)
        make, arguments, *rest = kind.__reduce_ex__(self.layer, protocol)
        if rest and isinstance(rest[0], dict):
            items = rest[0].items()
            rest[0] = {k: v for k, v in items if v is not self and k not in _BESIDE_FORWARD}
        return _rebuild, (make, arguments, self.channels_last), *rest

    def replicate(self) -> torch.nn.Module:
        """`DataParallel`'s copy, which is for a GPU."""
        replica = type(self.layer)._replicate_for_data_parallel(self.layer)
        uninstall(replica)
        return replica

    @property
    def __wrapped__(self) -> Any:
        """Where `inspect.signature` finds the parameters."""
        return type(self.layer).forward.__get__(self.layer)

    @property
    def __code__(self) -> Any:
        """Which `torch.export` reads of the outermost module."""
        return self.__wrapped__.__code__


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
