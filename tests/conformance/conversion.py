"""PyTorch's arguments as Wingrad's."""

import operator
import types

import torch

import wingrad as wg

OURS = wg.Tensor | wg.ComplexTensor


class InexpressibleError(Exception):
    """Wingrad has no way to say this argument. The message is the reason, for the tally."""


def mapped(function, value):
    """`value` with `function` applied to each leaf of its lists, tuples and dicts."""
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [mapped(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


def tensors_in(value):
    """The tensors of either framework in a nested value, in order."""
    found = []
    mapped(found.append, value)
    return [leaf for leaf in found if isinstance(leaf, torch.Tensor | OURS)]


def resolve(root, dotted_name):
    """The attribute at a dotted path, or None."""
    try:
        return operator.attrgetter(dotted_name)(root)
    except AttributeError:
        return None


def rebound(function, framework):
    """A sample's own Python function, with `torch` standing for `framework` and no seeding."""
    names = {"torch": framework, "wrapper_set_seed": lambda call, *a, **k: call(*a, **k)}
    code, defaults, closure = function.__code__, function.__defaults__, function.__closure__
    return types.FunctionType(code, function.__globals__ | names, None, defaults, closure)


def is_test_function(value):
    return isinstance(value, types.FunctionType) and value.__module__.startswith("torch.testing")


def to_wingrad(value):
    """A nested value, with fresh leaves for its tensors."""
    return mapped(_converted, value)


def _converted(value):
    if isinstance(value, torch.Tensor):
        return _tensor(value)
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        if (ours := getattr(wg, str(value).removeprefix("torch."), None)) is None:
            raise InexpressibleError(f"there is no {value}")
        return ours
    if isinstance(value, torch.device):
        return str(value)
    if isinstance(value, torch.Generator):
        return wg.Generator()
    if isinstance(value, torch.nn.PairwiseDistance):
        return wg.nn.PairwiseDistance(value.norm, value.eps, value.keepdim)
    if isinstance(value, torch.nn.Module):
        raise InexpressibleError("an argument is a PyTorch module")
    return rebound(value, wg) if is_test_function(value) else value


def _tensor(value):
    if value.layout != torch.strided or value.is_nested:
        raise InexpressibleError("there are no sparse or nested tensors")
    dtype = _converted(value.dtype)
    return wg.tensor(value.numpy(force=True), dtype=dtype).requires_grad_(value.requires_grad)


def copied(value, *, widen=False, gradients=True):
    """PyTorch's arguments with fresh leaves, in double precision if `widen`."""
    wider = {torch.float32: torch.float64, torch.complex64: torch.complex128} if widen else {}

    def copy(leaf):
        if isinstance(leaf, torch.Tensor):
            fresh = leaf.detach().to(wider.get(leaf.dtype, leaf.dtype), copy=True)
            return fresh.requires_grad_(gradients and leaf.requires_grad)
        return wider.get(leaf, leaf) if isinstance(leaf, torch.dtype) else leaf

    return mapped(copy, value)
