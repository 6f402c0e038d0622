"""Finding CuPy, the driver and the GPUs, and saying which of them is missing."""

from __future__ import annotations

import os
from functools import cache
from typing import Any

from wingrad import extras
from wingrad.errors import DeviceError, MissingDependencyError

_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100  # values of cudaError_t

_is_forked = False


def _note_fork() -> None:
    global _is_forked
    _is_forked = True


def require_own_process() -> None:
    if _is_forked:
        raise DeviceError(
            "a process that was forked after CUDA started cannot use a GPU; keep the dataset on "
            "the CPU, or give its DataLoader num_workers=0"
        )


@cache
def cupy() -> Any:
    try:
        return extras.require("cupy", "cuda", "a GPU")
    except MissingDependencyError as error:
        raise DeviceError(str(error)) from error


@cache
def gpu_count() -> int:
    runtime = cupy().cuda.runtime
    version = runtime.driverGetVersion()
    if not version:
        raise DeviceError(
            "there is no NVIDIA driver: install it, or start the container with `--gpus all`; "
            "`nvidia-smi` should then list a GPU"
        )
    try:
        count = int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        if error.status == _INSUFFICIENT_DRIVER:
            raise DeviceError(
                f"the NVIDIA driver is for CUDA {version // 1000}, and too old for this CuPy: "
                f"update it, or install cupy-cuda{version // 1000}x instead"
            ) from None
        if error.status != _NO_DEVICE:
            raise DeviceError(f"CUDA cannot start: {error}; see what `nvidia-smi` says") from None
        count = 0
    if not count:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        remedy = "use the CPU" if visible is None else f"check CUDA_VISIBLE_DEVICES={visible!r}"
        raise DeviceError(f"the NVIDIA driver finds no GPU; {remedy}")
    os.register_at_fork(after_in_child=_note_fork)
    return count


def gpu_name(index: int | None) -> str:
    return str(cupy().cuda.runtime.getDeviceProperties(index)["name"].decode())


@cache
def library_path(name: str) -> str:
    """One of the CUDA toolkit's libraries, wherever CuPy would find it."""
    from cuda import pathfinder

    try:
        return str(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except pathfinder.DynamicLibNotFoundError:
        raise DeviceError(
            f"CUDA's library {name} is not installed: run `{extras.install_command('cuda')}`"
        ) from None
