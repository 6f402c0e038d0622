"""Running a region's steps in turn, and letting go of each value after its last reader."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from wingrad.core.dim import Sizes
from wingrad.interop.aten.nodes import example_of, is_operator, name_of
from wingrad.interop.aten.registry import aten
from wingrad.interop.aten.symbols import Symbols
from wingrad.interop.compiling.cutting import (
    Region,
    Restride,
    cut,
    has_effects,
    is_size,
    why_not_lowered,
)
from wingrad.interop.compiling.segment import Segment
from wingrad.interop.compiling.translation import RefusedNodesError, reason_of
from wingrad.interop.labels import PYTORCH, Label
from wingrad.interop.tensors import dense_order

_NO_SIZES = Sizes()


_Run = Callable[[list[Any], Sizes], Sequence[Any]]


class _Step(NamedTuple):
    run: _Run
    inputs: list[int]
    outputs: list[int]
    dying: list[int]


class Schedule:
    """refused: nodes to leave to PyTorch although the table has their operators, with reasons."""

    def __init__(
        self,
        region: Region,
        outer: Symbols | None = None,
        refused: Mapping[Node, str] = {},
        written: Set[Node] = frozenset(),
    ) -> None:
        self._symbols, self._refused = Symbols([*map(example_of, region.inputs)], outer), refused
        writes = filter(has_effects, region.nodes)
        self._written = {*written, *(each for node in writes for each in node.all_input_nodes[:1])}
        slots = {node: slot for slot, node in enumerate(region.inputs)}
        self._steps: list[_Step] = []
        for source in cut(region, self._symbols, refused):
            run, inputs, outputs = self._step_for(source)
            places = [slots.setdefault(node, len(slots)) for node in outputs]
            self._steps.append(_Step(run, [slots[node] for node in inputs], places, []))
        self._blanks = [None] * (len(slots) - len(region.inputs))
        self._outputs = [slots[node] for node in region.outputs]
        read_later = set(self._outputs)
        for step in reversed(self._steps):
            step.dying.extend({*step.inputs, *step.outputs} - read_later)
            read_later.update(step.inputs)

    def _step_for(
        self, source: Node | Restride | Region
    ) -> tuple[_Run, Sequence[Node], Sequence[Node]]:
        if isinstance(source, Region):
            return _Attempt(source, self._symbols, self._written), source.inputs, source.outputs
        if isinstance(source, Restride):
            return partial(_restrided, example_of(source.node)), source, source
        if is_size(source, self._symbols):
            size = self._symbols.dim_of(example_of(source))
            return lambda _, sizes: [sizes.of(size)], [], [source]
        counts = is_operator(source) and source.target is not aten.copy_.default
        reason = (self._refused.get(source) or why_not_lowered(source)) if counts else None
        label = Label(PYTORCH, name_of(source), reason or "")
        return _in_pytorch(source, label), source.all_input_nodes, [source]

    def __call__(self, inputs: list[Any], outer: Sizes = _NO_SIZES) -> list[Any]:
        """The outputs. It empties `inputs`."""
        values, sizes = inputs + self._blanks, self._symbols.bind(inputs, outer)
        inputs.clear()
        for run, operands, outputs, dying in self._steps:
            results = run([*map(values.__getitem__, operands)], sizes)
            for at, slot in enumerate(outputs):
                values[slot] = results[at]
            del results  # the slots alone keep values alive
            for slot in dying:
                values[slot] = None
        return [*map(values.__getitem__, self._outputs)]


class _Attempt:
    """A segment, until a lowering declines one of its nodes. It is then cut again around those."""

    def __init__(self, region: Region, symbols: Symbols, written: Set[Node]) -> None:
        self._region, self._recut = region, partial(Schedule, region, symbols, written=written)
        self._run: _Run = Segment(region, symbols, written)

    def __call__(self, inputs: list[Any], sizes: Sizes) -> Sequence[Any]:
        if not isinstance(run := self._run, Segment):
            return run(inputs, sizes)
        try:
            return run(inputs, sizes)
        except RefusedNodesError as refusal:
            self._run = self._recut(refusal.reasons)
            return self._run(inputs, sizes)
        except MemoryError:
            raise
        except Exception as error:
            reason = reason_of(error)
        # A segment changes nothing, so PyTorch can try it. Bad input then gets PyTorch's own error.
        run = self._recut(dict.fromkeys(self._region.nodes, reason))
        results, self._run = run(inputs, sizes), run
        warnings.warn(f"Wingrad leaves a part of this model to PyTorch: {reason}", stacklevel=1)
        return results


def _in_pytorch(node: Node, label: Label) -> _Run:
    target, args, kwargs, inputs = node.target, node.args, node.kwargs, node.all_input_nodes
    is_plain = not kwargs and [*args] == inputs

    def run(values: list[Any], _: Sizes) -> list[Any]:
        with label.range():
            if is_plain:
                return [target(*values)]
            value_of = dict(zip(inputs, values, strict=True)).__getitem__
            return [target(*map_arg(args, value_of), **map_arg(kwargs, value_of))]

    return run


def _restrided(example: Any, values: list[Any], _: Sizes) -> list[Any]:
    (value,) = values
    if not isinstance(example, torch.Tensor) or not isinstance(value, torch.Tensor):
        return values
    if value.layout is not torch.strided or value.is_nested:
        return values
    order = dense_order(example)
    if order is None or value.permute(order).is_contiguous():
        return values
    return [
        torch.empty_permuted(value.shape, order, dtype=value.dtype, device=value.device).copy_(
            value
        )
    ]
