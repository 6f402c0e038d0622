"""Checking a gradient against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wingrad.core.backward import grad
from wingrad.core.mode import enable_grad
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, AutogradError
from wingrad.ops.joining import cat


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Whether the Jacobian of `func(*inputs)` agrees with central differences. Use float64."""
    given = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    variables = {at: x for at, x in enumerate(given) if isinstance(x, Tensor) and x.requires_grad}
    if not variables:
        raise ArgumentError("gradcheck needs an input that requires a gradient")

    def flat_result() -> Tensor:
        results = result if isinstance(result := func(*given), tuple | list) else [result]
        return cat([y.flatten() for y in results if y.is_floating_point()])

    for position, x in variables.items():
        backward, differences = _by_backward(flat_result(), x), _by_differences(flat_result, x, eps)
        if not np.allclose(backward, differences, rtol, atol):
            if not raise_exception:
                return False
            raise AutogradError(
                f"the gradient for input {position} differs from finite differences by up to "
                f"{abs(backward - differences).max():.3g}"
            )
    return True


def _by_backward(y: Tensor, x: Tensor) -> Array:
    jacobian = np.zeros((y.numel(), x.numel()))
    for row in range(y.numel() if y.requires_grad else 0):
        if (found := grad(y[row], x, retain_graph=True, allow_unused=True)[0]) is not None:
            jacobian[row] = found.numpy(force=True).ravel()
    return jacobian


def _by_differences(compute: Callable[[], Tensor], x: Tensor, eps: float) -> Array:
    """`x` itself is moved, since `compute` may find it as a parameter and not as an argument."""
    original, columns = x.detach().clone(), []

    def moved(index: tuple[int, ...], step: float) -> Array:
        x.data[index] = original[index] + step
        return compute().numpy(force=True)

    for index in np.ndindex(x.shape):
        try:
            columns.append((moved(index, eps) - moved(index, -eps)) / (2 * eps))
        finally:
            x.data[index] = original[index]
    return np.stack(columns, 1)
