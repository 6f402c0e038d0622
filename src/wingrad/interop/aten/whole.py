"""Keeping PyTorch from spelling an operator out in others while it traces a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._pytree import tree_map

from wingrad.core.tensor import from_array
from wingrad.interop.tensors import as_array, is_served
from wingrad.interop.threads import pytorch_threads

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_KEYS = _COMPOSITE, torch._C.DispatchKey.Autograd
_SUBSTITUTES: dict[Any, Callable[..., Any]] = {}


def eagerly(lowering: Callable[..., Any], *arguments: Any) -> Any:
    """The kernel of a substitute, for a graph that PyTorch runs, such as a branch of `cond`."""
    ours = [from_array(as_array(x)) if isinstance(x, torch.Tensor) else x for x in arguments]
    with pytorch_threads():
        results = lowering(*ours)
    return tree_map(lambda each: torch.from_numpy(each.numpy().copy()), results)


def trace_as(operator: Any, substitute: Callable[..., Any]) -> None:
    """For an operator that PyTorch decomposes. The substitute may return `NotImplemented`."""
    _SUBSTITUTES[operator] = substitute


@contextmanager
def kept_whole() -> Iterator[None]:
    """Only tracing consults these kernels, so eager calls in other threads are not affected."""
    originals = {operator: operator.py_kernels.copy() for operator in _SUBSTITUTES}
    for operator, kernels in originals.items():
        usual = {_COMPOSITE: partial(operator._op_dk, _COMPOSITE)}  # PyTorch's C++
        usual = {key: kernels[key] for key in _KEYS if key in kernels} or usual
        either = partial(_where_served, _SUBSTITUTES[operator])
        _set(operator, kernels | {key: partial(either, each) for key, each in usual.items()})
    try:
        yield
    finally:
        for operator, kernels in originals.items():
            _set(operator, kernels)


def _set(operator: Any, kernels: dict[Any, Any]) -> None:
    operator.py_kernels = kernels
    operator._dispatch_cache.clear()


def _where_served(
    substitute: Callable[..., Any], original: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    tensors = [each for each in args if isinstance(each, torch.Tensor)]
    is_ours = all(type(each) is FunctionalTensor and is_served(each) for each in tensors)
    is_transformed = torch._C._are_functorch_transforms_active()
    if is_ours and tensors[0].dtype is torch.float32 and not is_transformed:
        result = substitute(*args, **kwargs)
        if result is not NotImplemented:
            return result
    return original(*args, **kwargs)
