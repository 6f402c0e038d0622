"""Holding every op of an imported model to the size limit, before its result is allocated."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from typing import Any

from wingrad.core.checking import checking_results
from wingrad.core.dim import known
from wingrad.core.mode import Symbol, mode
from wingrad.core.tensor import Tensor
from wingrad.graph.building.builder import Builder
from wingrad.onnx.tensors import require_size

# Their results are no larger than their inputs, so they need no guard of their own.
_VIEWS = frozenset({"permute", "reshape", "slice", "split"})


def limiting_eager_ops(inputs: Iterable[Any]) -> AbstractContextManager[None]:
    in_graph = (isinstance(x, Tensor) and isinstance(x._data, Symbol) for x in inputs)
    if mode.recorder or any(in_graph):
        return nullcontext()
    return checking_results(lambda spec: require_size(spec.shape, spec.dtype))


@contextmanager
def limiting_nodes(builder: Builder) -> Iterator[None]:
    """Check what the block adds to a graph, which has computed none of it yet."""
    before = len(builder.nodes)
    yield
    for node in islice(reversed(builder.nodes.values()), len(builder.nodes) - before):
        given = [value.spec for value in node.inputs]
        for spec in (value.spec for value in node.outputs):
            if known(*spec.shape) or not (spec in given or node.kind in _VIEWS or node.defines):
                require_size(spec.shape, spec.dtype)
