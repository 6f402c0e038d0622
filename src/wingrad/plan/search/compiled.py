"""Numba, and the random numbers of compiled code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from wingrad import extras

Array = np.ndarray[Any, np.dtype[Any]]
Record = Any  # one element of an array with named fields
_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """For a function that allocates nothing. Counting references would take most of its time.

    Numba's cache notices a change only to the function's own file, and not to what it calls: after
    an edit, delete the `__pycache__` folders of this package.
    """
    numba = extras.require("numba", "plan", "the planner")
    made: _Function = numba.njit(
        cache=True, nogil=True, error_model="numpy", _nrt=False, forceinline=True
    )(function)
    return made


def stream(random: np.random.Generator) -> Array:
    """The state of `uniform`. Numba's own is one for each thread, and not for each search."""
    return random.integers(2**63, size=1, dtype=np.uint64)


@compiled
def uniform(state: Array) -> float:
    """SplitMix64."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(bits >> np.uint64(11)) * 2.0**-53


@compiled
def below(state: Array, count: int) -> int:
    return int(uniform(state) * count)
