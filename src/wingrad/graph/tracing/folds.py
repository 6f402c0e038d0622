"""The tape of a skipped layer. It is one step until a backward pass walks it, which few do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any

from wingrad.core.backward import Fold, ancestors
from wingrad.core.op import Gradients, Keeps
from wingrad.core.spec import Spec
from wingrad.core.tape import Edge, Step, edge_key, tick
from wingrad.core.tensor import Tensor, wrap
from wingrad.graph.tracing.twins import Twin


class Leaves:
    """One call's leaves for the weights of skipped layers, by their positions among its feeds."""

    def __init__(self, twin_at: Callable[[int], Tensor]) -> None:
        self._twin_at: Callable[[int], Tensor] | None = twin_at
        self._known: dict[int, Tensor] = {}

    def at(self, position: int, spec: Spec) -> Tensor:
        if self._twin_at is not None:
            return self._twin_at(position)
        return self._known.setdefault(position, wrap(None, spec))

    def close(self, twins: Iterable[Twin]) -> None:
        """The call has ended. A weight that got no twin in it needs only an identity."""
        self._twin_at, self._known = None, {twin.position: twin for twin in twins}


class LayerTape(Fold):
    """The steps that a layer taped once. Their edges are numbers, in a list of all that they read:
    None, the arguments' edges, the weights' leaves, and then each step's outputs.
    """

    name = "a built-in layer"
    gradient: Callable[..., Gradients] | None = None
    keeps: Keeps = False
    keeps_outputs: tuple[int, ...] | bool = False

    def __init__(self, steps: Sequence[Step], weights: Sequence[Twin], specs: list[Spec]) -> None:
        self.weights = {twin.position: twin._spec for twin in weights}
        self._steps, self._specs = steps, specs

    @classmethod
    def behind(
        cls, result: Tensor, arguments: Sequence[Edge | None], specs: list[Spec], since: float
    ) -> LayerTape | None:
        """From the steps that are later than `since`. None if they read any other history."""
        if result._edge is None:  # a leaf that the layer has handed back
            return None
        found, leaves = ancestors([result._edge], since)
        steps = [copy(step) for step in found if step.time > since]
        given = [edge_key(edge) for edge in arguments if edge]
        if not steps or result._edge[1] != 0 or len(set(given)) < len(given):
            return None
        weights = [x for x in leaves if isinstance(x, Twin) and edge_key((x, 0)) not in given]
        outputs = [(step, i) for step in found[-len(steps) :] for i in range(step.output_count)]
        read = [None, *arguments, *((twin, 0) for twin in weights), *outputs]
        numbers = {edge and edge_key(edge): number for number, edge in enumerate(read)} | {None: 0}
        for step in steps:
            edges: list[Any] = [numbers.get(edge and edge_key(edge)) for edge in step.edges]
            if step.hooks or None in edges:
                return None
            step.edges = edges
        return cls(steps, weights, [*specs, result._spec])

    def folded(self, arguments: list[Edge | None], leaves: Leaves) -> Edge:
        """The edge of the layer's result, in a call that skips it."""
        step = Step()
        step.op, step.attrs, step.hooks, step.time = self, {"leaves": leaves}, None, tick()
        step.edges, step.specs, step.kept = arguments, self._specs, []
        return step, 0

    def unfold(self, last: Step) -> None:
        leaves: Leaves = last.attrs["leaves"]
        read = [None, *last.edges, *((leaves.at(*each), 0) for each in self.weights.items())]
        for number, model in enumerate(self._steps, 1 - len(self._steps)):
            step = Step() if number else last
            if number:
                step.hooks, step.time = None, last.time + number / len(self._steps)
            step.attrs, step.specs, step.kept = model.attrs, model.specs, model.kept
            step.op, step.edges = model.op, [read[at] for at in model.edges]  # type: ignore[call-overload]
            read += [(step, index) for index in range(step.output_count)]
