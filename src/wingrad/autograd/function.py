"""Operations with a gradient that users define."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

from wingrad.core.dim import differ
from wingrad.core.mode import grad_mode, mode
from wingrad.core.op import Call, Gradients, Keeps
from wingrad.core.spec import Spec
from wingrad.core.tape import tape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, AutogradError, ShapeError
from wingrad.ops.creation import zeros_like

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class FunctionCtx:
    """What a Function's `forward` leaves for its `backward`. It takes attributes of any name."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: Sequence[Tensor | None] = ()
        self._constant_outputs: Sequence[Tensor] = ()
        self._materialize_grads = True
        self._written: Sequence[Tensor] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`, which finds them in `saved_tensors`."""
        if not all(saved is None or isinstance(saved, Tensor) for saved in tensors):
            raise ArgumentError("save_for_backward takes tensors; keep other things as ctx.name")
        self._saved = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given, with the values that it had then."""
        return tuple(self._saved)

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Name the outputs that have no gradient."""
        self._constant_outputs = outputs

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Name the arguments that `forward` wrote to and returned. They take the new history."""
        self._written = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether the gradient of an unused output reaches `backward` as zeros, or as None."""
        self._materialize_grads = value


class Function:
    """An operation with a gradient of your own: give a subclass two static methods, call `apply`.

    `forward(ctx, *arguments)` returns a tensor or a tuple. `backward(ctx, *output_gradients)`
    returns a gradient or None for each argument. Written in tensor operations, it can itself be
    differentiated.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    vjp: Callable[..., Any]  # another name for `backward`
    setup_context: Callable[..., None] | None = None  # if given, `forward` takes no ctx

    @classmethod
    def apply(cls, *arguments: Any) -> Any:
        """Run `forward`, and put the call on the tape."""
        if not hasattr(cls, "forward") or hasattr(cls, "backward") == hasattr(cls, "vjp"):
            raise AutogradError(
                f"{cls.__name__} must define the static methods forward and backward, "
                "or vjp in place of backward"
            )
        needs = tuple(isinstance(value, Tensor) and value.requires_grad for value in arguments)
        ctx = FunctionCtx(needs)
        with grad_mode(False):
            if cls.setup_context is None:
                returned = cls.forward(ctx, *arguments)
            else:
                returned = cls.forward(*arguments)
                cls.setup_context(ctx, arguments, returned)
        computed = returned if isinstance(returned, tuple) else (returned,)
        results = [value._snapshot() if isinstance(value, Tensor) else value for value in computed]
        if mode.grad_enabled and any(needs):
            _tape_function(cls, ctx, arguments, computed, results)
        written, ctx._written = ctx._written, ()
        for position, value in enumerate(computed):
            if _find(value, written) is not None:
                results[position] = value._assign(results[position])
        return tuple(results) if isinstance(returned, tuple) else results[0]


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a `backward` that cannot be differentiated itself, so that `create_graph` raises."""

    @wraps(backward)
    def checked(ctx: FunctionCtx, *gradients: Any) -> Any:
        if mode.grad_enabled:
            raise AutogradError(f"{backward.__qualname__} is marked as once differentiable")
        return backward(ctx, *gradients)

    return checked


def _tensor_positions(values: Sequence[Any]) -> list[int]:
    return [position for position, value in enumerate(values) if isinstance(value, Tensor)]


def _find(wanted: Tensor, values: Sequence[Any]) -> int | None:
    return next((position for position, value in enumerate(values) if value is wanted), None)


def _tape_function(
    function: type[Function],
    ctx: FunctionCtx,
    arguments: Sequence[Any],
    computed: Sequence[Any],
    results: Sequence[Any],
) -> None:
    """Put a Function on the tape like an op, so that it keeps and frees saved tensors like one.

    Saved outputs are kept as outputs, and the other saved tensors become further inputs. Both come
    back attached to the tape, which second derivatives need.
    """
    input_positions, output_positions = _tensor_positions(arguments), _tensor_positions(computed)
    inputs = [arguments[position] for position in input_positions]
    outputs = [computed[position] for position in output_positions]
    is_constant = [_find(output, ctx._constant_outputs) is not None for output in outputs]
    is_own = [_find(output, [*arguments, *ctx._constant_outputs]) is None for output in outputs]
    saved_at: list[tuple[bool, int] | None] = []
    for saved in ctx._saved:
        if saved is None:
            saved_at.append(None)
        elif (index := _find(saved, outputs)) is not None and is_own[index]:
            saved_at.append((True, index))
        else:
            saved_at.append((False, len(inputs)))
            inputs.append(saved)
    ctx._saved = ctx._constant_outputs = ()

    def gradient(call: Call, *arrived: Tensor | None) -> Gradients:
        incoming: list[Tensor | None] = [None] * output_count
        for position, output, value in zip(output_positions, call.outputs, arrived, strict=True):
            if value is not None:
                incoming[position] = value.clone()  # `backward` may write to it
            elif ctx._materialize_grads:
                incoming[position] = zeros_like(output)
        ctx._saved = [at and (call.outputs if at[0] else call.inputs)[at[1]] for at in saved_at]
        try:
            returned = differentiate(ctx, *incoming)
        finally:
            ctx._saved = ()
        found = list(returned) if isinstance(returned, tuple | list) else [returned]
        count = len(ctx.needs_input_grad)
        if len(found) < count or any(extra is not None for extra in found[count:]):
            raise AutogradError(
                f"{function.__name__}.backward must return a gradient or None for each of the "
                f"{count} arguments of forward, not {len(found)} values"
            )
        gradients = [found[position] for position in input_positions]
        for value, input in zip(gradients, call.inputs, strict=False):
            if value is not None and input.requires_grad:
                _check_gradient(function, value, input._spec)
        return gradients + [None] * (len(call.inputs) - len(gradients))

    differentiate = function.vjp if hasattr(function, "vjp") else function.backward
    output_count = len(computed)
    keeps = tuple(range(len(input_positions), len(inputs)))
    keeps_outputs = tuple(at[1] for at in saved_at if at and at[0])
    taped = [
        results[position]._snapshot() if constant else results[position]
        for position, constant in zip(output_positions, is_constant, strict=True)
    ]
    rule = _Rule(function.__name__, gradient, keeps, keeps_outputs)
    tape(rule, [input._current() for input in inputs], taped, {})


@dataclass
class _Rule:
    name: str
    gradient: Callable[..., Gradients] | None
    keeps: Keeps
    keeps_outputs: tuple[int, ...] | bool


def _check_gradient(function: type[Function], gradient: object, spec: Spec) -> None:
    if not isinstance(gradient, Tensor):
        raise AutogradError(
            f"{function.__name__}.backward must return tensors, not {type(gradient).__name__}"
        )
    sizes = zip(reversed(spec.shape), reversed(gradient.shape), strict=False)
    if gradient.ndim < spec.ndim or any(own != 1 and differ(own, given) for own, given in sizes):
        raise ShapeError(
            f"{function.__name__}.backward returned a {gradient._spec} as the gradient of a {spec}"
        )
