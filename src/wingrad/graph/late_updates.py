"""A traced step's large optimiser updates, which wait until all else has run.

By then nothing can fail, and nothing reads the old weights, so the kernels may write over them.
"""

from __future__ import annotations

import signal
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod

from wingrad.core.device import CPU
from wingrad.core.op import Array
from wingrad.core.spare import LEAST_SPARE, giving_up
from wingrad.core.tensor import Tensor
from wingrad.graph.builder import value_of
from wingrad.graph.ir import Operation, Value, ancestors, made_by
from wingrad.graph.tracer import Source
from wingrad.ops.optimizer import ADAM_UPDATE, SGD_UPDATE


class LateUpdates:
    """Takes them out of what computes `outputs`. `written` has the sources that may be updated."""

    def __init__(self, outputs: Sequence[Value], written: Mapping[int, Source]) -> None:
        reads = Counter(value for node in ancestors(outputs) for value in node.inputs)
        writes = {(each.value, value_of(each.twin)): at for at, each in written.items()}
        self._outputs = outputs
        self._positions: dict[Operation, list[int]] = {}  # of the parameter, then of its state
        for node in filter(None, (made_by(value, SGD_UPDATE, ADAM_UPDATE) for value in outputs)):
            _, parameter, _, *state = node.inputs
            pairs = list(zip((parameter, *state), node.outputs, strict=True))
            is_large = parameter.spec.device == CPU and prod(parameter.spec.shape) >= LEAST_SPARE
            if is_large and all(pair in writes and not reads[pair[1]] for pair in pairs):
                self._positions[node] = [writes[pair] for pair in pairs]
        self.parameters = [positions[0] for positions in self._positions.values()]
        self.needs = [value for value in outputs if value.node not in self._positions]
        self.needs += [node.inputs[i] for node in self._positions for i in (0, 2)]

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Holds Ctrl-C back, which would leave some weights updated and others not."""
        is_main = threading.current_thread() is threading.main_thread()
        if not (self._positions and is_main and callable(signal.getsignal(signal.SIGINT))):
            yield
            return
        held = []
        handler = signal.signal(signal.SIGINT, lambda number, _: held.append(number))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, handler)
            if held:
                signal.raise_signal(signal.SIGINT)

    def finish(self, needed: Sequence[Array], tensors: Sequence[Tensor]) -> list[Array]:
        """All the outputs, from the arrays of `needs` and the tensor of each source."""
        known = dict(zip(self.needs, needed, strict=True))
        for node, positions in self._positions.items():
            coefficients, gradient = known[node.inputs[0]], known[node.inputs[2]]
            parameter, *state = replaced = [tensors[position] for position in positions]
            with giving_up(replaced):
                results = node.compute(
                    [coefficients, parameter._data, gradient, *(each._data for each in state)]
                )
            for tensor, result in zip(replaced, results, strict=True):
                tensor._data = result  # at once, so that old arrays do not pile up
            known.update(zip(node.outputs, results, strict=True))
        return [known[value] for value in self._outputs]
