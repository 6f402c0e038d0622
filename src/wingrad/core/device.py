"""Where a tensor's memory is, and which package holds the kernels for it."""

from __future__ import annotations

import re
from functools import cache
from typing import Any, NamedTuple

from wingrad.errors import DeviceError
from wingrad.importing import import_in_turn


class _Place(NamedTuple):
    type: str
    index: int | None = None  # type: ignore[assignment]  # PyTorch's name hides a method of tuple


class Device(_Place):
    """The name of a device, which need not be present. "cuda" means the current GPU."""

    __slots__ = ()

    def __new__(cls, type: Device | str | int, index: int | None = None) -> Device:
        name = f"cuda:{type}" if isinstance(type, int) else str(type)
        name = name if index is None else f"{name}:{index}"
        if name in ("cpu", "cpu:0"):
            return CPU
        if match := re.fullmatch("(cuda|meta)(?::([0-9]+))?", name):
            return tuple.__new__(cls, (match[1], int(match[2]) if match[2] else None))
        raise DeviceError(f"there is no device {name!r}; use 'cpu', 'cuda' or 'cuda:N'")

    def __enter__(self) -> Device:
        if self is not CPU:
            raise DeviceError(
                f"a block cannot make {self} the default device; pass device=, or use model.to(...)"
            )
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device('{self}')"


CPU = tuple.__new__(Device, ("cpu", None))

# A number stands for that GPU, and None for the CPU.
DeviceLike = Device | str | int | None


@cache
def backend(device_type: str) -> Any:
    """Imported on first use, so that `import wingrad` stays quick."""
    return import_in_turn(f"wingrad.backends.{device_type}")


def as_device(name: DeviceLike) -> Device:
    """The device itself, which has its index and is known to be present."""
    named = CPU if name is None or name is CPU else Device(name)
    if named.type == "meta":  # programs compare devices with it
        raise DeviceError("tensors without values are not supported; make the model on the CPU")
    return CPU if named is CPU else backend(named.type).find(named.index)
