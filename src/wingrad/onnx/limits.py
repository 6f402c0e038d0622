"""Holding every op of an imported model to the size limit, before its result is allocated."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from typing import Any

from wingrad.core.dispatch import apply_multi
from wingrad.core.mode import Recorder, Symbol, mode, recording
from wingrad.core.op import Op, plan
from wingrad.core.tensor import Tensor
from wingrad.graph.builder import Builder
from wingrad.onnx.tensors import require_size


class _Limited(Recorder):
    """Records nothing. It runs each op at once, if the result fits."""

    def record(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        outputs = plan(op, *[x._spec for x in inputs], **attrs).outputs
        for spec in outputs if isinstance(outputs, list) else [outputs]:
            require_size(spec.shape, spec.dtype)
        # `apply` tapes what a recorder returns. Small ops have no time for context managers.
        is_taping, mode.grad_enabled, mode.recorder = mode.grad_enabled, False, None
        try:
            return apply_multi(op, *inputs, **attrs)
        finally:
            mode.grad_enabled, mode.recorder = is_taping, self


def limiting_eager_ops(inputs: Iterable[Any]) -> AbstractContextManager[None]:
    in_graph = (isinstance(x, Tensor) and isinstance(x._data, Symbol) for x in inputs)
    return nullcontext() if mode.recorder or any(in_graph) else recording(_Limited())


@contextmanager
def limiting_nodes(builder: Builder) -> Iterator[None]:
    """Check what the block adds to a graph, which has computed none of it yet."""
    before = len(builder.nodes)
    yield
    for node in islice(reversed(builder.nodes.values()), len(builder.nodes) - before):
        for value in node.outputs:
            require_size(value.spec.shape, value.spec.dtype)
