"""Spelling out the composite ops that have no native kernel, so that their parts can be fused."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from wingrad.backends.cpu.launches import is_native
from wingrad.core.composite import Composite, Expansion
from wingrad.core.device import CPU
from wingrad.core.mode import Recorder, no_grad, recording
from wingrad.core.op import Op
from wingrad.core.tensor import Tensor, wrap
from wingrad.errors import GraphError
from wingrad.graph.ir import Operation, Value
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program


class _Inliner(Recorder):
    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter

    def value_of(self, tensor: Tensor) -> Value:
        data = tensor._data
        return data if isinstance(data, Value) else self._rewriter.constant(data)

    def record(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        node = self._rewriter.apply(op, *map(self.value_of, inputs), **attrs).node
        return [wrap(value, value.spec) for value in node.outputs]


def expand_composites(program: Program) -> bool:
    return rewrite(program, _expand, again=True)


def _expand(node: Operation, rewriter: Rewriter) -> list[Value] | None:
    if not isinstance(node.op, Composite) or node.is_stable or node.output.spec.device != CPU:
        return None
    if node.op.stays_whole:
        return None
    if node.defines or is_native(node.op, [value.spec for value in node.inputs], node.attrs):
        return None
    return inlined(partial(node.op.expand, **node.attrs), node.inputs, rewriter)


def inlined(function: Expansion, inputs: Sequence[Value], rewriter: Rewriter) -> list[Value] | None:
    """The results of a function of tensors, whose ops become nodes."""
    inliner = _Inliner(rewriter)
    try:
        with recording(inliner), no_grad():
            results = function(*(wrap(value, value.spec) for value in inputs))
    except GraphError:  # it counts with a size, and so has to wait for the run
        rewriter.added.clear()
        return None
    return [*map(inliner.value_of, [results] if isinstance(results, Tensor) else results)]
