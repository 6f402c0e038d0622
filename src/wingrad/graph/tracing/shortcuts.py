"""The shortest way through a call that skips Python: from arrays to a program and back.

It serves inference on plain arguments, where a small model takes less time than looking for the
tensors among them would.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.dim import Sizes, UnmetGuardError, known, name_of
from wingrad.core.op import Array
from wingrad.core.precision import allows_tf32, current_conv_algorithm
from wingrad.core.spec import Shape, Spec
from wingrad.core.storage import shared
from wingrad.core.strides import Strides, resized
from wingrad.core.tensor import Tensor, wrap
from wingrad.errors import WingradError
from wingrad.graph.tracing.arguments import Arguments, is_anonymous, is_borrowable
from wingrad.graph.tracing.replay import Replay, traits

_MOST_SHORTCUTS = 256
_MOST_FAMILIES = 4
_MOST_COPIED = 1 << 15  # bytes; to copy fewer takes less time than to mark them as shared

MISSED = object()


class _Shortcut:
    """A built-in module takes no gradient here, so of its weights only the values matter."""

    def __init__(self, replay: Replay, sizes: Sizes, is_built_in: bool) -> None:
        places = replay.outcome.plain_places()
        assert places is not None
        self._replay, self._sizes, self._is_built_in = replay, sizes, is_built_in
        self._places = [(*place, known(*place[1].shape)) for place in places]

    def at_sizes(self, sizes: Sizes) -> _Shortcut | None:
        """None if its trace does not serve them."""
        with suppress(WingradError):  # the longer way has the error's proper context
            if self._replay.guards.hold_for(sizes):
                other = copy(self)
                other._sizes = sizes
                return other
        return None

    def run(self, arrays: list[Array]) -> Any:
        replay, sizes = self._replay, self._sizes
        weights = replay.watch.arrays or replay.noted_weights()
        if weights is None or not replay.is_current():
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


class _Key(NamedTuple):
    kinds: Hashable  # all that a trace has taken for granted, but for the sizes
    layouts: tuple[tuple[Shape, Strides], ...]


class _Family(NamedTuple):
    """The shortcuts of a trace on Dims, of which `example` is one."""

    key: _Key
    free_shapes: Sequence[Shape | None]  # for each argument that has Dims
    example: _Shortcut

    def member(self, key: _Key) -> _Shortcut | None:
        sizes = Sizes()
        for free, own, given in zip(self.free_shapes, self.key.layouts, key.layouts, strict=True):
            if not (given == own if free is None else _bind(free, given[0], sizes)):
                return None
        return self.example.at_sizes(sizes)


def _bind(free: Shape, shape: Shape, sizes: Sizes) -> bool:
    """Whether `shape` fits. An empty axis and a batch of one may have traces of their own."""
    for axis, (wanted, size) in enumerate(zip(free, shape, strict=False)):
        if name := type(wanted) is not int and name_of(wanted):
            wanted = sizes.setdefault(name, size) if size > (axis == 0) else -1
        if wanted != size:
            return False
    return len(free) == len(shape)


class Shortcuts:
    """Those of one function, for calls without gradients."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], _Shortcut] = {}
        self._families: list[_Family] = []

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The call's result, or `MISSED`."""
        if not self._known:
            return MISSED
        given, form = _spread(args, kwargs)
        if (key := _key(given, form)) is None:
            return MISSED
        shortcut = self._known.get(key) or self._derive(_Key(*key))
        return shortcut.run([*map(_array_of, given)]) if shortcut else MISSED

    def add(
        self,
        arguments: Arguments,
        specs: Mapping[int, Spec],
        sizes: Sizes,
        is_built_in: bool,
        replay: Replay,
    ) -> None:
        """For a call that `replay` has just served. `specs` has some tensors' Dims, by id."""
        if not replay.only_computes:
            return
        replay.note_weights()
        if (key := _key(*_spread(*arguments.given))) is None:
            return
        self._remember(key, shortcut := _Shortcut(replay, sizes, is_built_in))
        if specs:
            found = (specs.get(id(x)) for x in _spread(arguments.args, arguments.kwargs)[0])
            family = _Family(_Key(*key), [spec and spec.shape for spec in found], shortcut)
            others = [each for each in self._families if each.example._replay is not replay]
            self._families = [family, *others[: _MOST_FAMILIES - 1]]

    def clear(self) -> None:
        self._known, self._families = {}, []

    def _derive(self, key: _Key) -> _Shortcut | None:
        for family in self._families:
            if family.key.kinds == key.kinds and (shortcut := family.member(key)):
                self._remember(key, shortcut)
                return shortcut
        return None

    def _remember(self, key: tuple[Any, ...], shortcut: _Shortcut) -> None:
        known = self._known
        known[key] = shortcut
        for oldest in [*known][:-_MOST_SHORTCUTS] if len(known) > _MOST_SHORTCUTS else ():
            known.pop(oldest, None)


def _spread(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Sequence[Any], Iterable[Any]]:
    """The arguments with each tuple, such as an LSTM's state, spread out; and their form."""
    given = (*args, *kwargs.values()) if kwargs else args
    if tuple not in map(type, given):
        return given, kwargs
    lengths = tuple([len(each) if type(each) is tuple else None for each in given])
    items = [item for each in given for item in (each if type(each) is tuple else [each])]
    return items, [lengths, *kwargs]


def _key(given: Sequence[Any], form: Iterable[Any]) -> tuple[Any, Any] | None:
    """The fields of a `_Key`, if each argument is an array, or a tensor that is only its values."""
    kinds: list[Any] = [current_conv_algorithm(), allows_tf32(), *form]
    layouts: list[Any] = []
    tensors = set()
    for each in given:
        if type(each) is np.ndarray and is_borrowable(each):
            kinds.append((each.dtype,))
            layouts.append((each.shape, None))
        elif type(each) is Tensor and id(each) not in tensors and is_anonymous(each):
            tensors.add(id(each))
            spec, strides, *others = traits(each)
            kinds.append((*spec[1:], *others))
            layouts.append((spec.shape, strides))
        else:
            return None
    return tuple(kinds), tuple(layouts)


def _array_of(argument: Any) -> Any:
    if type(argument) is Tensor:
        return argument._data
    return argument.copy("K") if argument.nbytes <= _MOST_COPIED else shared(argument)
