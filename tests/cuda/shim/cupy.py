"""The part of CuPy 14 that Wingrad calls, for two GPUs that exist only in the host's memory.

It refuses what CUDA would refuse, and also what CUDA would silently get wrong: an argument of the
wrong type, or work for one GPU that is queued on the other.
"""

import ctypes
import os
import struct
import sys
import threading
import time
import weakref
from contextlib import nullcontext
from ctypes import c_bool, c_char_p, c_size_t, c_uint, c_void_p
from itertools import takewhile
from types import SimpleNamespace

import compilers
import numpy as np

IS_SHIM = True
CAPACITY = 1 << 40  # bytes. Pages that nothing touches cost the host nothing.
_FILLED = 1 << 26  # bytes up to which new memory is full of NaN

launches = []  # the names of the kernels that Python has launched, or "graph"
transfers = []  # the direction and the size of each copy between the host and a GPU

# PyDLL keeps the interpreter's lock, so one kernel runs at a time.
_runtime = ctypes.PyDLL(compilers.runtime_path(), ctypes.RTLD_GLOBAL)
_runtime.new_stream.restype = c_void_p
_runtime.set_capturing.argtypes = [c_void_p, c_bool]
_runtime.replay.argtypes = [c_void_p]
_runtime.launch.argtypes = [c_void_p, c_void_p, c_bool, c_uint, c_uint, c_uint, c_char_p, c_uint]
_libc = ctypes.PyDLL(None)
_libc.posix_memalign.argtypes = [c_void_p, c_size_t, c_size_t]
_libc.free.argtypes = [c_void_p]
_libc.memmove.argtypes = [c_void_p, c_void_p, c_size_t]


class _State(threading.local):
    device = 0
    is_capturing = False


_state = _State()
_streams = weakref.WeakValueDictionary()


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"cudaError {status}")
        self.status = status


class OutOfMemoryError(MemoryError):
    pass


class Device:
    def __init__(self, number):
        self.id = number

    def __enter__(self):
        self._previous, _state.device = _state.device, self.id

    def __exit__(self, *_):
        _state.device = self._previous

    def synchronize(self):
        assert not _state.is_capturing


class _Memory:
    """Exactly as large as was asked, and freed at once, so that any stray access is caught."""

    def __init__(self, pool, size):
        address = c_void_p()
        assert not _libc.posix_memalign(ctypes.byref(address), 512, size)
        self.ptr, self._pool, self._size, self._free = address.value, pool, size, _libc.free
        ctypes.memset(self.ptr, 0xFF, size if size <= _FILLED else 0)
        pool.used += size

    def __del__(self):
        self._pool.used -= self._size
        self._free(self.ptr)


class MemoryPool:
    def __init__(self):
        self.used = self._reserved = 0

    def malloc(self, size):
        if self.used + size > CAPACITY:
            raise OutOfMemoryError
        self._reserved = max(self._reserved, self.used + size)
        return _Memory(self, size)

    def used_bytes(self):
        return self.used

    def total_bytes(self):
        return self._reserved

    def free_all_blocks(self):
        self._reserved = self.used


class _Queue:
    """Kernels run at once, but NCCL's work only when the default stream waits for it."""

    awaited = pending = None

    def record(self):
        return SimpleNamespace(stream=self, complete=self.pending, launches=len(launches))

    def wait_event(self, event):
        self.awaited = event
        if event.complete:
            event.complete()


class _NullStream(nullcontext, _Queue):
    ptr = 0


class Stream(_Queue):
    null = _NullStream()

    def __init__(self, non_blocking):
        assert non_blocking, "work on the default stream would spoil this stream's capture"
        self.ptr, self._device = _runtime.new_stream(), _state.device
        _streams[self.ptr] = self

    def begin_capture(self):
        _state.is_capturing = True
        _runtime.set_capturing(self.ptr, True)

    def end_capture(self):
        _state.is_capturing = False
        _runtime.set_capturing(self.ptr, False)
        return SimpleNamespace(launch=self._replay)

    def _replay(self, stream):
        assert stream is Stream.null and _state.device == self._device
        launches.append("graph")
        _runtime.replay(self.ptr)


class Event:
    def record(self, stream):
        self.time = time.perf_counter()

    def synchronize(self):
        self.reached = self.time


def _packed(argument):
    """The code that device.h gives a parameter for this argument, and the bytes that CuPy sends."""
    if type(argument) is int:
        return -1, struct.pack("q", argument)
    if type(argument) is float:
        return -2, struct.pack("d", argument)
    assert isinstance(argument, np.ndarray) and argument.size == 1, repr(argument)
    return argument.nbytes, argument.tobytes()


class Module:
    def load(self, binary):
        (self._library, self._has_barriers), self._device = binary, _state.device

    def get_function(self, name):
        describe, thread = self._library[f"{name}_signature"], self._library[f"{name}_thread"]
        describe.restype = ctypes.POINTER(ctypes.c_long)
        signature = tuple(takewhile(bool, describe()))

        def launch(grid, block, arguments, stream):
            codes, parts = zip(*map(_packed, arguments), strict=True)
            data, (across, down), (threads,) = b"".join(parts), grid, block
            assert codes == signature, f"{name} takes {signature}, not {codes}"
            assert len(data) <= 4096 and 0 < across < 2**31 and 0 < down < 2**16 and threads <= 1024
            assert _state.device == self._device and bool(stream.ptr) == _state.is_capturing
            launches.append(name)
            _runtime.launch(
                stream.ptr, thread, self._has_barriers, across, down, threads, data, len(data)
            )

        return launch


def _compile(source, options, cache_in_memory):
    return (compilers.compile_kernels(source, options), "__syncthreads" in source), None


def _memcpy(target, source, size, kind, stream=0):
    assert not _state.is_capturing, "a graph would not repeat this copy"
    transfers.append((kind, size))
    _libc.memmove(target, source, size)


class ndarray:  # noqa: N801
    """Serves as its own DLPack capsule."""

    def __init__(self, shape, dtype, memptr, strides):
        self.shape, self.dtype, self.data, self.strides = shape, dtype, memptr, strides
        self.itemsize = dtype.itemsize

    def __dlpack__(self, **_):
        return self


def from_dlpack(source):
    return source.__dlpack__(stream=1)


class _NcclCommunicator:
    def __init__(self, size, identity, rank):
        from mpi4py import MPI

        self._world, self._device = MPI.COMM_WORLD.Dup(), _state.device
        assert (size, rank) == (self._world.size, self._world.rank) and identity == b"of rank 0"

    def allReduce(self, source, target, count, kind, operation, stream):  # noqa: N802
        stream = _streams[stream]
        assert operation == "sum" and _state.device == self._device and not _state.is_capturing
        assert stream.awaited.stream is Stream.null and stream.awaited.launches == len(launches)
        launches.append("nccl")

        def complete():
            array = np.empty(count, kind)
            _libc.memmove(array.ctypes.data, source, array.nbytes)
            total = self._world.allreduce(array)
            _libc.memmove(target, total.ctypes.data, array.nbytes)

        stream.pending = complete


sys.modules["cupy.cuda.nccl"] = SimpleNamespace(
    available=True,
    get_unique_id=lambda: f"of rank {os.environ['PMI_RANK']}".encode(),
    NcclCommunicator=_NcclCommunicator,
    NcclError=RuntimeError,
    NCCL_SUM="sum",
    **{f"NCCL_FLOAT{bits}": f"float{bits}" for bits in (16, 32, 64)},
)

cuda = SimpleNamespace(
    Device=Device,
    MemoryPool=MemoryPool,
    Module=Module,
    Stream=Stream,
    Event=Event,
    get_elapsed_time=lambda start, end: (end.reached - start.time) * 1000,
    UnownedMemory=lambda ptr, size, owner, device_id: SimpleNamespace(ptr=ptr, owner=owner),
    MemoryPointer=lambda memory, offset: SimpleNamespace(ptr=memory.ptr + offset, mem=memory),
    compiler=SimpleNamespace(compile_using_nvrtc=_compile),
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        driverGetVersion=lambda: 13000,
        getDeviceCount=lambda: 2,
        getDevice=lambda: _state.device,
        setDevice=lambda number: setattr(_state, "device", number),
        getDeviceProperties=lambda number: {"name": b"the host"},
        memcpyHostToDevice="up",
        memcpyDeviceToHost="down",
        memcpy=_memcpy,
        memcpyAsync=_memcpy,
        memcpyPeer=lambda target, _, source, __, size: _memcpy(target, source, size, "across"),
    ),
)

# Wingrad loads cuBLAS itself, from the path that it finds.
sys.modules["wingrad.backends.cuda.driver"].library_path = lambda name: compilers.runtime_path()
