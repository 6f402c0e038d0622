"""Computing one node of an FX graph by its lowering."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import LOWERINGS
from wingrad.interop.tensors import dtype_of

_ABOUT_MEMORY = frozenset({"device", "layout", "memory_format", "non_blocking", "pin_memory"})


def example_of(node: Node) -> Any:
    """What PyTorch has worked out of the node's result: fake tensors, or symbolic numbers."""
    return node.meta.get("val")


def tensors_in(example: Any) -> list[torch.Tensor]:
    listed = example if isinstance(example, list | tuple) else [example]
    return [each for each in listed if isinstance(each, torch.Tensor)]


def is_view(node: Node) -> bool:
    """Whether its result shares the memory of its first argument."""
    if node.target is operator.getitem:
        return isinstance(node.args[0], Node) and is_view(node.args[0])
    if node.target in (torch.ops.aten._unsafe_view.default, torch.ops.aten.unsafe_split.Tensor):
        return True  # their schemas hide it from autograd
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target.is_view)


def base_of(node: Node) -> Node:
    """The node whose memory it shows."""
    return base_of(node.args[0]) if is_view(node) else node


def is_operator(node: Node) -> bool:
    """Whether it computes something: not a view, a part of a result, a number or an assertion."""
    has_tensors = bool(tensors_in(example_of(node)))
    return has_tensors and node.target is not operator.getitem and not is_view(node)


def name_of(node: Node) -> str:
    """That of its operator, without the overload."""
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def arguments_of(node: Node) -> dict[str, Any]:
    """All of an operator's arguments by their names in its schema, with the defaults filled in."""
    given = dict(zip(_defaults(node.target), node.args, strict=False))
    return {**_defaults(node.target), **given, **node.kwargs}


@cache
def _defaults(target: Any) -> dict[str, Any]:
    return {each.name: each.default_value for each in target._schema.arguments}


@cache
def _keywords(target: Any) -> frozenset[str]:
    return frozenset(each.name for each in target._schema.arguments if each.kwarg_only)


def lower(node: Node, value_of: Callable[[Node], Any]) -> Any:
    """The node's result in Wingrad's tensors. `value_of` gives those of its arguments."""
    if node.target is operator.getitem:
        entry = operator.getitem(*map_arg(node.args, value_of))
        return entry() if callable(entry) else entry
    function, takes_node = LOWERINGS[node.target]
    args, kwargs = call_of(node, value_of)
    return function(*args, **kwargs, **({"node": node} if takes_node else {}))


def call_of(node: Node, value_of: Callable[[Node], Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments as a lowering takes them, but for `node`."""
    args, named = node.args, node.kwargs
    if isinstance(node.target, torch._ops.OpOverload):
        given = {k: v for k, v in arguments_of(node).items() if k not in _ABOUT_MEMORY}
        named = {name: given.pop(name) for name in sorted(_keywords(node.target) & given.keys())}
        args = tuple(given.values())
    kwargs = {name: _translated(each, value_of) for name, each in named.items()}
    if "dtype" in kwargs and isinstance(example := example_of(node), torch.Tensor):
        kwargs["dtype"] = dtype_of(example.dtype)
    return _translated(args, value_of), kwargs


def _translated(argument: Any, value_of: Callable[[Node], Any]) -> Any:
    if isinstance(argument, Node):
        return value_of(argument)
    if isinstance(argument, list | tuple):
        return tuple([_translated(each, value_of) for each in argument])
    return dtype_of(argument) if isinstance(argument, torch.dtype) else argument


def agrees(result: Any, example: Any, number_of: Callable[[Any], int]) -> bool:
    """Whether a lowering's tensor has the dtype and the shape that PyTorch's would."""
    if not isinstance(example, torch.Tensor):
        return True
    if not isinstance(result, Tensor) or result.dtype is not dtype_of(example.dtype):
        return False
    return [*map(number_of, result.shape)] == [*map(number_of, example.shape)]
