"""Gradients through a traced function, which stands on the tape as one step.

The backward graph is traced from the tape of the forward trace when it is first needed. Until then
the function runs fully fused and saves only its inputs, so inference pays nothing for a gradient
that nobody asks for; the first backward pass computes the forward values again.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wingrad.core.backward import ancestors as steps_behind
from wingrad.core.backward import grad
from wingrad.core.mode import Symbol, mode, recording
from wingrad.core.op import Array, Call, Gradients, Keeps
from wingrad.core.tape import tape
from wingrad.core.tensor import Tensor, wrap
from wingrad.errors import AutogradError
from wingrad.graph.builder import value_of
from wingrad.graph.executor import Options
from wingrad.graph.ir import Input, Value, ancestors
from wingrad.graph.program import Program, extract
from wingrad.graph.tracer import Tracer

Run = Callable[[Sequence[Array]], list[Array]]


class _Backward(NamedTuple):
    """For one choice of the results that have a gradient, and of the inputs that need one."""

    forward: Run  # gives the results, and then the values that `backward` reads
    backward: Run  # takes those values, and then the gradients of the results
    reached: list[int]  # the inputs whose gradients it gives


@dataclass
class _Saved(Symbol):
    """What a call leaves for its backward pass. The tape keeps and frees it like an array."""

    inputs: Sequence[Array]
    made_for: _Backward | None
    values: Sequence[Array]


class Derivative:
    name = "a traced function"
    keeps_outputs: tuple[int, ...] | bool = False

    def __init__(
        self,
        tracer: Tracer,
        results: Sequence[Tensor],
        live: list[int],
        program: Callable[[Sequence[Value]], Program],
        options: Options,
    ) -> None:
        self._tracer, self._results, self._live = tracer, results, live
        self._program, self._options = program, options
        self._forward_values = {v for node in tracer.nodes.values() for v in node.outputs}
        self._positions = [i for i, s in enumerate(tracer.sources) if s.leaf._requires_grad]
        self._backwards: dict[tuple[bool, ...], _Backward] = {}
        self._latest: _Backward | None = None
        self._lock = threading.Lock()
        self.keeps: Keeps = (len(self._positions),)
        self.gradient: Callable[..., Gradients] | None = self._gradient
        # A rank must not repeat a sum that the others do not, so one backward graph serves all.
        self._universal: _Backward | None = None
        if any(node.communicates for node in tracer.nodes.values()):
            everything = [results[i] for i in live], [True] * len(self._positions)
            self._latest = self._universal = self._trace_backward(*everything)

    def run(self, forward: Run, arrays: Sequence[Array], tensors: Sequence[Tensor]) -> list[Tensor]:
        """The results for the program's inputs, taped as coming from the sources' `tensors`."""
        latest = self._latest
        computed = (latest.forward if latest else forward)(arrays)
        results = list(map(wrap, computed, (result._spec for result in self._results)))
        saved = wrap(_Saved(arrays, latest, computed[len(results) :]), results[0]._spec)
        inputs = [*(tensors[position] for position in self._positions), saved]
        tape(self, inputs, [results[position] for position in self._live], {})
        return results

    def _gradient(self, call: Call, *arrived: Tensor | None) -> Gradients:
        if mode.grad_enabled or mode.recorder is not None:
            raise AutogradError(
                "the gradient of a traced function cannot be differentiated or traced again; take "
                "it inside the function, or call the function without wg.function"
            )
        saved: _Saved = call.inputs[-1]._data
        if (chosen := self._universal) is None:
            chosen = self._backward_for(arrived, call.needs)
        else:
            pairs = zip(arrived, call.outputs, strict=True)
            arrived = tuple(y.new_zeros(y.shape) if given is None else given for given, y in pairs)
        values = saved.values
        if saved.made_for is not chosen:
            values = chosen.forward(saved.inputs)[len(self._results) :]
        seeds = [gradient._array() for gradient in arrived if gradient is not None]
        gradients: list[Tensor | None] = [None] * len(call.inputs)
        for index, array in zip(chosen.reached, chosen.backward([*values, *seeds]), strict=True):
            gradients[index] = wrap(array, call.inputs[index]._spec)
        return gradients

    def _backward_for(self, arrived: Sequence[Tensor | None], needs: Sequence[bool]) -> _Backward:
        with self._lock:
            choice = (*(gradient is not None for gradient in arrived), *needs)
            if choice not in self._backwards:
                self._backwards[choice] = self._trace_backward(arrived, needs)
            self._latest = self._backwards[choice]
            return self._latest

    def _trace_backward(self, arrived: Sequence[Tensor | None], needs: Sequence[bool]) -> _Backward:
        tracer = self._tracer
        roots = [
            self._results[i] for i, g in zip(self._live, arrived, strict=True) if g is not None
        ]
        wanted = [index for index, is_needed in enumerate(needs) if is_needed]
        leaves = [tracer.sources[self._positions[index]].leaf for index in wanted]
        for leaf in leaves:
            leaf._hooks = None  # the backward pass outside runs them
        with recording(tracer), tracer.scope("backward"):
            seeds = [tracer.add(Input(tracer.origin("seed"), r._spec, "seed"))[0] for r in roots]
            found = grad(roots, leaves, seeds, retain_graph=True, allow_unused=True)
            reached = {i: value_of(g) for i, g in zip(wanted, found, strict=True) if g is not None}
        outputs = list(reached.values())
        read = [v for node in ancestors(outputs, self._forward_values) for v in node.inputs]
        kept = [value for value in dict.fromkeys(read + outputs) if value in self._forward_values]
        inputs = {
            value: Input(value.node.origin, value.spec, "saved").output
            for value in [*kept, *map(value_of, seeds)]
        }
        return _Backward(
            self._options.compile(self._program([*map(value_of, self._results), *kept])),
            self._options.compile(extract(inputs, outputs)),
            list(reached),
        )


def differentiable(results: Sequence[Tensor]) -> list[int]:
    """The positions of the results whose tape is whole. A backward pass inside has freed others."""
    return [
        position
        for position, result in enumerate(results)
        if result._edge is not None
        and all(step.kept is not None for step in steps_behind([result._edge])[0])
    ]
