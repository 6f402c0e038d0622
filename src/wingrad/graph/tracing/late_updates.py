"""A traced step's large optimiser updates, which wait until all else has run.

By then nothing can fail, and nothing reads the old weights, so the kernels may write over them.
"""

from __future__ import annotations

import signal
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod

from wingrad.core.device import CPU
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, wrap
from wingrad.graph.ir import Operation, Value, ancestors, made_by
from wingrad.ops.optimizer import ADAM_UPDATE, SGD_UPDATE
from wingrad.ops.writes import LEAST_DONATED, update


class LateUpdates:
    """Takes them out of what computes `outputs`. `writes` has each feed that may be updated,
    by its old and its new value.
    """

    def __init__(self, outputs: Sequence[Value], writes: Mapping[tuple[Value, Value], int]) -> None:
        reads = Counter(value for node in ancestors(outputs) for value in node.inputs)
        self._outputs = outputs
        self._positions: dict[Operation, list[int]] = {}  # of the parameter, then of its state
        for node in filter(None, (made_by(value, SGD_UPDATE, ADAM_UPDATE) for value in outputs)):
            _, parameter, _, *state = node.inputs
            pairs = list(zip((parameter, *state), node.outputs, strict=True))
            is_large = parameter.spec.device == CPU and prod(parameter.spec.shape) >= LEAST_DONATED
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
        """All the outputs, from the arrays of `needs` and the tensor of each feed."""
        known = dict(zip(self.needs, needed, strict=True))
        for node, positions in self._positions.items():
            coefficients, gradient = known[node.inputs[0]], known[node.inputs[2]]
            replaced = [tensors[position] for position in positions]
            update(replaced, partial(_compute, node, coefficients, gradient))
            known.update(zip(node.outputs, (each._data for each in replaced), strict=True))
        return [known[value] for value in self._outputs]


def _compute(node: Operation, coefficients: Array, gradient: Array, *old: Tensor) -> list[Tensor]:
    parameter, *state = (each._data for each in old)
    results = node.compute([coefficients, parameter, gradient, *state])
    return [wrap(array, value.spec) for array, value in zip(results, node.outputs, strict=True)]
