"""The state behind random numbers.

A generator is the pair (seed, number of draws so far), held in a tensor. A draw passes that pair to
a pure op, whose kernel uses it as the key of a Philox stream, and then counts one up. Both steps
are ordinary tensor operations, so a trace captures them like any other change of state.
"""

from __future__ import annotations

import os
import threading
from typing import Self

import numpy as np

from wingrad.core.device import Device, as_device
from wingrad.core.dtype import int64
from wingrad.core.mode import recording, with_updates
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import ArgumentError
from wingrad.ops.sizes import as_size
from wingrad.ops.writes import store

__all__ = ["Generator", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]

STATE = Spec((2,), int64)

# One lock serves all generators, so that they can be copied and a fork can wait for it.
_lock = threading.Lock()


def _state(seed: int, draws: int = 0) -> Tensor:
    return from_array(np.array([seed % 2**64, draws], np.uint64).view(np.int64))


def _fresh_seed() -> int:
    return int.from_bytes(os.urandom(8))


class Generator:
    """A stream of random numbers. As in PyTorch, a new one has a fixed seed."""

    def __init__(self, device: Device | str = "cpu") -> None:
        self.device = as_device(device)
        with recording(None):
            self._state = _state(0)
        self._is_reproducible = True

    def manual_seed(self, seed: int) -> Self:
        """Start the stream that `seed` names."""
        if not -(2**63) <= as_size(seed) < 2**64:
            raise ArgumentError(f"a seed must fit in 64 bits, which {seed} does not")
        return self.set_state(_state(as_size(seed)))

    def seed(self) -> int:
        """Start a stream that the operating system picks, and return its seed."""
        seed = _fresh_seed()
        self.manual_seed(seed)
        return seed

    def initial_seed(self) -> int:
        """The seed that started this stream."""
        with recording(None):
            return int(self._state._array()[0]) % 2**64

    def get_state(self) -> Tensor:
        """Where the stream stands, for `set_state`."""
        return self._state._snapshot()

    def set_state(self, new_state: Tensor) -> Self:
        """Put the stream back to where `get_state` found it."""
        if not isinstance(new_state, Tensor) or new_state._spec != STATE:
            raise ArgumentError(f"a generator's state is the {STATE} that get_state() returns")
        with _lock:
            self._state._assign(new_state.clone())
            self._is_reproducible = True
        return self

    @with_updates
    def _next_key(self) -> Tensor:
        """The input of one random op. No other draw gets the same."""
        with _lock:
            key = self._state._snapshot()
            self._state._assign(key + _state(0, draws=1))
        return key


default_generator = Generator()


def _seed_unless_chosen() -> None:
    """Until the user picks a seed, every process has a stream of its own, even a forked one."""
    if not default_generator._is_reproducible:
        with recording(None):
            store(default_generator._state, _state(_fresh_seed())._data)


default_generator._is_reproducible = False
_seed_unless_chosen()
os.register_at_fork(after_in_child=_seed_unless_chosen)
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, and return it."""
    return default_generator.manual_seed(seed)


def seed() -> int:
    """Seed the default generator from the operating system, and return the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """The seed of the default generator."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """Where the default generator stands, for `set_rng_state`."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Put the default generator back to a state from `get_rng_state`."""
    default_generator.set_state(new_state)
