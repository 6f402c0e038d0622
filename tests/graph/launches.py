"""What the native engine records for a function."""

from unittest import mock

from graph.programs import assert_same

import wingrad as wg
from wingrad.backends.cpu import _native, routine
from wingrad.graph.running import lowering

_NAMES = {number: name for name, number in _native.KERNELS.items()} | {-1: "python", -2: "skip"}


class Recorded(list):
    """The name of each launch's kernel, with its site."""

    routines = 0
    overwritten = ()  # pairs of a buffer and the site whose result takes its place

    def add(self, launches, *others):
        made = routine.Routine(launches, *others)
        self += [
            (_NAMES[k], s) for (k, *_), s in zip(launches.records, launches.sites, strict=True)
        ]
        self.routines += 1
        taken = routine._successors(launches)
        self.overwritten += tuple(
            (old, launches.sites[end - 1])
            for old, _, end in launches.successions
            if old in taken and old.last < end
        )
        return made

    @property
    def kernels(self):
        return [name for name, _ in self]

    def __enter__(self):
        self._patch = mock.patch.object(lowering, "Routine", self.add)
        self._patch.start()
        return self

    def __exit__(self, *_):
        self._patch.stop()


def launches_of(function, *inputs):
    """Also checks the traced function against eager mode."""
    with Recorded() as recorded:
        assert_same(wg.function(function)(*inputs), function(*inputs))
    return recorded
