"""One GPU: its memory, its compiled kernels and its queue of work."""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from wingrad.backends.cuda import driver, faults
from wingrad.backends.cuda.capture import Capture, NotCapturable
from wingrad.backends.cuda.sources import BLOCK, OPTIONS
from wingrad.core.device import Device
from wingrad.core.op import Array
from wingrad.errors import DeviceError, OutOfMemoryError

# An int stands for an Index or a pointer, a float for a double, and a tuple for a struct of ints.
Argument = int | float | tuple[int, ...]

MAX_BLOCKS = 1 << 20  # in a launch whose threads loop over the items
_SMALL_UPLOAD = 1 << 16  # bytes


class _Thread(threading.local):
    capture: Capture | None = None


class Gpu:
    def __init__(self, device: Device) -> None:
        self.device = device
        # Held while work is queued that shares memory: that of graphs, or the workspace of cuBLAS.
        self.lock = threading.RLock()
        self.captures: dict[object, Capture] = {}  # by their owners, who can capture them again
        self._cuda = driver.cupy().cuda
        self._pool = self._cuda.MemoryPool()
        self._modules: dict[str, Any] = {}
        self._functions: dict[tuple[str, str], Any] = {}
        self._thread = _Thread()
        self._no_faults = np.zeros((len(faults.Fault), faults.WORDS), np.int64)
        self._faults = self._malloc(self._no_faults.nbytes)
        self.upload(self._no_faults, self._faults.ptr)
        self.may_have_faults = False

    def current(self) -> Any:
        """A context in which CUDA's calls go to this GPU."""
        driver.require_own_process()
        return self._cuda.Device(self.device.index)

    def select(self) -> None:
        self._cuda.runtime.setDevice(self.device.index)

    # Memory

    def allocate(self, size: int) -> Any:
        """Memory, at its attribute `ptr`, for as long as the result lives."""
        capture = self._thread.capture
        return capture.allocate(size) if capture else self._malloc(size)

    def _malloc(self, size: int) -> Any:
        try:
            with self.current():
                return self._pool.malloc(size)
        except (self._cuda.memory.OutOfMemoryError, OverflowError):
            if not self.captures or self.is_capturing:
                raise OutOfMemoryError(
                    f"out of memory on {self.device}: {size:,} bytes were asked for, beside the "
                    f"{self.memory_used:,} that Wingrad holds; use a smaller batch"
                ) from None
        self.captures.clear()
        return self._malloc(size)

    @property
    def memory_used(self) -> int:
        with self.current():
            return int(self._pool.used_bytes())

    @property
    def memory_reserved(self) -> int:
        with self.current():
            return int(self._pool.total_bytes())

    def release_unused_memory(self) -> None:
        with self.lock, self.current():
            self.captures.clear()
            self._pool.free_all_blocks()

    # Work

    @property
    def stream(self) -> Any:
        capture = self._thread.capture
        return capture.stream if capture else self._cuda.Stream.null

    def launch(self, source: str, name: str, items: int, *arguments: Argument) -> None:
        """Queue a kernel that takes its `items` with WG_FOR_EACH."""
        if items:
            self.launch_grid(source, name, (min(-(-items // BLOCK), MAX_BLOCKS), 1), *arguments)

    def launch_grid(
        self, source: str, name: str, grid: tuple[int, int], *arguments: Argument
    ) -> None:
        values = [_by_value(each) if isinstance(each, tuple) else each for each in arguments]
        with self.current():
            function = self._functions.get((source, name)) or self._load(source, name)
            function(grid, (BLOCK,), values, stream=self.stream)

    def _load(self, source: str, name: str) -> Any:
        if source not in self._modules:
            driver.library_path("nvrtc")  # for the remedy, where it is missing
            # Not RawModule, which flushes subnormal numbers to zero.
            binary, _ = self._cuda.compiler.compile_using_nvrtc(
                source, OPTIONS, cache_in_memory=True
            )
            module = self._cuda.Module()
            module.load(binary)
            self._modules.setdefault(source, module)
        function = self._functions[source, name] = self._modules[source].get_function(name)
        return function

    def upload(self, dense: Array, address: int) -> None:
        self.require_eager()
        runtime = self._cuda.runtime
        with self.current():
            if dense.nbytes > _SMALL_UPLOAD:
                runtime.memcpy(address, dense.ctypes.data, dense.nbytes, runtime.memcpyHostToDevice)
            elif dense.nbytes:
                # This does not wait for the queue. The driver has read the source when it returns
                # unless that is page-locked, which a fresh copy is not.
                staged = dense.copy(order="K")
                runtime.memcpyAsync(
                    address, staged.ctypes.data, staged.nbytes, runtime.memcpyHostToDevice, 0
                )

    def download(self, address: int, dense: Array) -> None:
        self._read(address, dense)
        self.raise_faults()

    def _read(self, address: int, dense: Array) -> None:
        self.require_eager()
        runtime = self._cuda.runtime
        if dense.nbytes:
            with self.current():
                runtime.memcpy(dense.ctypes.data, address, dense.nbytes, runtime.memcpyDeviceToHost)

    def synchronize(self) -> None:
        with self.lock:  # it would spoil another thread's capture
            self.current().synchronize()
        self.raise_faults()

    def seconds_for(self, work: Callable[[], object]) -> float:
        """By the GPU's own clock, for whatever `work` queues on the default stream."""
        with self.current():
            start, end = self._cuda.Event(), self._cuda.Event()
            start.record(self.stream)
            work()
            end.record(self.stream)
            end.synchronize()
            return float(self._cuda.get_elapsed_time(start, end)) / 1000

    def place_for(self, fault: faults.Fault) -> int:
        """The address at which a kernel reports that kind of fault."""
        self.may_have_faults = True
        return int(self._faults.ptr + faults.OFFSETS[fault])

    def raise_faults(self) -> None:
        if self.may_have_faults:
            self.may_have_faults = False
            notes = np.empty_like(self._no_faults)
            self._read(self._faults.ptr, notes)
            if error := faults.first_error(notes):
                self.upload(self._no_faults, self._faults.ptr)
                raise error

    # Graphs

    @property
    def is_capturing(self) -> bool:
        return self._thread.capture is not None

    @contextmanager
    def capturing(self) -> Iterator[Capture]:
        """Record this thread's launches, and run none of them."""
        with self.lock, self.current():
            others = {block for other in list(self.captures.values()) for block in other.blocks}
            capture = Capture(self._cuda.Stream(non_blocking=True), self._malloc, others)
            capture.stream.begin_capture()
            self._thread.capture = capture
            try:
                yield capture
            finally:
                self._thread.capture = None
                capture.end()

    def require_eager(self) -> None:
        """Called before work that a graph could not repeat."""
        if self.is_capturing:
            raise NotCapturable

    def keep_for_replay(self, constant: object) -> None:
        if capture := self._thread.capture:
            capture.constants.append(constant)


def _by_value(words: tuple[int, ...]) -> Array:
    return np.frombuffer(struct.pack(f"{len(words)}q", *words), f"V{8 * len(words)}")


_gpus: dict[Device, Gpu] = {}


def find(index: int | None) -> Device:
    """The GPU of that number, or the current one."""
    driver.require_own_process()
    count = driver.gpu_count()
    if index is not None and index >= count:
        raise DeviceError(f"there is no cuda:{index}; the GPUs are numbered from 0 to {count - 1}")
    return Device("cuda", driver.cupy().cuda.runtime.getDevice() if index is None else index)


def gpu_at(device: Device) -> Gpu:
    return _gpus.get(device) or _gpus.setdefault(device, Gpu(device))


def gpus_in_use() -> list[Gpu]:
    return list(_gpus.values())
