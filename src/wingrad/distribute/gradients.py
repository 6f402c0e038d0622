"""A backward pass whose gradients are summed over the ranks, in buckets, while it goes on."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from weakref import WeakValueDictionary

from wingrad.core.backward import leaf_gradients, leaves_of
from wingrad.core.dispatch import apply
from wingrad.core.mode import mode, no_grad
from wingrad.core.observation import within
from wingrad.core.tensor import Tensor
from wingrad.distribute.group import Group
from wingrad.errors import DistributedError
from wingrad.graph.ir import Value
from wingrad.nn import Parameter
from wingrad.ops.collectives import FINISH_ALL_REDUCE, START_ALL_REDUCE
from wingrad.ops.joining import cat

# Smaller ones pay more latency. Of a larger one, more is left when the backward pass has ended.
BUCKET_BYTES = 8 << 20


class Gradients:
    def __init__(self, group: Group) -> None:
        self._group, self._count = group, 0
        # By a number that is the same on all ranks.
        self._weights: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        # Other leaves, by their ids. One that comes again is no input, but is being trained.
        self._inputs: WeakValueDictionary[int, Tensor] = WeakValueDictionary()

    def include(self, weights: Sequence[Tensor]) -> None:
        known = set(map(id, self._weights.values()))
        for weight in (each for each in weights if id(each) not in known):
            self._weights[self._count] = weight
            self._count += 1

    def backward(self, loss: Tensor, seed: Tensor) -> None:
        is_idle = mode.recorder is None and not loss.requires_grad and not self._group.samples
        leaves = [] if is_idle else leaves_of(loss)
        used, what = self._used_by(leaves)
        reached = set(map(id, leaves))
        ready = {id(w): w.new_zeros(w.shape) for w in used if id(w) not in reached}
        summed, waiting, started = set(map(id, used)), deque(buckets(used[::-1])), []

        def start_those_that_are_full() -> None:
            while waiting and all(id(weight) in ready for weight in waiting[0]):
                bucket = waiting.popleft()
                flat = cat([ready.pop(id(weight)).reshape(-1) for weight in bucket])
                started.append(
                    (bucket, apply(START_ALL_REDUCE, flat, group=self._group, what=what))
                )

        with within("backward"), no_grad():
            for leaf, gradient in () if is_idle else leaf_gradients(loss, seed):
                if id(leaf) in summed:
                    ready[id(leaf)] = leaf.new_zeros(leaf.shape) if gradient is None else gradient
                    start_those_that_are_full()
                elif gradient is not None:  # an input, which is this rank's own
                    leaf._accumulate_grad(gradient)
            start_those_that_are_full()
            for bucket, flat in started:
                total = apply(FINISH_ALL_REDUCE, flat, group=self._group)
                pieces = total.split([weight.numel() for weight in bucket])
                for weight, piece in zip(bucket, pieces, strict=True):
                    weight._accumulate_grad(piece.reshape(weight.shape))

    def _used_by(self, leaves: Sequence[Tensor]) -> tuple[list[Tensor], str]:
        """The weights that any rank's loss depends on, and a name for that choice.

        The others keep a gradient of None, which an optimiser does not treat as it treats zeros.
        """
        recorder, numbers = mode.recorder, {}
        for number, weight in self._weights.items():
            if recorder is None or recorder.has_twin(weight):
                numbers[id(weight._current())] = number
        chosen = 0
        for leaf in (each for each in leaves if each.requires_grad):
            if id(leaf) in numbers:
                chosen |= 1 << numbers[id(leaf)]
            elif _is_parameter(leaf) or id(leaf) in self._inputs:
                raise DistributedError(
                    f"the loss depends on a parameter {leaf._spec} that is not replicated; make "
                    "it an nn.Parameter of a module, and pass that to strategy.replicate()"
                )
            elif recorder is None:
                self._inputs[id(leaf)] = leaf
        # A trace cannot ask. If the ranks differ there, the name of the sum gives them away.
        for others in self._group.gather(chosen, "a backward pass") if recorder is None else ():
            chosen |= others
        used = [w._current() for number, w in self._weights.items() if chosen >> number & 1]
        return used, f"the gradients of {len(used)} weights #{zlib.crc32(hex(chosen).encode()):x}"


def _is_parameter(leaf: Tensor) -> bool:
    is_traced = isinstance(leaf._data, Value)
    return leaf._data.node.kind == "parameter" if is_traced else isinstance(leaf, Parameter)


def buckets(weights: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    bucket: list[Tensor] = []
    size = 0
    for weight in weights:
        kind = weight.dtype, weight.device
        if bucket and (size >= BUCKET_BYTES or kind != (bucket[0].dtype, bucket[0].device)):
            yield bucket
            bucket, size = [], 0
        bucket.append(weight)
        size += weight.numel() * weight.dtype.itemsize
    yield from [bucket] if bucket else []
