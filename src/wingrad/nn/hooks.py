"""Functions that users attach to a module: to its calls, its gradients and its state dict."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any

from wingrad.autograd import Function
from wingrad.core.mode import mode
from wingrad.core.revision import Revision
from wingrad.core.tensor import RemovableHandle, Tensor
from wingrad.errors import AutogradError

Callback = Callable[..., Any]
Gradients = tuple[Tensor | None, ...]


@dataclass(eq=False)
class Hook:
    function: Callback
    with_kwargs: bool = False
    takes_module: bool = True
    stage: int = 0  # a list is in this order; the taps of backward hooks follow users' own hooks
    always_call: bool = False

    def after(self, module: object, args: object, kwargs: object, output: object) -> Any:
        return self.function(module, *((args, kwargs) if self.with_kwargs else (args,)), output)


class _Tap(Function):
    """Passes tensors on, and their gradients back through `visit`."""

    @staticmethod
    def forward(ctx: Any, visit: Callable[[Gradients], Gradients], *tensors: Tensor) -> Any:
        ctx.visit = visit
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Gradients:
        return None, *ctx.visit(gradients)


def _tapped(values: Sequence[Any], visit: Callable[[Gradients], Gradients | None]) -> list[Any]:
    """`values`, whose gradients `visit` may replace. It gets None for those that have none."""
    places = [at for at, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad]
    count = len(values)

    def visit_all(arrived: Gradients) -> Gradients:
        given = tuple(map(dict(zip(places, arrived, strict=True)).get, range(count)))
        if (returned := visit(given)) is None:
            return arrived
        if not isinstance(returned, tuple | list) or len(returned) != count:
            raise AutogradError(
                f"a backward hook returns None, or a tuple of {count} gradients like the one it got"
            )
        return tuple(returned[at] for at in places)

    if not (places and mode.grad_enabled):
        return list(values)
    tapped = dict(zip(places, _Tap.apply(visit_all, *(values[at] for at in places)), strict=True))
    return [tapped.get(at, value) for at, value in enumerate(values)]


def _with_outputs_tapped(output: Any, visit: Callable[[Gradients], Gradients | None]) -> Any:
    if not isinstance(output, tuple):
        return _tapped([output], visit)[0]
    tapped = _tapped(output, visit)
    return type(output)(*tapped) if hasattr(output, "_fields") else tuple(tapped)


class _BackwardHook:
    """Taps a call's arguments before `forward`, and its results after it."""

    def __init__(self, hook: Callback) -> None:
        self._hook = hook
        self._open_calls: list[list[Gradients] | None] = []

    def before(self, module: object, args: tuple[Any, ...]) -> tuple[Any, ...]:
        of_outputs: list[Gradients] = []

        def visit(gradients: Gradients) -> Any:
            if of_outputs:
                return self._hook(module, gradients, of_outputs.pop())
            warnings.warn(
                f"a backward hook of {type(module).__name__} is not called, as the gradient came "
                "through no tensor that the module returns alone or directly in a tuple",
                stacklevel=1,
            )
            return None

        tapped = _tapped(args, visit)
        is_tapped = any(new is not old for new, old in zip(tapped, args, strict=True))
        self._open_calls.append(of_outputs if is_tapped else None)
        return tuple(tapped)

    def after(self, module: object, args: tuple[Any, ...], output: Any) -> Any:
        of_outputs, absent = self._open_calls.pop(), (None,) * len(args)

        def visit(gradients: Gradients) -> None:
            if of_outputs is None:  # no gradient will reach the arguments
                self._hook(module, absent, gradients)
            else:
                of_outputs.append(gradients)

        return _with_outputs_tapped(output, visit)


def _tap_outputs(hook: Callback, module: object, args: tuple[Any, ...], output: Any) -> Any:
    return _with_outputs_tapped(output, partial(hook, module))


class _Hooks:
    """The part of `Module` that registers hooks. Each method returns a handle with `remove()`."""

    _revision: Revision
    _forward_pre_hooks: list[Hook]
    _forward_hooks: list[Hook]
    _state_hooks: Mapping[str, list[Hook]] = MappingProxyType({})  # by the moment of their call

    def register_forward_pre_hook(
        self, hook: Callback, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. What it returns replaces the arguments."""
        return _add(self, self._forward_pre_hooks, Hook(hook, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Callback,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. What it returns is the output.

        With `always_call` it is also called if `forward` raises, and gets None.
        """
        entry = Hook(hook, with_kwargs, always_call=always_call)
        return _add(self, self._forward_hooks, entry, prepend)

    def register_full_backward_hook(self, hook: Callback, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`. What it returns replaces `grad_input`."""
        taps = _BackwardHook(hook)
        # The first hook's tap lies nearest to `forward`, where the gradient arrives first.
        handle = _add(self, self._forward_pre_hooks, Hook(taps.before, stage=1), not prepend)
        handle.partner = _add(self, self._forward_hooks, Hook(taps.after, stage=1))
        return handle

    def register_full_backward_pre_hook(
        self, hook: Callback, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_output)`. What it returns replaces `grad_output`."""
        tap = Hook(partial(_tap_outputs, hook), stage=2)
        return _add(self, self._forward_hooks, tap, not prepend)

    def register_state_dict_pre_hook(self, hook: Callback) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before the module's entries are taken."""
        return _add_for_state(self, "before save", Hook(hook))

    def register_state_dict_post_hook(self, hook: Callback) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)`, which may edit the dict."""
        return _add_for_state(self, "after save", Hook(hook))

    def register_load_state_dict_pre_hook(self, hook: Callback) -> RemovableHandle:
        """Call `hook(module, ...)` first, with the arguments of `_load_from_state_dict`."""
        return _add_for_state(self, "before load", Hook(hook))

    def register_load_state_dict_post_hook(self, hook: Callback) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` once the module and its children are loaded."""
        return _add_for_state(self, "after load", Hook(hook))

    def _register_load_state_dict_pre_hook(
        self, hook: Callback, with_module: bool = False
    ) -> RemovableHandle:
        return _add_for_state(self, "before load", Hook(hook, takes_module=with_module))

    _register_state_dict_hook = register_state_dict_post_hook


def _add(module: _Hooks, hooks: list[Hook], hook: Hook, prepend: bool = False) -> RemovableHandle:
    handle = RemovableHandle(hooks, hook, module._revision)
    if prepend:
        hooks.insert(0, hooks.pop())
    hooks.sort(key=lambda each: each.stage)
    return handle


def _add_for_state(module: _Hooks, moment: str, hook: Hook) -> RemovableHandle:
    return _add(module, vars(module).setdefault("_state_hooks", {}).setdefault(moment, []), hook)


def run_state_hooks(module: _Hooks, moment: str, *args: Any) -> None:
    for hook in tuple(module._state_hooks.get(moment, ())):
        hook.function(*((module, *args) if hook.takes_module else args))
