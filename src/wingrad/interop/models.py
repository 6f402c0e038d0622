"""Switching the convolution layers of a PyTorch model to Wingrad, and back."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from importlib.util import find_spec
from types import CodeType
from typing import Any, TypeVar

from wingrad.errors import ArgumentError, MissingDependencyError
from wingrad.extras import pip_command

_Model = TypeVar("_Model")


def accelerate(model: _Model, *, channels_last: bool | None = None) -> _Model:
    """Run a PyTorch model's float32 CPU convolutions on Wingrad's kernels, and return the model.

    Its classes, parameters and hooks stay as they are. Each call of a layer that Wingrad cannot
    serve, or would not serve faster, goes to PyTorch.

    With `channels_last`, results stay in the kernels' memory order, which `Tensor.view` cannot
    flatten. Without it they are copied to the order that PyTorch would give. The default is to
    copy only if the code of the model's classes calls `view`.
    """
    modules = _modules(model, "accelerate")
    from wingrad.interop.layers import install, uninstall

    if channels_last is None:
        channels_last = not any(map(_calls_view, {type(module) for module in modules}))
    for module in modules:
        uninstall(module)
        install(module, channels_last)
    return model


def restore(model: _Model) -> _Model:
    """Undo `accelerate`, and return the model."""
    modules = _modules(model, "restore")
    from wingrad.interop.layers import uninstall

    for module in modules:
        uninstall(module)
    return model


def _modules(model: Any, caller: str) -> list[Any]:
    if find_spec("torch") is None:
        raise MissingDependencyError(f"{caller} needs PyTorch: run `{pip_command('torch')}`")
    import torch

    if not isinstance(model, torch.nn.Module):
        kind = type(model)
        raise ArgumentError(
            f"{caller} takes a torch.nn.Module, not a {kind.__module__}.{kind.__qualname__}"
        )
    modules = list(model.modules())
    if all(isinstance(module, torch.jit.ScriptModule) for module in modules):
        raise ArgumentError(
            f"{caller} cannot change a TorchScript module; pass the model that it was made from"
        )
    return modules


def _calls_view(kind: type) -> bool:
    methods = (
        inspect.unwrap(member)
        for base in kind.__mro__
        if not base.__module__.startswith("torch.")
        for member in vars(base).values()
        if inspect.isroutine(member)
    )
    codes = (method.__code__ for method in methods if inspect.isfunction(method))
    return any(name in ("view", "view_as") for code in codes for name in _names(code))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
