"""Arrays that nothing will read again, so that an optimiser's kernel may write over them.

A step that made all its results anew would need twice the memory of the weights and their state.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from sys import getrefcount
from threading import active_count

import numpy as np

from wingrad.core.op import Array
from wingrad.core.sharing import is_shared
from wingrad.core.tensor import Tensor

LEAST_SPARE = 1 << 16  # elements; smaller arrays are not worth the checks

_spare: set[int] = set()


def _references(holder: object, name: str) -> int:
    return getrefcount(getattr(holder, name))


_HELD_ONCE = _references(np.empty(2)[1:], "base")


def _is_sole_holder(tensor: Tensor) -> bool:
    """Whether no snapshot, tape, graph, NumPy view or other library sees the tensor's memory."""
    if type(tensor._data) is not np.ndarray or tensor._data.size < LEAST_SPARE:
        return False
    is_view = isinstance(tensor._data.base, np.ndarray)
    return (
        _references(tensor, "_data") == _HELD_ONCE
        and not (is_view and _references(tensor._data, "base") != _HELD_ONCE)
        and not is_shared(tensor._data)
    )


@contextmanager
def giving_up(tensors: Sequence[Tensor]) -> Iterator[None]:
    """For one op, whose results will replace the values of `tensors`."""
    # Kernels release the GIL, and another thread could then take a snapshot that goes on changing.
    is_alone = active_count() == 1
    spare = {id(tensor._data) for tensor in tensors if is_alone and _is_sole_holder(tensor)}
    _spare.update(spare)
    try:
        yield
    finally:
        _spare.difference_update(spare)


def is_spare(array: Array) -> bool:
    return id(array) in _spare
