"""What a device can do at best, measured with Wingrad's own kernels in under a second."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from math import log
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from wingrad import cuda
from wingrad.backends.cpu import _native, runtime
from wingrad.backends.cpu.kernels import EagerKernel
from wingrad.core.device import CPU, Device
from wingrad.core.dtype import float32
from wingrad.core.mode import recording
from wingrad.core.op import Array, Op
from wingrad.core.precision import get_float32_matmul_precision
from wingrad.core.spec import Spec
from wingrad.core.storage import stored
from wingrad.ops.convolution import CONV, Geometry
from wingrad.ops.creation import ones
from wingrad.ops.elementwise import ADD
from wingrad.ops.reductions import SUM
from wingrad.profiler.work import Work

# Working sets, from one that a core's own cache holds to one that few shared caches do.
_SIZES = tuple(1 << bits for bits in (19, 21, 23, 25, 28))
# A busy machine only ever slows a probe, so each is tried in several rounds and its best counts.
_ROUNDS = 4
_TURN = 0.006  # seconds
_LONG_ENOUGH = 0.005  # for a GPU's product, beside which its launch no longer matters

_Probe = tuple[float, Callable[[], object]]  # an amount of FLOPs or bytes, and what does them


class Roofline(NamedTuple):
    device: str
    threads: int
    peak_flops: float  # a second, in float32
    bandwidths: dict[int, float]  # bytes a second, by the size of the working set
    overhead: float  # the seconds of an op on one number

    def bandwidth(self, size: int) -> float:
        """As if an op's data were in the nearest cache that they fit in."""
        sizes, rates = np.log(list(self.bandwidths)), list(self.bandwidths.values())
        return float(np.interp(log(max(size, 1)), sizes, rates))

    def limits(self, work: Work) -> dict[str, float]:
        """The least time that each resource allows."""
        peak = self.peak_flops * min(4 / work.output.dtype.itemsize, 1)
        if work.algorithm.startswith("int8"):  # a multiplication takes two terms, or a dot four
            peak *= 4 if _native.has_dot_instructions() else 2
        return {
            "compute": work.executed_flops / peak,
            "memory": work.bytes / self.bandwidth(work.bytes),
        }


def roofline_of(device: Device, threads: int) -> Roofline:
    """Measured once in a process for each device and setting."""
    return _measure(device, threads, runtime.instruction_set(), get_float32_matmul_precision())


@cache
def _measure(device: Device, threads: int, *_settings: str) -> Roofline:
    previous = runtime.get_num_threads()
    runtime.set_num_threads(threads)
    try:
        with recording(None):
            one = ones(1, device=device)
            tiny: _Probe = (1, partial(_finished, device, one.add, one))
            probes = _cpu_probes(threads) if device == CPU else _gpu_probes(device)
            groups: list[list[_Probe]] = [[tiny], *probes]
            rounds = [[max(map(_rate, group)) for group in groups] for _ in range(_ROUNDS)]
    finally:
        runtime.set_num_threads(previous)
    calls, peak, *rates = np.max(rounds, axis=0).tolist()
    # A cache is no slower for holding less; the small probes only pay more for their launch.
    bandwidths = {size: max(rates[index:]) for index, size in enumerate(_SIZES)}
    return Roofline(str(device), threads, peak, bandwidths, 1 / calls)


def _rate(probe: _Probe) -> float:
    amount, run = probe
    best, end = float("inf"), perf_counter() + _TURN
    while (start := perf_counter()) < end or best == float("inf"):
        run()
        best = min(best, perf_counter() - start)
    return amount / best


def _finished(device: Device, function: Callable[..., object], *args: Any) -> None:
    function(*args)
    if device != CPU:
        cuda.synchronize(device)


def _cpu_probes(threads: int) -> list[list[_Probe]]:
    """The micro-kernel on data in cache, then for each size a sum of two arrays and a pure read."""
    channels, width, height = 64, 48, 24 * threads
    x = np.ones((1, height + 2, width + 2, channels), np.float32).transpose(0, 3, 1, 2)
    weight = stored(np.ones((channels, channels, 3, 3), np.float32))
    direct = Geometry((1, 1), ((0, 0), (0, 0)), (1, 1), algorithm="direct")
    flops = 2 * height * width * weight.size
    groups: list[list[_Probe]] = [[(flops, _kernel(CONV, x, weight, geometry=direct))]]

    memory = np.ones(_SIZES[-1] // 4 + 16, np.float32)
    memory = memory[-memory.ctypes.data % 64 // 4 :]  # on a cache line, as tensors are
    for size in _SIZES:
        a, b, _ = memory[: size // 4 // 48 * 48].reshape(3, -1)
        total = _kernel(SUM, memory[: size // 4], axes=(0,), keepdims=False)
        groups.append([(size, _kernel(ADD, a, b)), (size, total)])
    return groups


def _kernel(op: Op, *arrays: Array, **attrs: Any) -> Callable[[], object]:
    specs = [Spec(array.shape, float32) for array in arrays]
    return partial(EagerKernel(op, specs, attrs), *arrays)


def _gpu_probes(device: Device) -> list[list[_Probe]]:
    """A matrix product that is large enough for this GPU, and a negation for each size."""
    for side in (128, 512, 2048, 4096, 8192):
        matrix = ones(side, side, device=device)
        product: _Probe = (2 * side**3, partial(_finished, device, matrix.matmul, matrix))
        product[1]()  # the first call loads the library
        if product[0] / _rate(product) > _LONG_ENOUGH:
            break
    halves = [ones(size // 8, device=device) for size in _SIZES]
    passes: list[list[_Probe]] = [
        [(8.0 * half.numel(), partial(_finished, device, half.neg))] for half in halves
    ]
    return [[product], *passes]
