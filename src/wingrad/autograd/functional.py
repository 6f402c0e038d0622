"""`wg.grad`: the gradient of a function, as a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from wingrad import pytorch
from wingrad.core import backward
from wingrad.core.mode import grad_mode, mode
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, AutogradError
from wingrad.ops.creation import tensor, zeros_like


def _map_nested(function: Callable[[Any], Tensor], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_nested(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_map_nested(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return function(value)


def grad(function: Callable[..., Tensor], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The function that gives the gradient of `function` with respect to the arguments `argnums`.

    `function` returns a scalar. Those arguments are tensors or numbers, or lists, tuples and dicts
    of them, and the result has their structure. It nests: `wg.grad(wg.grad(f))`.

    ```python
    slope = wg.grad(lambda x: x**3)
    assert slope(2.0).item() == 12
    assert wg.grad(slope)(1.0).item() == 6
    ```
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    @wraps(function)
    def gradient(*given: Any, **options: Any) -> Any:
        count = len(given)
        chosen = [position % count for position in positions if -count <= position < count]
        if len(set(chosen)) != len(positions):
            raise ArgumentError(f"argnums={argnums} must name distinct ones of {count} arguments")
        arguments, may_tape = list(given), mode.grad_enabled
        variables: list[Tensor] = []

        def track(value: Any) -> Tensor:
            variable = value.clone() if isinstance(value, Tensor) else tensor(value)
            variables.append(variable.requires_grad_())
            with grad_mode(True):
                return variable.clone()  # which `function` may write to

        for position in chosen:
            arguments[position] = _map_nested(track, given[position])
        with grad_mode(True):
            output = function(*arguments, **options)
        found = iter(_gradients(output, variables, may_tape))
        results = [_map_nested(lambda _: next(found), given[position]) for position in chosen]
        return results[0] if isinstance(argnums, int) else tuple(results)

    return gradient


def _gradients(output: object, variables: list[Tensor], may_tape: bool) -> list[Tensor]:
    if not isinstance(output, Tensor) or output.shape:
        returned = output._spec if isinstance(output, Tensor) else type(output).__name__
        raise AutogradError(
            f"wg.grad needs a function that returns a scalar tensor, not {returned}; use .sum()"
        )
    if not output.requires_grad:
        return list(map(zeros_like, variables))
    # The result goes on the tape only if something outside this call could differentiate it.
    own = {id(variable._current()) for variable in variables}
    create_graph = may_tape and any(id(leaf) not in own for leaf in backward.leaves_of(output))
    found = backward.grad(output, variables, create_graph=create_graph, allow_unused=True)
    return [
        zeros_like(variable) if gradient is None else gradient
        for variable, gradient in zip(variables, found, strict=True)
    ]


pytorch.mirror(__name__)
