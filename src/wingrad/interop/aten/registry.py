"""The table of lowerings: for each ATen operator, a function that computes it in Wingrad's ops.

A lowering takes the operator's arguments as its schema lists them, with the defaults filled in:
those before the schema's `*` by position, and the others by keyword. Tensors are Wingrad's, and
sizes may be Dims. Arguments about memory (`device`, `layout`, `memory_format` and the like) are
left out, and the keyword `dtype` is always that of the result. A lowering that names the keyword
`node` also gets the FX node.

It returns a tensor, or a sequence with an entry for each result. An entry that is seldom read may
be a function without arguments. To decline some arguments, a lowering raises any `WingradError`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

import torch

from wingrad.errors import ArgumentError

aten = torch.ops.aten
prims = torch.ops.prims

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Lowering(NamedTuple):
    function: Callable[..., Any]
    takes_node: bool


class _Table(dict[Any, Lowering]):
    """Another library's operator exists only once that is imported, so its row has its name."""

    def __contains__(self, operator: object) -> bool:
        return super().__contains__(operator) or super().__contains__(str(operator))

    def __missing__(self, operator: Any) -> Lowering:
        if isinstance(operator, str):
            raise KeyError(operator)
        return self[str(operator)]


LOWERINGS = _Table()


def lowers(*operators: Any) -> Callable[[_Function], _Function]:
    """Register a function for some overloads, such as `aten.add.Tensor`, or for their names."""

    def register(function: _Function) -> _Function:
        lowering = Lowering(function, "node" in inspect.signature(function).parameters)
        for operator in operators:
            if LOWERINGS.setdefault(operator, lowering) is not lowering:
                raise ValueError(f"{operator} has two lowerings")
        return function

    return register


def overloads(name: str, *kinds: str) -> list[Any]:
    """Those among the overloads `kinds` that the operator of this name has."""
    packet = getattr(aten, name)
    found = [getattr(packet, kind) for kind in kinds if kind in packet.overloads()]
    return [each for each in found if torch._C._dispatch_has_kernel(each.name())]  # not the JIT's


def decline(reason: str) -> NoReturn:
    raise ArgumentError(f"{reason} is not supported")
