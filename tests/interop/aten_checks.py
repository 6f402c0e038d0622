"""Checking the table against eager PyTorch, one operator at a time."""

from contextlib import contextmanager

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import wingrad as wg
from wingrad.interop.aten.decompositions import decompositions
from wingrad.interop.aten.nodes import lower
from wingrad.interop.aten.registry import LOWERINGS
from wingrad.interop.tensors import dtype_of, is_served

aten = torch.ops.aten

# Their values are arbitrary.
EMPTY = {
    aten.empty,
    aten.empty_like,
    aten.empty_permuted,
    aten.empty_strided,
    aten.new_empty,
    aten.new_empty_strided,
}


def tensors_of(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def graph_of(target, args, kwargs, result):
    """The node of one call, and the tensor for each of its placeholders."""
    graph, given = torch.fx.Graph(), {}

    def placeholder(tensor):
        node = graph.placeholder(f"x{len(given)}")
        given[node] = node.meta["val"] = tensor
        return node

    args, kwargs = tree_map_only(torch.Tensor, placeholder, (tuple(args), kwargs))
    node = graph.call_function(target, args, kwargs)
    node.meta["val"] = result
    return node, given


def lowered(node, given, requires_grad=False):
    """The results of a node in Wingrad, as a list, and the tensors that it read."""
    values = {
        name: wg.tensor(x.detach().numpy(), requires_grad=requires_grad and x.is_floating_point())
        for name, x in given.items()
    }
    result = lower(node, values.__getitem__)
    parts = result if isinstance(result, list | tuple) else [result]
    return [part() if callable(part) else part for part in parts], [*values.values()]


def assert_same(ours, theirs, tolerance=2e-5):
    theirs = theirs.detach()
    ours = ours if isinstance(ours, torch.Tensor) else torch.from_numpy(np.array(ours.detach()))
    finite = theirs[theirs.isfinite()].abs() if theirs.is_floating_point() else theirs.new_zeros(0)
    scale = max(finite.max().item(), 0.1) if finite.numel() else 0
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * scale, equal_nan=True)


def is_arbitrary(target):
    is_random = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
    return is_random or getattr(target, "overloadpacket", None) in EMPTY


@contextmanager
def _blaming(target, args):
    try:
        yield
    except Exception as error:
        error.add_note(f"in {target}{args}")
        raise


def check_call(target, args, kwargs, result):
    """The lowering gives PyTorch's `result`."""
    node, given = graph_of(target, args, kwargs, result)
    wanted = result if isinstance(result, list | tuple) else [result]
    with _blaming(target, args):
        for ours, theirs in zip(lowered(node, given)[0], wanted, strict=True):
            if theirs is not None and is_arbitrary(target):
                assert (ours.shape, ours.dtype) == (theirs.shape, dtype_of(theirs.dtype))
            elif theirs is not None:
                assert_same(ours, theirs)


def check_gradients(target, args, kwargs):
    """Under Wingrad's autograd, the lowering's first result has PyTorch's gradients."""

    def leaf(x):
        return x.detach().requires_grad_(x.is_floating_point())

    args, kwargs = tree_map_only(torch.Tensor, leaf, (args, kwargs))
    inputs = tensors_of((args, kwargs))
    try:
        with torch.enable_grad():
            first = tensors_of(result := target(*args, **kwargs))[0]
            seed = torch.linspace(-1, 2, first.numel(), dtype=first.dtype).reshape(first.shape)
            first.backward(seed)
    except (RuntimeError, IndexError):  # PyTorch has none
        return
    with _blaming(target, args):
        (ours, *_), read = lowered(*graph_of(target, args, kwargs, result), requires_grad=True)
        if ours.requires_grad:
            ours.backward(wg.tensor(seed.numpy()))
        for x, theirs in zip(read, inputs, strict=True):
            if theirs.grad is not None:
                assert_same(wg.zeros_like(x) if x.grad is None else x.grad, theirs.grad, 1e-4)


class Calls(TorchDispatchMode):
    """Notes the operators that eager PyTorch runs, spelt out as they are for a compiled graph."""

    def __init__(self):
        super().__init__()
        self.taken, self.spelt_out = [], []

    def __torch_dispatch__(self, target, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if target._schema.is_mutable or not all(map(is_served, tensors_of((args, kwargs)))):
            return target(*args, **kwargs)
        result = target(*args, **kwargs)
        if not tensors_of(result) or not all(map(is_served, tensors_of(result))):
            return result
        if target in LOWERINGS:
            kept = tree_map_only(torch.Tensor, _snapshot, (args, kwargs, result))
            self.taken.append((target, *kept))
        elif target in decompositions():
            with self:
                parts = decompositions()[target](*args, **kwargs)
            self.spelt_out.append(
                (target, *tree_map_only(torch.Tensor, _snapshot, (parts, result)))
            )
        return result


def _snapshot(x):
    """A copy that later writes leave alone, at the same place in a copy of the memory."""
    if x._is_zerotensor():
        return torch.zeros(x.shape, dtype=x.dtype)
    memory = x.untyped_storage().clone()
    copy = x.detach().new_empty(0).set_(memory, x.storage_offset(), x.shape, x.stride())
    return copy.requires_grad_(x.requires_grad)
