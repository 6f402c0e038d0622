"""The functions that take a PyTorch model. They import PyTorch only when they are called."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from types import CodeType
from typing import TYPE_CHECKING, Any, TypeVar

from wingrad.errors import ArgumentError, MissingDependencyError
from wingrad.extras import pip_command
from wingrad.nn import Module

if TYPE_CHECKING:
    from wingrad.interop.explaining import Explanation

_Model = TypeVar("_Model")


def accelerate(model: _Model, *, channels_last: bool | None = None) -> _Model:
    """Run a PyTorch model's float32 CPU convolutions on Wingrad's kernels, and return the model.

    Its classes, parameters and hooks stay as they are. Each call of a layer that Wingrad cannot
    serve, or would not serve faster, goes to PyTorch.

    With `channels_last`, results stay in the kernels' memory order, which `Tensor.view` cannot
    flatten. Without it they are copied to the order that PyTorch would give. The default is to
    copy only if the code of the model's classes calls `view`.

    ```python
    import torch

    model = torch.nn.Conv2d(64, 64, 3)
    images = torch.randn(2, 64, 28, 28)
    expected = model(images)
    assert torch.allclose(wg.interop.accelerate(model)(images), expected, atol=1e-4)
    wg.interop.restore(model)
    ```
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


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Time a call of a PyTorch model, and say what Wingrad took and what stayed in PyTorch.

    A model or a function that is neither compiled nor accelerated is compiled with the backend
    "wingrad". If its result requires a gradient, the backward pass counts too. The model is called
    four times. A module's buffers, all gradients and the random state end as they were.

    ```python
    import torch

    model = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 3), torch.nn.ReLU())
    explanation = wg.interop.explain(model, torch.randn(4, 3, 16, 16))
    print(explanation)
    assert not explanation.left_to_pytorch
    ```
    """
    _require_torch("explain")
    if not callable(model) or isinstance(model, Module):
        kind = type(model)
        raise ArgumentError(
            f"explain takes a PyTorch model or function, not a {kind.__module__}."
            f"{kind.__qualname__}; for one of Wingrad's, use wg.profiler.profile"
        )
    from wingrad.interop.versions import requiring_known_interfaces

    with requiring_known_interfaces("explain"):
        from wingrad.interop.explaining import explanation_of

        return explanation_of(model, args, kwargs)


def _require_torch(caller: str) -> None:
    if find_spec("torch") is None:
        raise MissingDependencyError(f"{caller} needs PyTorch: run `{pip_command('torch')}`")


def _modules(model: Any, caller: str) -> list[Any]:
    _require_torch(caller)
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
