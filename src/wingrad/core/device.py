"""Where a tensor's memory is, and which package holds the fast kernels for it."""

from __future__ import annotations

from typing import NamedTuple

from wingrad.errors import DeviceError

# Imported on first use, so that `import wingrad` stays quick.
BACKEND_MODULES = {"cpu": "wingrad.backends.cpu"}


class Device(NamedTuple):
    """A kind of processor and, where there can be several, which one."""

    type: str
    index: int | None = None  # type: ignore[assignment]  # PyTorch's name hides a method of tuple

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device('{self}')"


CPU = Device("cpu")


def as_device(device: Device | str | None) -> Device:
    """The Device for a name such as "cpu". None stands for the CPU."""
    if device is None or str(device) in ("cpu", "cpu:0"):
        return CPU
    raise DeviceError(f"there is no device {str(device)!r}; use one of {list(BACKEND_MODULES)}")
