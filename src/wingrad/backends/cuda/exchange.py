"""Arrays from the host, from another GPU, and to and from other libraries."""

from __future__ import annotations

from typing import Any

from wingrad.backends.cuda import driver
from wingrad.backends.cuda.arrays import GpuArray, empty, upload
from wingrad.backends.cuda.gpu import find, gpu_at
from wingrad.backends.cuda.layouts import Layout
from wingrad.core.device import Device
from wingrad.core.op import Array
from wingrad.errors import DTypeError


def receive(array: Array | GpuArray, device: Device) -> GpuArray:
    gpu = gpu_at(device)
    if not isinstance(array, GpuArray):
        return upload(array, gpu)
    source = array.dense()
    result = empty(gpu, source.layout, source.dtype)
    if source.size:  # this call comes after all earlier work on both GPUs, and before all later
        driver.cupy().cuda.runtime.memcpyPeer(
            result.address, device.index, source.address, source.device.index, source.nbytes
        )
    return result


# In DLPack's protocol the producer makes the consumer's stream wait for its own. CuPy takes its
# current stream for Wingrad's side of that, so both functions make the default stream current.


def to_dlpack(array: GpuArray, **options: Any) -> Any:
    cupy, width = driver.cupy(), array.dtype.itemsize
    last = sum((size - 1) * stride for size, stride in zip(*array.layout, strict=True))
    extent = (last + 1) * width if array.size else 0
    with array.gpu.current(), cupy.cuda.Stream.null:
        memory = cupy.cuda.UnownedMemory(array.address, extent, array, array.device.index)
        strides = tuple(stride * width for stride in array.strides)
        lent = cupy.ndarray(array.shape, array.dtype, cupy.cuda.MemoryPointer(memory, 0), strides)
        return lent.__dlpack__(**options)


def from_dlpack(source: Any) -> GpuArray:
    gpu, cupy = gpu_at(find(source.__dlpack_device__()[1])), driver.cupy()
    with gpu.current(), cupy.cuda.Stream.null:
        borrowed = cupy.from_dlpack(source)
    if any(amount % borrowed.itemsize for amount in (borrowed.data.ptr, *borrowed.strides)):
        raise DTypeError("a misaligned array cannot be shared; copy it first")
    layout = Layout(borrowed.shape, tuple(step // borrowed.itemsize for step in borrowed.strides))
    return GpuArray(gpu, borrowed, borrowed.data.ptr, layout, borrowed.dtype)
