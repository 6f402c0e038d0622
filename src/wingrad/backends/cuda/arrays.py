"""A strided array in a GPU's memory: making one, viewing it and copying it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np

from wingrad.backends.cuda import layouts, maps
from wingrad.backends.cuda.gpu import Gpu, gpu_at
from wingrad.backends.cuda.layouts import Layout
from wingrad.backends.cuda.operands import Out
from wingrad.core.device_array import DLPACK_CUDA, DeviceArray
from wingrad.core.op import Array
from wingrad.core.spec import Shape, Spec

_Item = int | slice | None


@cache
def _type_name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # which NumPy works out anew each time


class GpuArray(DeviceArray):
    """Its views have NumPy's names, so an op that only makes one needs no kernel."""

    __slots__ = (
        *("__weakref__", "address", "base", "device", "dtype", "gpu"),
        *("layout", "memory", "shape", "strides", "type"),
    )

    def __init__(self, gpu: Gpu, memory: object, address: int, layout: Layout, dtype: Any) -> None:
        self.gpu, self.device, self.memory, self.address = gpu, gpu.device, memory, address
        self.layout, self.dtype, self.base = layout, np.dtype(dtype), None
        self.shape, self.strides = layout
        self.type = _type_name(self.dtype)  # in C++

    def strided(self, layout: Layout, offset: int = 0, dtype: Any = None) -> GpuArray:
        address = self.address + offset * self.dtype.itemsize
        view = GpuArray(self.gpu, None, address, layout, self.dtype if dtype is None else dtype)
        view.base = self.base or self
        return view

    def leased_from(self, storage: object) -> GpuArray:
        return GpuArray(self.gpu, storage, self.address, self.layout, self.dtype)

    def view(self, dtype: Any = None) -> GpuArray:
        return self.strided(self.layout, 0, dtype)

    def __getitem__(self, key: _Item | tuple[_Item, ...]) -> GpuArray:
        offset, layout = layouts.indexed(self.layout, key if isinstance(key, tuple) else (key,))
        return self.strided(layout, offset)

    def along(self, axis: int, item: _Item) -> GpuArray:
        return self[(*[slice(None)] * axis, item)]

    def transpose(self, axes: Sequence[int]) -> GpuArray:
        shape, strides = (tuple([each[axis] for axis in axes]) for each in self.layout)
        return self.strided(Layout(shape, strides))

    def move_axis(self, source: int, destination: int) -> GpuArray:
        axes = list(range(self.ndim))
        axes.insert(destination % self.ndim, axes.pop(source))
        return self.transpose(axes)

    def broadcast_to(self, shape: Shape) -> GpuArray:
        return self.strided(layouts.stretched(self.layout, shape))

    def reshape(self, shape: Shape) -> GpuArray:
        layout = layouts.reshaped(self.layout, shape)
        return self.strided(layout) if layout else self.copy().strided(layouts.dense(shape))

    def as_channels_of(self, images: GpuArray) -> GpuArray:
        """A vector, so that it broadcasts along the second axis of `images`."""
        return self[(slice(None), *[None] * (images.ndim - 2))]

    @property
    def wide_dtype(self) -> np.dtype[Any]:
        """In which floats are computed."""
        return np.promote_types(self.dtype, np.float32)

    def bits(self) -> GpuArray:
        """Moving elements needs only their width, and so fewer kernels."""
        return self.view(f"u{self.dtype.itemsize}")

    def new(self, layout: Layout, dtype: Any = None) -> GpuArray:
        return empty(self.gpu, layout, self.dtype if dtype is None else dtype)

    def new_like(self, shape: Shape | None = None, dtype: Any = None) -> GpuArray:
        """An array in this one's memory order."""
        return self.new(layouts.like(self.shape if shape is None else shape, self.layout), dtype)

    def assign(self, source: GpuArray) -> GpuArray:
        maps.run("y = x;", y=Out(self.bits()), x=source.bits())
        return self

    def fill(self, value: float) -> GpuArray:
        with np.errstate(all="ignore"):
            bits = np.full((), value, self.dtype).view(f"u{self.dtype.itemsize}").item()
        maps.run("y = value;", y=Out(self.bits()), value=bits)
        return self

    def copy(self, order: str = "C") -> GpuArray:
        result = self.new_like() if order == "K" else self.new(layouts.dense(self.shape))
        return result.assign(self)

    def contiguous(self) -> GpuArray:
        return self if layouts.are_alike(self.layout, layouts.dense(self.shape)) else self.copy()

    def channels_last(self) -> GpuArray:
        """With the channels adjacent, whatever the other strides are."""
        if self.ndim < 2 or self.shape[1] == 1 or self.strides[1] == 1:
            return self
        return self.new(layouts.channels_last(self.shape)).assign(self)

    def dense(self) -> GpuArray:
        """Without gaps, repeats or reversals, in whichever order it has."""
        return self if layouts.is_dense(self.layout) else self.copy("K")

    def astype(self, dtype: Any) -> GpuArray:
        if self.dtype == dtype:
            return self
        result = self.new_like(dtype=dtype)
        maps.run(f"y = convert<{result.type}>(x);", y=Out(result), x=self)
        return result

    def to_host(self) -> Array:
        source = self.dense()
        order = layouts.order_of(source.layout)
        result = np.empty([self.shape[axis] for axis in order], self.dtype)
        self.gpu.download(source.address, result)
        return result.transpose([order.index(axis) for axis in range(self.ndim)])

    def __dlpack__(self, **options: Any) -> Any:
        from wingrad.backends.cuda.exchange import to_dlpack

        return to_dlpack(self, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self.device.index or 0


def empty(gpu: Gpu, layout: Layout, dtype: Any) -> GpuArray:
    memory = gpu.allocate(prod(layout.shape) * np.dtype(dtype).itemsize)
    return GpuArray(gpu, memory, memory.ptr, layout, dtype)


def empty_for(spec: Spec) -> GpuArray:
    return empty(gpu_at(spec.device), layouts.dense(spec.shape), spec.dtype.numpy)


def upload(array: Array, gpu: Gpu) -> GpuArray:
    """A copy that keeps the memory order, such as channels-last."""
    order = layouts.order_of(Layout(array.shape, array.strides))
    result = empty(gpu, layouts.dense(array.shape, order), array.dtype)
    gpu.upload(np.asarray(array.transpose(order), order="C"), result.address)
    return result
