"""Gradients through a traced call, which stands on the tape as one step.

The call keeps the tape that its own ops left. A backward pass runs over that one as a traced call
in its turn, so hooks and custom gradients see the Python state of their own time.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from wingrad.core.backward import Region, ancestors, gradients_within
from wingrad.core.dim import Sizes, known
from wingrad.core.locks import write_lock
from wingrad.core.mode import Symbol, mode
from wingrad.core.op import Array, Call, Gradients, Keeps
from wingrad.core.spec import Spec
from wingrad.core.tape import Edge, Hook, Step, edge_key, tape
from wingrad.core.tensor import Tensor, placed, wrap
from wingrad.errors import AutogradError
from wingrad.graph.ir import Value
from wingrad.graph.tracing.folds import LayerTape, Leaves

if TYPE_CHECKING:
    from wingrad.graph.tracing.trace import Trace
    from wingrad.graph.tracing.tracer import Tracer


@dataclass
class Saved(Symbol):
    """What a call leaves for its backward pass. The tape keeps and frees it like an array."""

    trace: Trace
    inputs: Sequence[Array]
    values: Mapping[Value, Array]  # those that the latest backward pass has read
    sizes: Sizes


class History(Region):
    """The inner tape, from the edges of a call's results back to its leaves."""

    name = "a traced function"
    keeps_outputs: tuple[int, ...] | bool = False

    def __init__(
        self, edges: Sequence[Edge], steps: Sequence[Step], leaves: list[Tensor], names: list[int]
    ) -> None:
        """`steps` may be folded, and `leaves` lack the weights within those."""
        self._edges, self._leaves = edges, leaves
        skipped: dict[int, Spec] = {}
        for step in steps:
            if isinstance(step.op, LayerTape):
                skipped |= step.op.weights
                self._skipped_leaves: Leaves = step.attrs["leaves"]
        for name in skipped.keys() & names:
            del skipped[name]
        self._skipped, self._names = skipped, [*names, *skipped]
        self._numbers = {edge_key(edge): number for number, edge in enumerate(edges)}
        readers = steps if len(edges) > 1 else ()  # a lone result cannot feed another
        read = {edge_key(edge) for step in readers for edge in step.edges if edge}
        self.inner_outputs = [number for key, number in self._numbers.items() if key in read]
        self.keeps: Keeps = (len(self._names),)
        self.replays: dict[Any, Any] | None = None  # where Python need not run again

    @classmethod
    def behind(cls, edges: Sequence[Edge], name_of: Callable[[Tensor], int]) -> History | None:
        """None if a backward pass inside the call has freed the tape of every result."""
        steps, leaves = ancestors(edges, unfolds=False)
        freed: set[int] = set()
        for step in steps:
            if step.kept is None or (freed and any(e and id(e[0]) in freed for e in step.edges)):
                freed.add(id(step))
        edges = [*{edge_key(edge): edge for edge in edges if id(edge[0]) not in freed}.values()]
        if not edges:
            return None
        if freed:
            steps, leaves = ancestors(edges, unfolds=False)
        return cls(edges, steps, leaves, list(map(name_of, leaves)))

    def kept_values(self) -> list[Value]:
        """All that any backward pass can read."""
        found = (each for step in ancestors(self._edges)[0] for each in step.kept or ())
        return [*dict.fromkeys(each for each in found if isinstance(each, Value))]

    def taped(self, tensors: Sequence[Tensor], saved: Saved) -> Callable[[Edge | None], Any]:
        """Put the call on the tape. The result gives a tensor with the outer form of an edge."""
        outputs = [wrap(None, saved.sizes.of(_spec_of(edge))) for edge in self._edges]
        inputs = [*(tensors[name] for name in self._names), wrap(saved, outputs[0]._spec)]
        for at, each in enumerate(inputs[:-1]):
            if not each._requires_grad:  # it was frozen after its use
                inputs[at] = wrap(None, each._spec)
                inputs[at]._take_edge((each, 0))
        tape(self, inputs, outputs, {})  # type: ignore[arg-type]
        by_key = dict(zip(self._numbers, outputs, strict=True))
        return lambda edge: edge and by_key.get(edge_key(edge))

    def gradient(
        self, call: Call, *arrived: Tensor | None, hooks: Mapping[int, Sequence[Hook]]
    ) -> Gradients:
        if mode.grad_enabled or mode.recorder is not None:
            raise AutogradError(
                "the gradient of a traced function cannot be differentiated or traced again; take "
                "it inside the function, or call the function without wg.function"
            )
        saved: Saved = call.inputs[-1]._data
        pairs = [pair for pair in zip(self._edges, arrived, strict=True) if pair[1] is not None]
        seeds = [wrap(seed._array(), seed._spec) for _, seed in pairs if seed is not None]
        with write_lock:  # another thread's pass may be unfolding the same steps
            steps = ancestors(self._edges)[0]
        leaves = [*self._leaves, *(self._skipped_leaves.at(*x) for x in self._skipped.items())]
        wanted = [leaf for leaf, needed in zip(leaves, call.needs, strict=False) if needed]
        inner = [(self._edges[number], each) for number, each in hooks.items()]

        def backward(tracer: Tracer) -> list[Tensor | None]:
            edges = [edge for edge, _ in pairs]
            roots = [_root(tracer, *each) for each in zip(edges, seeds, strict=True)]
            with tracer.assuming():
                return gradients_within(roots, steps, wanted, inner)

        choice = (*(each is None for each in arrived), *call.needs)
        replays = None if hooks else self.replays
        found = iter(saved.trace.differentiate(backward, seeds, saved, replays, choice))
        return [next(found) if needed else None for needed in call.needs]


def _root(tracer: Tracer, edge: Edge, seed: Tensor) -> tuple[Edge, Tensor]:
    spec = None if known(*_spec_of(edge).shape) else _spec_of(edge)
    twin = tracer.argument(seed, lambda: "seed", spec)
    return edge, seed if spec is None else placed(twin._data, spec)


def _spec_of(edge: Edge) -> Spec:
    source, index = edge
    return source._spec if isinstance(source, Tensor) else source.specs[len(source.edges) + index]
