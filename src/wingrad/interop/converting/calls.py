"""The function that computes each node of a decomposed graph, and whether it really can."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils._pytree import tree_map_only

from wingrad.core.dim import deferred, known
from wingrad.core.mode import no_grad, recording
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor
from wingrad.graph.building.state import GraphBuilder
from wingrad.graph.ir import Input
from wingrad.interop.aten.layers import LAYERS
from wingrad.interop.aten.nodes import agrees, example_of
from wingrad.interop.aten.registry import LOWERINGS, aten, decline
from wingrad.interop.converting.body import Step
from wingrad.interop.tensors import dtype_of, hint


def entry_of(results: Any, index: int) -> Any:
    return entry() if callable(entry := results[index]) else entry


def _size(x: Tensor, axis: int) -> int:
    return x.shape[axis]


def _item(x: Tensor) -> Any:
    return x.item()


def with_gradient_of(old: Tensor, new: Tensor) -> Tensor:
    """A parameter that the model has written to, as by a clamp, is still that parameter."""
    return new.detach() + (old - old.detach())


def _choose(condition: bool, first: Any, second: Any) -> Any:
    return first if condition else second


def _on_numbers(function: Callable[..., Any], *numbers: Any) -> Any:
    return function(*(each if known(each) else int(each) for each in numbers))


_ON_DIMS = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.neg)
_NUMBERS: dict[Any, Callable[..., Any]] = {
    aten.sym_size.int: _size,
    aten.sym_numel.default: Tensor.numel,
    aten._local_scalar_dense.default: _item,
    operator.getitem: entry_of,
    torch.sym_float: float,
    torch.sym_int: int,
    torch.sym_ite: _choose,
    torch.sym_max: partial(deferred, max),
    torch.sym_min: partial(deferred, min),
    torch.sym_not: operator.not_,
    torch.sym_sum: sum,
    torch._sym_sqrt: math.sqrt,
}


class Lowered:
    """A row of the table, which a pickle has by its name."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._function = LOWERINGS[operator.attrgetter(name)(torch.ops)].function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Lowered, (self._name,)


@dataclass
class Sketch:
    """For a lowering that asks for its node: the layouts of its results and first argument."""

    meta: dict[str, Any] = field(compare=False)
    args: tuple[Sketch, ...] = field(compare=False)

    @classmethod
    def of(cls, node: Node) -> Sketch:
        def layouts(each: Any) -> dict[str, Any]:
            return {"val": tree_map_only(torch.Tensor, _without_values, example_of(each))}

        return cls(layouts(node), (cls(layouts(node.args[0]), ()),))


def _without_values(fake: torch.Tensor) -> torch.Tensor:
    shape, strides = [*map(hint, fake.shape)], [*map(hint, fake.stride())]
    room = torch.empty(hint(fake.untyped_storage().nbytes()), dtype=fake.dtype, device="meta")
    return room.as_strided(shape, strides, hint(fake.storage_offset()))


def function_of(target: Any, operands: list[Any]) -> Callable[..., Any] | None:
    """`operands` are the numbers and the fake tensors that PyTorch has for its arguments."""
    if target in _NUMBERS:
        return _NUMBERS[target]
    if getattr(target, "__module__", None) in ("_operator", "builtins", "math"):
        is_whole = all(isinstance(each, int | torch.SymInt) for each in operands)
        return target if target in _ON_DIMS and is_whole else partial(_on_numbers, target)
    if target in LAYERS:
        return LAYERS[target]
    return Lowered(str(target)) if target in LOWERINGS else None


def rehearse(step: Step, operands: Mapping[Any, Any], example: Any) -> None:
    """Raise if the lowering declines the call. `operands` has PyTorch's fake values, by key."""
    builder = GraphBuilder()

    def stand_in(fake: Any) -> Any:
        if not isinstance(fake, torch.Tensor):
            return hint(fake) if isinstance(fake, torch.SymInt) else fake.node.hint or 1
        spec = Spec(tuple(map(hint, fake.shape)), dtype_of(fake.dtype))
        return builder.add(Input(builder.origin("input"), spec, "argument"))[0]

    with recording(builder), no_grad():
        values = {key: stand_in(fake) for key, fake in operands.items()}
        result = builder.call(lambda: step.call(values, {}))
    if not (isinstance(result, Tensor) and known(*result.shape)):
        return
    if not (has_free_unbacked_symbols(example) or agrees(result, example, hint)):
        decline("a result of another shape or dtype")
