"""Asking about GPUs, choosing one and waiting for it. The names are those of `torch.cuda`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from wingrad import pytorch
from wingrad.core.device import Device, DeviceLike, as_device, backend
from wingrad.core.tensor import Tensor
from wingrad.errors import DeviceError, OutOfMemoryError
from wingrad.ops import generator
from wingrad.ops.tensor_types import TENSOR_TYPES

__all__ = [
    "FloatTensor",
    "LongTensor",
    "OutOfMemoryError",
    "current_device",
    "device",
    "device_count",
    "empty_cache",
    "get_device_name",
    "get_rng_state",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "memory_allocated",
    "memory_reserved",
    "set_device",
    "set_rng_state",
    "synchronize",
]


def _gpu_named(device: DeviceLike) -> Device:
    found = as_device("cuda" if device is None else device)
    if found.type != "cuda":
        raise DeviceError(f"expected a GPU, not {found}")
    return found


def device_count() -> int:
    """0 where there is no CuPy, no driver or no GPU; `.to("cuda")` then says which."""
    try:
        return int(backend("cuda").driver.gpu_count())
    except DeviceError:
        return 0


def is_available() -> bool:
    """Whether there is a GPU that Wingrad can use."""
    return device_count() > 0


def current_device() -> int:
    """The GPU that "cuda" stands for in this thread."""
    return _gpu_named(None).index or 0


def set_device(device: DeviceLike) -> None:
    """Make a GPU the one that "cuda" stands for in this thread."""
    backend("cuda").gpu_at(_gpu_named(device)).select()


@contextmanager
def device(device: DeviceLike) -> Iterator[None]:
    """Make a GPU the current one for a block. None and negative numbers change nothing."""
    if device is None or (isinstance(device, int) and device < 0):
        yield
        return
    previous = current_device()
    set_device(device)
    try:
        yield
    finally:
        set_device(previous)


def get_device_name(device: DeviceLike = None) -> str:
    """The maker's name for a GPU, by default the current one."""
    return str(backend("cuda").driver.gpu_name(_gpu_named(device).index))


def synchronize(device: DeviceLike = None) -> None:
    """Wait for all work on a GPU, and raise the error of any kernel that met bad values."""
    backend("cuda").gpu_at(_gpu_named(device)).synchronize()


def empty_cache() -> None:
    """Give the memory that no tensor uses, and that of captured graphs, back to the driver."""
    for gpu in backend("cuda").gpus_in_use():
        gpu.release_unused_memory()


def memory_allocated(device: DeviceLike = None) -> int:
    """The bytes that tensors and captured graphs hold."""
    return backend("cuda").gpu_at(_gpu_named(device)).memory_used if is_available() else 0


def memory_reserved(device: DeviceLike = None) -> int:
    """The bytes taken from the driver, of which `empty_cache` returns the unused."""
    return backend("cuda").gpu_at(_gpu_named(device)).memory_reserved if is_available() else 0


def manual_seed(seed: int) -> None:
    """One generator serves all devices, so this is `wg.manual_seed`."""
    generator.manual_seed(seed)


def get_rng_state(device: DeviceLike = None) -> Tensor:
    """`wg.get_rng_state`, for any device."""
    return generator.get_rng_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = None) -> None:
    """`wg.set_rng_state`, for any device."""
    generator.set_rng_state(new_state)


def is_initialized() -> bool:
    """Whether any GPU has been used."""
    return bool(backend("cuda").gpus_in_use())


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """False: there are no bfloat16 tensors."""
    return False


manual_seed_all = manual_seed
FloatTensor = TENSOR_TYPES["torch.cuda.FloatTensor"]
LongTensor = TENSOR_TYPES["torch.cuda.LongTensor"]

pytorch.mirror(__name__)
