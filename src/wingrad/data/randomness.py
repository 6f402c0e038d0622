"""Random numbers that depend on a place in the data, and not on what was drawn before."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import blake2b
from types import ModuleType
from typing import Any

import numpy as np

from wingrad.ops.generator import Generator, default_generator
from wingrad.ops.writes import store

_is_keyed = ContextVar("is_keyed", default=False)


def loaded_pytorch() -> Any:
    """PyTorch, if the program has imported it. torchvision's transforms draw from its stream."""
    module: Any = sys.modules.get("torch")  # which may also be half imported, or stand for Wingrad
    return module if hasattr(module, "set_rng_state") and module.__name__ == "torch" else None


def reseed(*key: int | str) -> None:
    """Start the libraries' and Python's global streams at places that `key` alone decides."""
    digest = blake2b(repr(key).encode(), digest_size=40).digest()
    # Each gets bytes of its own: NumPy and Python would make the same numbers of the same seed.
    np.random.seed(np.frombuffer(digest[:16], "<u4"))
    random.seed(int.from_bytes(digest[16:32]))
    # `manual_seed` would also mark the generator as seeded by the user.
    store(default_generator._state, np.array([int.from_bytes(digest[32:], signed=True), 0]))
    if pytorch := loaded_pytorch():
        pytorch.default_generator.manual_seed(int.from_bytes(digest[32:]))


@contextmanager
def keyed_streams() -> Iterator[None]:
    """A block that may call `reseed`. Afterwards the caller's streams go on where they were."""
    python, numpy = random.getstate(), np.random.get_state(legacy=False)
    theirs = (pytorch := loaded_pytorch()) and pytorch.get_rng_state()
    wingrad, token = default_generator._state._data, _is_keyed.set(True)
    try:
        yield
    finally:
        _is_keyed.reset(token)
        random.setstate(python)
        np.random.set_state(numpy)
        store(default_generator._state, wingrad)
        if pytorch:
            pytorch.set_rng_state(theirs)


def stream(generator: Generator | None = None) -> np.random.Generator:
    """A new NumPy stream, for one draw from `generator`."""
    return stream_at((generator or default_generator)._next_key().tolist())


def stream_at(key: Sequence[int]) -> np.random.Generator:
    return np.random.Generator(np.random.Philox(key=np.array(key, np.int64).astype(np.uint64)))


def sampler_stream(generator: Generator | None) -> np.random.Generator:
    """Under a loader, its key takes the place of a sampler's generator, so a pass can be redone."""
    return stream(None if _is_keyed.get() else generator)


# How to read and to set the state of each kind of generator that a program may keep for itself.
_STATES: dict[type, tuple[Callable[..., Any], Callable[..., Any]]] = {
    Generator: (Generator.get_state, Generator.set_state),
    random.Random: (random.Random.getstate, random.Random.setstate),
    np.random.RandomState: (np.random.RandomState.get_state, np.random.RandomState.set_state),
    np.random.Generator: (
        lambda each: each.bit_generator.state,
        lambda each, state: setattr(each.bit_generator, "state", state),
    ),
}
_DEEPEST, _LONGEST = 5, 100  # enough for a dataset's transform in a list in a list


def is_generator(value: object) -> bool:
    return type(value) in _STATES


def state_of(generator: object) -> Any:
    return _STATES[type(generator)][0](generator)


def set_state(generator: object, state: Any) -> None:
    _STATES[type(generator)][1](generator, state)


def generators_in(owner: object) -> list[Any]:
    """Those among its attributes, and theirs, in an order that another process finds too."""
    seen, level = {id(owner): owner}, [owner]
    for _ in range(_DEEPEST):
        inner = (each for outer in level for each in _members(outer))
        level = [seen.setdefault(id(each), each) for each in inner if id(each) not in seen]
    return [each for each in seen.values() if is_generator(each) and each is not default_generator]


def _members(owner: object) -> Iterable[Any]:
    if isinstance(owner, list | tuple):
        return owner if len(owner) <= _LONGEST else ()
    if isinstance(owner, type | ModuleType):
        return ()
    attributes: dict[str, Any] = getattr(owner, "__dict__", {})
    return attributes.values()
