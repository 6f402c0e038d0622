"""The shortest way through a call that skips Python: from arrays to a program and back.

It serves inference on plain arguments, where a small model takes less time than looking for the
tensors among them would.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from operator import call, is_
from typing import Any
from weakref import ref

import numpy as np

from wingrad.core.dim import Sizes, UnmetGuardError, known
from wingrad.core.op import Array
from wingrad.core.precision import allows_tf32
from wingrad.core.storage import shared
from wingrad.core.strides import resized
from wingrad.core.tensor import Tensor, wrap
from wingrad.core.views import held
from wingrad.graph.tracing.arguments import is_anonymous, is_borrowable
from wingrad.graph.tracing.replay import Replay, traits
from wingrad.ops.convolution import current_conv_algorithm

_MOST_SHORTCUTS = 256
_MOST_COPIED = 1 << 15  # bytes; to copy fewer takes less time than to mark them as shared

MISSED = object()


class _Shortcut:
    """A built-in module takes no gradient here, so of its weights only the values matter."""

    def __init__(self, replay: Replay, sizes: Sizes, is_built_in: bool) -> None:
        places = replay.outcome.plain_places()
        assert places is not None
        self._replay, self._sizes, self._is_built_in = replay, sizes, is_built_in
        self._places = [(*place, known(*place[1].shape)) for place in places]

    def run(self, arrays: list[Array]) -> Any:
        replay, sizes = self._replay, self._sizes
        weights = [*map(held, replay.found)]
        # An array never changes, so a weight that still holds its own is still as it was checked.
        if not (replay.is_current() and all(map(is_, weights, map(call, replay.checked)))):
            return MISSED
        if not (self._is_built_in or replay.finds_the_same()):
            return MISSED
        try:
            sizes = replay.guards.watching(sizes) if replay.trace.defined else sizes
            results = replay.trace.forward()(arrays + weights, sizes)
        except UnmetGuardError:
            return MISSED
        made = []
        for output, spec, strides, is_fixed in self._places:
            array = results[output]
            made.append(tensor := wrap(array, spec if is_fixed else spec.with_shape(array.shape)))
            if strides:
                tensor._strides = strides if is_fixed else resized(array.shape, strides)
        return replay.result((), made)


class Shortcuts:
    """Those of one function, for calls without gradients."""

    def __init__(self) -> None:
        self._known: dict[Hashable, _Shortcut] = {}

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The call's result, or `MISSED`."""
        if not self._known:
            return MISSED
        given = (*args, *kwargs.values()) if kwargs else args
        if (shortcut := self._known.get(_key(given, kwargs))) is None:
            return MISSED
        return shortcut.run([*map(_array_of, given)])

    def add(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        sizes: Sizes,
        is_built_in: bool,
        replay: Replay,
    ) -> None:
        """For a call that `replay` has just served."""
        if not replay.only_computes:
            return
        if not replay.checked:
            replay.rest_weights()
        replay.checked = [ref(held(each)) for each in replay.found]
        if (key := _key((*args, *kwargs.values()), kwargs)) is None:
            return
        known = self._known
        known[key] = _Shortcut(replay, sizes, is_built_in)
        for oldest in [*known][:-_MOST_SHORTCUTS] if len(known) > _MOST_SHORTCUTS else ():
            known.pop(oldest, None)

    def clear(self) -> None:
        self._known = {}


def _key(given: Sequence[Any], names: dict[str, Any]) -> Hashable:
    """None unless each argument is an array, or a tensor of its own that is only its values."""
    key: list[Any] = [current_conv_algorithm(), allows_tf32(), *names]
    tensors = set()
    for each in given:
        if type(each) is np.ndarray and is_borrowable(each):
            key.append((each.shape, each.dtype))
        elif type(each) is Tensor and id(each) not in tensors and is_anonymous(each):
            tensors.add(id(each))
            key.append(traits(each))
        else:
            return None
    return tuple(key)


def _array_of(argument: Any) -> Any:
    if type(argument) is Tensor:
        return argument._data
    return argument.copy() if argument.nbytes <= _MOST_COPIED else shared(argument)
