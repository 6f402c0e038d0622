"""A traced call's large optimiser updates and assignments, which wait until all else has run.

By then nothing can fail, and nothing reads the old values, so the kernels may write over them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from wingrad.core.op import Array
from wingrad.core.storage import apart_from
from wingrad.core.tensor import Tensor, wrap
from wingrad.graph.ir import Node, Value, ancestors, made_by
from wingrad.graph.running.stable import is_large_put, is_worth_donating
from wingrad.ops.optimizer import ADAM_UPDATE, SGD_UPDATE
from wingrad.ops.taking import PUT, checked_indices
from wingrad.ops.writes import update


def _replaced_inputs(node: Node) -> list[int]:
    """The positions of the inputs whose places its outputs can take."""
    if is_large_put(node):
        return [0]
    is_large = is_worth_donating(node.output.spec)
    is_update = made_by(node.output, SGD_UPDATE, ADAM_UPDATE)
    return [1, *range(3, len(node.inputs))] if is_update and is_large else []


class LateUpdates:
    """Takes them out of what computes `outputs`. `writes` has feeds by their old and new values."""

    def __init__(self, outputs: Sequence[Value], writes: Mapping[tuple[Value, Value], int]) -> None:
        reads = Counter(value for node in ancestors(outputs) for value in node.inputs)
        self._outputs = outputs
        self._feeds: dict[Node, dict[int, int]] = {}  # by the position of the input
        for node in dict.fromkeys(value.node for value in outputs):
            replaced = _replaced_inputs(node)
            pairs = {
                at: (node.inputs[at], new) for at, new in zip(replaced, node.outputs, strict=False)
            }
            if pairs and all(pair in writes and not reads[pair[1]] for pair in pairs.values()):
                self._feeds[node] = {at: writes[pair] for at, pair in pairs.items()}
        self.is_empty = not self._feeds
        self.parameters = [feeds[1] for feeds in self._feeds.values() if 1 in feeds]
        self.needs = [value for value in outputs if value.node not in self._feeds]
        for node, feeds in self._feeds.items():
            self.needs += [value for at, value in enumerate(node.inputs) if at not in feeds]

    def finish(self, needed: list[Array], tensors: Sequence[Tensor]) -> list[Array]:
        """All the outputs, from the arrays of `needs`, which it takes, and each feed's tensor."""
        known = dict(zip(self.needs, needed, strict=True))
        needed.clear()
        for node, feeds in self._feeds.items():
            if put := made_by(node.output, PUT):  # a bad index must change nothing
                indices = [known[value] for value in put.inputs[2:]]
                checked_indices(indices, put.output.spec.shape, put.attrs["lookup"])
            if 0 in feeds:
                known[node.inputs[1]] = apart_from(tensors[feeds[0]]._data, known[node.inputs[1]])
        for node, feeds in self._feeds.items():
            replaced = [tensors[position] for position in feeds.values()]
            update(replaced, partial(_compute, node, known, [*feeds]), may_copy=0 in feeds)
            known.update(zip(node.outputs, (each._data for each in replaced), strict=True))
        return [known[value] for value in self._outputs]


def _compute(
    node: Node, known: Mapping[Value, Array], positions: list[int], *old: Tensor
) -> list[Tensor]:
    given = {at: each._data for at, each in zip(positions, old, strict=True)}
    arrays = [given[at] if at in given else known[value] for at, value in enumerate(node.inputs)]
    pairs = zip(node.compute(arrays), node.outputs, strict=True)
    return [wrap(array, value.spec) for array, value in pairs]
