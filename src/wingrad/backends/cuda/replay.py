"""A function of arrays as a CUDA graph, which one launch repeats."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from itertools import chain
from math import inf

from wingrad.backends.cuda import layouts
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.capture import Capture, NotCapturable
from wingrad.backends.cuda.gpu import Gpu, gpu_at
from wingrad.backends.cuda.sources import BLOCK, from_file
from wingrad.core.device import Device
from wingrad.errors import OutOfMemoryError

_COPIES = 128  # in one launch, whose arguments must fit in 4 KiB
_BYTES_FOR_A_BLOCK = 4 * 16 * BLOCK
_MOST_BLOCKS = 512  # for each copy
_CALLS_AFTER_A_SHORTAGE = 20  # of memory, before the next attempt to capture


class Replay:
    """Calls `function` once, which compiles its kernels and packs its weights, then captures it.

    A graph works at fixed addresses, while arrays never change. So the arguments are copied in
    and the results are copied out, each in one launch.
    """

    def __init__(self, device: Device, function: Callable[..., Sequence[GpuArray]]) -> None:
        self._gpu, self._function = gpu_at(device), function
        self._calls_before_capture: float = 1
        # The GPU holds the capture, and lets go of it when memory runs short.
        weakref.finalize(self, self._gpu.captures.pop, id(self), None).atexit = False

    def __call__(self, *arrays: GpuArray) -> Sequence[GpuArray]:
        gpu, capture = self._gpu, self._gpu.captures.get(id(self))
        if capture is None and self._calls_before_capture <= 0:
            capture = self._capture(arrays)
        if capture is None:
            results = self._function(*arrays)
            self._calls_before_capture -= 1
            return results
        results = [output.new(output.layout) for output in capture.outputs]
        with gpu.lock, gpu.current():
            _copy_each(gpu, capture.inputs, arrays)
            capture.graph.launch(gpu.stream)
            _copy_each(gpu, results, capture.outputs)
        gpu.may_have_faults = True
        return results

    def _capture(self, arrays: Sequence[GpuArray]) -> Capture | None:
        try:
            with self._gpu.capturing() as capture:
                inputs = [array.new_like() for array in arrays]
                outputs = [array.dense() for array in self._function(*inputs)]
        except NotCapturable:
            self._calls_before_capture = inf
            return None
        except OutOfMemoryError:
            self._calls_before_capture = _CALLS_AFTER_A_SHORTAGE
            return None
        capture.inputs = list(map(_address_of, inputs))
        capture.outputs = list(map(_address_of, outputs))
        self._gpu.captures[id(self)] = capture
        return capture


def _address_of(array: GpuArray) -> GpuArray:
    """The same array, without a hold on its memory."""
    return GpuArray(array.gpu, None, array.address, array.layout, array.dtype)


def _copy_each(gpu: Gpu, targets: Sequence[GpuArray], sources: Sequence[GpuArray]) -> None:
    copies = []
    for target, source in zip(targets, sources, strict=True):
        if not layouts.are_alike(target.layout, source.layout):
            target.assign(source)
        elif size := target.nbytes:
            copies.append((target.address, source.address, size))
    code = from_file("copies.cu", kCopies=_COPIES)
    for first in range(0, len(copies), _COPIES):
        some = copies[first : first + _COPIES]
        blocks = -(-max(size for _, _, size in some) // _BYTES_FOR_A_BLOCK)
        words = (*chain(*some), *[0, 0, 0] * (_COPIES - len(some)))
        gpu.launch_grid(code, "copy_each", (min(blocks, _MOST_BLOCKS), len(some)), words)
