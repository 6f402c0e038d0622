"""What datasets, samplers and streams remember: their own generators, and their plain settings.

Their other attributes are the samples, or caches of them, which no checkpoint should hold.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from wingrad.data import DataLoader, identity
from wingrad.data.randomness import generators_in, set_state, state_of
from wingrad.train.checkpoint.encoding import PLAIN, Codec
from wingrad.train.checkpoint.samples import Sets

_CODEC = Codec({})


class Source:
    """is_order: a resumed epoch replays it, so it needs the state in which that epoch began."""

    def __init__(self, owner: object, is_order: bool, others: list[Any]) -> None:
        self.is_order, self._owner = is_order, owner
        self._others = others  # generators that it can reach, but that an earlier source has
        self._first = dict(getattr(owner, "__dict__", {}))

    def state(self) -> dict[str, Any]:
        changed = {
            name: (self._first.get(name, getattr(type(self._owner), name, None)), value)
            for name, value in getattr(self._owner, "__dict__", {}).items()
            if self._first.get(name) is not value
        }
        # A flag beside a file that has been opened would be restored without that file.
        is_plain = all(type(each) in PLAIN for pair in changed.values() for each in pair)
        return {
            "settings": changed if is_plain else {},
            "generators": [_CODEC.encode(state_of(each)) for each in self._generators()],
        }

    def _generators(self) -> list[Any]:
        return [x for x in generators_in(self._owner) if not any(x is y for y in self._others)]

    def rewind(self, state: Mapping[str, Any], undo: ExitStack) -> None:
        """To the settings with which the run began, under which its samples were compared."""
        for name, (first, _) in state["settings"].items():
            if name in self._first:
                undo.callback(setattr, self._owner, name, self._first[name])
                setattr(self._owner, name, first)
                self._first[name] = first

    def restore(self, state: Mapping[str, Any]) -> None:
        for name, (_, value) in state["settings"].items():
            setattr(self._owner, name, value)
        generators = self._generators()
        if len(generators) == len(state["generators"]):
            for generator, saved in zip(generators, state["generators"], strict=True):
                set_state(generator, _CODEC.decode(saved))


def sources_of(sets: Sets) -> dict[str, Source]:
    sources, generators = {}, list[Any]()
    for name, data in sets.items():
        for number, (owner, is_order) in enumerate(_owners(data)):
            sources[f"{name} {number}"] = Source(owner, is_order and name == "training", generators)
            generators = generators + generators_in(owner)
    return sources


def _owners(data: Any) -> Iterator[tuple[object, bool]]:
    if not isinstance(data, DataLoader):
        yield data, True
        return
    yield from ((each, identity.is_stream(data)) for each in identity.datasets_in(data.dataset))
    yield from ((each, True) for each in (data.sampler, data.batch_sampler))
