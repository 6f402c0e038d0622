"""Which memory another library can write.

Wingrad never changes an array once it has returned it, so a backend may cache what it derives from
one, such as packed weights. That stops being true of memory that came in or went out through
DLPack or `from_numpy`, and this module remembers which that is.
"""

from __future__ import annotations

from weakref import WeakValueDictionary

import numpy as np

from wingrad.core.device_array import DeviceArray
from wingrad.core.op import Array

_shared: WeakValueDictionary[int, Array] = WeakValueDictionary()


def owner_of(array: Array) -> Array:
    """The array of which `array` is a view, or itself."""
    while isinstance(array.base, (np.ndarray, DeviceArray)):
        array = array.base
    return array


def mark_shared(array: Array) -> None:
    owner = owner_of(array)
    _shared[id(owner)] = owner


def is_shared(array: Array) -> bool:
    return id(owner_of(array)) in _shared
