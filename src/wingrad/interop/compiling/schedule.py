"""Running a region's steps in turn, and letting go of each value after its last reader."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from wingrad.core.dim import Sizes
from wingrad.interop.aten.nodes import example_of
from wingrad.interop.aten.symbols import Symbols
from wingrad.interop.compiling.cutting import Region, Restride, cut, has_effects, is_size
from wingrad.interop.compiling.segment import Segment
from wingrad.interop.compiling.translation import RefusedNodesError
from wingrad.interop.tensors import dense_order

_NO_SIZES = Sizes()


class Step(NamedTuple):
    source: Node | Restride | Region
    run: Callable[[list[Any], Sizes], Sequence[Any]]
    inputs: list[int]
    outputs: list[int]
    dying: list[int]


class Schedule:
    """refused: nodes to leave to PyTorch, although the table has their operators."""

    def __init__(
        self,
        region: Region,
        outer: Symbols | None = None,
        refused: Set[Node] = frozenset(),
        written: Set[Node] = frozenset(),
    ) -> None:
        self._symbols = Symbols([*map(example_of, region.inputs)], outer)
        writes = (node for node in region.nodes if has_effects(node))
        self._written = {*written, *(node.all_input_nodes[0] for node in writes if node.args)}
        slots = {node: slot for slot, node in enumerate(region.inputs)}
        self.steps: list[Step] = []
        for source in cut(region, self._symbols, refused):
            run, inputs, outputs = self._step_for(source)
            places = [slots.setdefault(node, len(slots)) for node in outputs]
            self.steps.append(Step(source, run, [slots[node] for node in inputs], places, []))
        self._blanks = [None] * (len(slots) - len(region.inputs))
        self._outputs = [slots[node] for node in region.outputs]
        read_later = set(self._outputs)
        for step in reversed(self.steps):
            step.dying.extend({*step.inputs, *step.outputs} - read_later)
            read_later.update(step.inputs)

    def _step_for(
        self, source: Node | Restride | Region
    ) -> tuple[Callable[..., Sequence[Any]], Sequence[Node], Sequence[Node]]:
        if isinstance(source, Region):
            return _Attempt(source, self._symbols, self._written), source.inputs, source.outputs
        if isinstance(source, Restride):
            return partial(_restrided, example_of(source.node)), source, source
        if is_size(source, self._symbols):
            size = self._symbols.dim_of(example_of(source))
            return lambda _, sizes: [sizes.of(size)], [], [source]
        return _in_pytorch(source), source.all_input_nodes, [source]

    def __call__(self, inputs: list[Any], outer: Sizes = _NO_SIZES) -> list[Any]:
        """The outputs. It empties `inputs`."""
        values, sizes = inputs + self._blanks, self._symbols.bind(inputs, outer)
        inputs.clear()
        for _, run, operands, outputs, dying in self.steps:
            results = run([*map(values.__getitem__, operands)], sizes)
            for slot, result in zip(outputs, results, strict=True):
                values[slot] = result
            results = result = None
            for slot in dying:
                values[slot] = None
        return [*map(values.__getitem__, self._outputs)]


class _Attempt:
    """A segment, until a lowering declines one of its nodes. It is then cut again around those."""

    def __init__(self, region: Region, symbols: Symbols, written: Set[Node]) -> None:
        self._recut = partial(Schedule, region, symbols, written=written)
        self.run: Segment | Schedule = Segment(region, symbols, written)

    def __call__(self, inputs: list[Any], sizes: Sizes) -> list[Any]:
        try:
            return self.run(inputs, sizes)
        except RefusedNodesError as refusal:
            self.run = self._recut(refusal.nodes)
        return self.run(inputs, sizes)


def _in_pytorch(node: Node) -> Callable[[list[Any], Sizes], list[Any]]:
    target, args, kwargs, inputs = node.target, node.args, node.kwargs, node.all_input_nodes
    if not kwargs and [*args] == inputs:
        return lambda values, _: [target(*values)]

    def run(values: list[Any], _: Sizes) -> list[Any]:
        value_of = dict(zip(inputs, values, strict=True)).__getitem__
        return [target(*map_arg(args, value_of), **map_arg(kwargs, value_of))]

    return run


def _restrided(example: Any, values: list[Any], _: Sizes) -> list[Any]:
    (value,) = values
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided or value.is_nested:
        return values
    order = dense_order(example)
    if order is None or value.permute(order).is_contiguous():
        return values
    return [
        torch.empty_permuted(value.shape, order, dtype=value.dtype, device=value.device).copy_(
            value
        )
    ]
