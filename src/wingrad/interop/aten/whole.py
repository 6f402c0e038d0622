"""Keeping PyTorch from spelling an operator out in others while it traces a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensor

from wingrad.interop.tensors import is_served

_KEYS = torch._C.DispatchKey.CompositeImplicitAutograd, torch._C.DispatchKey.Autograd
_SUBSTITUTES: dict[Any, Callable[..., Any]] = {}


def trace_as(operator: Any, substitute: Callable[..., Any]) -> None:
    """For an operator that PyTorch decomposes in Python, and whose first argument is a tensor."""
    _SUBSTITUTES[operator] = substitute


@contextmanager
def kept_whole() -> Iterator[None]:
    """Only tracing consults these kernels, so eager calls in other threads are not affected."""
    originals = {operator: operator.py_kernels.copy() for operator in _SUBSTITUTES}
    for operator, kernels in originals.items():
        either = partial(_where_served, _SUBSTITUTES[operator])
        _set(operator, {key: partial(either, kernels[key]) for key in _KEYS if key in kernels})
    try:
        yield
    finally:
        for operator, kernels in originals.items():
            _set(operator, kernels)


def _set(operator: Any, kernels: dict[Any, Any]) -> None:
    operator.py_kernels.update(kernels)
    operator._dispatch_cache.clear()


def _where_served(
    substitute: Callable[..., Any], original: Callable[..., Any], x: Any, *args: Any, **kwargs: Any
) -> Any:
    is_ours = type(x) is FunctionalTensor and x.dtype is torch.float32 and is_served(x)
    is_transformed = torch._C._are_functorch_transforms_active()
    return (substitute if is_ours and not is_transformed else original)(x, *args, **kwargs)
