"""A recorded loop: its node, and its gradient, which is a loop that runs the other way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from wingrad.core.backward import ancestors as steps_behind
from wingrad.core.dim import fresh_dim
from wingrad.core.dispatch import apply_multi
from wingrad.core.dtype import bool_, int64
from wingrad.core.mode import mode
from wingrad.core.op import Call, Gradients, Keeps
from wingrad.core.spec import Spec
from wingrad.core.tape import edge_of, tape
from wingrad.core.tensor import Tensor
from wingrad.errors import AutogradError
from wingrad.graph.building.builder import value_of
from wingrad.graph.control.bodies import BodyBuilder, Scope, body_gradients, shaped
from wingrad.graph.control.nodes import LOOP
from wingrad.graph.ir import ancestors
from wingrad.graph.running.compiling import Options
from wingrad.ops.creation import full, graph_of
from wingrad.ops.joining import stack


@dataclass(frozen=True)
class Loop:
    """A body, by its inputs and its results. Both lists begin with the states."""

    scope: Scope
    states: Sequence[Tensor]
    slices: Sequence[Tensor]  # of the scanned tensors
    others: Sequence[Tensor]  # the same at each trip
    next_states: Sequence[Tensor]
    rows: Sequence[Tensor]  # which are stacked
    goes_on: Tensor | None = None
    length: Any = None  # the number of trips, unless only a run can tell it
    reverse: bool = False
    pads: bool = False
    cropped: int = 0

    @property
    def inputs(self) -> list[Tensor]:
        return [*self.states, *self.slices, *self.others]

    @property
    def results(self) -> list[Tensor]:
        return [*self.next_states, *self.rows]

    def apply(
        self, count: Tensor, first: Tensor | None, arguments: Sequence[Tensor]
    ) -> list[Tensor]:
        """The last states and the stacks, after at most `count` trips, or none unless `first`."""
        test = [] if self.goes_on is None else [self.goes_on]
        body, sizes = self.scope.subprogram(self.inputs, [*test, *self.results])
        length = fresh_dim() if self.length is None else self.length
        specs = [self._outer_spec(each) for each in self.states]
        specs += [x._spec.with_shape((length, *self._outer_spec(x).shape)) for x in self.rows]
        trips, *outputs = apply_multi(
            LOOP,
            count,
            full((), True, dtype=bool_) if first is None else first,
            *arguments,
            body=body,
            key=body.key,
            sizes=sizes,
            states=len(self.states),
            scanned=len(self.slices),
            is_tested=bool(test),
            reverse=self.reverse,
            pads=self.pads,
            cropped=self.cropped,
            results=tuple(specs),
            options=Options(),
        )
        if mode.grad_enabled and any(needs := [each.requires_grad for each in arguments]):
            rule = _Rule(self, self.varying(needs))
            inputs = [trips, *(each._current() for each in arguments)]
            tape(rule, inputs, [outputs[at] for at in rule.taped], {})  # type: ignore[arg-type]
        return outputs

    def _outer_spec(self, inner: Tensor) -> Spec:
        shape = (fresh_dim() if self.scope.is_inner(size) else size for size in inner.shape)
        return inner._spec.with_shape(tuple(shape))

    def growing_axes(self, state: int) -> list[int]:
        return [axis for axis, n in enumerate(self.states[state].shape) if self.scope.is_inner(n)]

    def sources(self) -> list[set[int]]:
        """For each result, the inputs to which its gradient goes in one trip."""
        places = {id(leaf): at for at, leaf in enumerate(self.inputs)}
        leaves = (steps_behind(filter(None, [edge_of(each)]))[1] for each in self.results)
        return [{places[id(leaf)] for leaf in each if id(leaf) in places} for each in leaves]

    def varying(self, needs: Sequence[bool]) -> list[int]:
        """The results that follow, after some number of trips, from the inputs in `needs`."""
        sources, count = self.sources(), len(self.states)
        reached = {at for at, needed in enumerate(needs) if needed}
        while new := {at for at in range(count) if sources[at] & reached} - reached:
            reached |= new
        rows = [at for at in range(count, len(sources)) if sources[at] & reached]
        return [*(at for at in range(count) if at in reached), *rows]


@dataclass
class _Rule:
    loop: Loop
    taped: Sequence[int]  # among the loop's results

    name = "while_loop"
    keeps: Keeps = True
    keeps_outputs: tuple[int, ...] | bool = False

    def gradient(self, call: Call, *arrived: Tensor | None) -> Gradients:
        (trips, *arguments), needs = call.inputs, call.needs[1:]
        pairs = zip(self.taped, arrived, strict=True)
        given = {at: gradient for at, gradient in pairs if gradient is not None}
        with graph_of(trips):
            found = _gradients(self.loop, trips, arguments, needs, given)
        return [None, *map(found.get, range(len(arguments)))]


def _gradients(
    loop: Loop,
    trips: Tensor,
    arguments: Sequence[Tensor],
    needs: Sequence[bool],
    given: dict[int, Tensor],
) -> dict[int, Tensor]:
    """By the places of the arguments, from `given`, by the places of the results.

    The states of the reverse loop are the gradients of the states, and a sum for each tensor that
    all trips share. It scans the states that each trip began with, the tensors that were scanned,
    and the gradients of the stacks. Its rows are the gradients of the slices.
    """
    inputs, states = loop.inputs, len(loop.states)
    shared = states + len(loop.slices)
    carried, reached = _carried(loop, needs, given)
    stacked = [at for at in given if at >= states]
    sliced = [at for at in range(states, shared) if needs[at] and at in reached]
    summed = [at for at in range(shared, len(inputs)) if needs[at] and at in reached]
    if loop.pads or loop.cropped:
        raise AutogradError(
            "in a graph, a loop whose state changes shape has no second derivative; keep a tensor "
            "of the final shape in the state, and write each trip's part into it"
        )

    with BodyBuilder(loop.scope) as builder:
        seeds = [builder.state_input(inputs[at]._spec, loop.growing_axes(at)) for at in carried]
        sums = [builder.input("sum", inputs[at]._spec, True) for at in summed]
        row_seeds = [builder.input("seed", slice_spec(given[at]), True) for at in stacked]
        results = [loop.results[at] for at in (*carried, *stacked)]
        wanted = [*carried, *summed, *sliced]
        parts = body_gradients(results, [*seeds, *row_seeds], (inputs[at] for at in wanted))
        for at, total in enumerate(sums, len(carried)):
            parts[at] = total + parts[at]
        ragged = [at for at in range(states) if loop.growing_axes(at)]
        shapes = [stack([full((), n, dtype=int64) for n in inputs[at].shape]) for at in ragged]
        shape_slices = [builder.input("shape", each._spec, False) for each in shapes]
    found = builder.read_only_captures()

    # The loop runs again for its states, so that one whose gradient is never taken keeps nothing.
    nodes = set(ancestors(map(value_of, parts)))
    read = [*ragged, *(at for at in range(states) if value_of(inputs[at]).node in nodes)]
    history = [inputs[at] for at in dict.fromkeys(read)]
    again = replace(loop, rows=[*history, *shapes], goes_on=None, pads=bool(ragged))
    outputs = again.apply(trips, None, arguments) if history else arguments[:states]
    stacks, tables = outputs[states : states + len(history)], outputs[states + len(history) :]

    scanned = [*stacks, *arguments[states:shared], *(given[at] for at in stacked), *tables]
    reverse = Loop(
        loop.scope,
        [*seeds, *sums],
        [*history, *loop.slices, *row_seeds, *shape_slices],
        [*loop.others, *(each.leaf for each in found)],
        parts[: len(seeds) + len(sums)],
        parts[len(seeds) + len(sums) :],
        length=scanned[0].shape[0] if scanned else loop.length,
        reverse=not loop.reverse,
        cropped=len(ragged),
    )
    initial = [given[at] if at in given else _zeros_like(outputs[at]) for at in carried]
    initial += [_zeros_like(arguments[at]) for at in summed]
    constant = [*arguments[shared:], *(each.outer for each in found)]
    gradients = reverse.apply(trips, None, [*initial, *scanned, *constant])
    return {at: shaped(x, arguments[at].shape) for at, x in zip(wanted, gradients, strict=True)}


def _carried(loop: Loop, needs: Sequence[bool], given: Iterable[int]) -> tuple[list[int], set[int]]:
    """The states that lie between `needs` and `given`, and all the inputs that `given` reach.

    Any other state must stay out, since its gradient of zero may turn into a NaN on the way.
    """
    sources, count = loop.sources(), len(loop.states)
    results = set(given)
    while new := {at for each in results for at in sources[each] if at < count} - results:
        results |= new
    carried = [at for at in loop.varying(needs) if at < count and at in results]
    return carried, set().union(*(sources[at] for at in results))


def slice_spec(scanned: Tensor) -> Spec:
    return scanned._spec.with_shape(scanned.shape[1:])


def _zeros_like(tensor: Tensor) -> Tensor:
    return tensor.new_zeros(tensor.shape)
