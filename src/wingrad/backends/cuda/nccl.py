"""Sums over GPUs, through NCCL. They have a stream of their own, and so overlap with other work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from wingrad import extras
from wingrad.backends.cuda import driver
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.gpu import gpu_at
from wingrad.core.device import Device
from wingrad.errors import DeviceError


class Nccl:
    """`broadcast` gives every rank what rank 0 passes to it."""

    def __init__(
        self, device: Device, rank: int, size: int, broadcast: Callable[[Any], Any]
    ) -> None:
        self._gpu, self._cuda = gpu_at(device), driver.cupy().cuda
        self._nccl = nccl = extras.require("cupy.cuda.nccl", "nccl", "training on several GPUs")
        if not nccl.available:
            raise DeviceError(f"several GPUs need NCCL: run `{extras.install_command('nccl')}`")
        with self._gpu.current():
            identity = broadcast(nccl.get_unique_id() if rank == 0 else None)
            try:
                self._communicator = nccl.NcclCommunicator(size, identity, rank)
            except nccl.NcclError as error:
                raise DeviceError(
                    f"NCCL cannot start on {device}: {error}. Each rank needs a GPU of its own; "
                    "NCCL_DEBUG=WARN tells more"
                ) from None
            self._stream = self._cuda.Stream(non_blocking=True)

    def start_sum(self, array: GpuArray) -> Callable[[], GpuArray]:
        """Neither this nor the function that it returns waits for the GPU; they order its work."""
        gpu, nccl = self._gpu, self._nccl
        if array.device != gpu.device:
            raise DeviceError(f"a replica has one GPU, {gpu.device}, and cannot add {array.device}")
        gpu.require_eager()
        source = array.contiguous()
        total, kind = source.new_like(), getattr(nccl, f"NCCL_{source.dtype.name.upper()}")
        with gpu.current():
            self._stream.wait_event(gpu.stream.record())
            self._communicator.allReduce(
                source.address, total.address, source.size, kind, nccl.NCCL_SUM, self._stream.ptr
            )
            done = self._stream.record()

        # The source's memory must not serve another array until the default stream has waited.
        def finish(_: object = source) -> GpuArray:
            with gpu.current():
                gpu.stream.wait_event(done)
            return total

        return finish
