"""The device that is not the CPU, under names that do not say which kind it is."""

from __future__ import annotations

from wingrad import cuda, pytorch
from wingrad.core.device import Device
from wingrad.cuda import current_device as current_device_index
from wingrad.cuda import (
    device_count,
    empty_cache,
    is_available,
    memory_allocated,
    memory_reserved,
    synchronize,
)
from wingrad.cuda import set_device as set_device_index

__all__ = [
    "current_accelerator",
    "current_device_index",
    "device_count",
    "empty_cache",
    "is_available",
    "memory_allocated",
    "memory_reserved",
    "set_device_index",
    "synchronize",
]


def current_accelerator(check_available: bool = False) -> Device | None:
    """The device "cuda" if there is a GPU, and otherwise None."""
    return Device("cuda") if cuda.is_available() else None


pytorch.mirror(__name__)
