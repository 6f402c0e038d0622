"""What code outside a backend may ask of an array that lies in a device's memory."""

from __future__ import annotations

from math import prod
from typing import Any, NoReturn, Self

import numpy as np

from wingrad.core.device import CPU, Device
from wingrad.errors import DeviceError

DLPACK_CUDA = 2  # the protocol's number for that type of device


class DeviceArray:
    """Has NumPy's names for what it shares with an ndarray, but NumPy cannot compute with it."""

    __slots__ = ()

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device: Device
    memory: object  # what keeps the elements alive, unless `base` does
    base: Self | None  # the array of which this one is a view

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def leased_from(self, storage: object) -> Self:
        """The same elements in an array that is no view, and has `storage` as its `memory`."""
        raise NotImplementedError

    def view(self) -> Self:
        raise NotImplementedError

    def copy(self, order: str = "C") -> Self:
        raise NotImplementedError

    def to_host(self) -> np.ndarray[Any, Any]:
        """A copy in the CPU's memory, once the device has finished its work."""
        raise NotImplementedError

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise DeviceError(f"NumPy cannot read a tensor on {self.device}; copy it with .cpu()")


def device_of(array: Any) -> Device:
    return array.device if isinstance(array, DeviceArray) else CPU


def on_host(array: Any) -> np.ndarray[Any, Any]:
    return array.to_host() if isinstance(array, DeviceArray) else array


def as_array(result: Any) -> Any:
    """A kernel's result. NumPy returns scalars in place of arrays without dimensions."""
    return result if isinstance(result, DeviceArray) else np.asarray(result)
