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
from wingrad.backends.cpu.arrays import empty_channels_last
from wingrad.backends.cpu.correlation import Correlation, Epilogue, Window
from wingrad.core.device import CPU, Device
from wingrad.core.mode import recording
from wingrad.core.precision import get_float32_matmul_precision
from wingrad.ops.creation import ones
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
    y = empty_channels_last((1, channels, height, width))
    x = empty_channels_last((1, channels, height + 2, width + 2))
    x.fill(1)
    weight = np.ones((channels, channels, 3, 3), np.float32)
    window = Window((3, 3), (1, 1), (0, 0), (1, 1))
    direct = Correlation(channels, y.shape, window, 1, "direct", transforms_weights=False)
    run = direct.bind(x, weight.view, direct.pack(weight), y, Epilogue())
    groups: list[list[_Probe]] = [[(2 * direct.multiplications, run)]]

    memory = np.ones(_SIZES[-1] // 4 + 16, np.float32)
    memory = memory[-memory.ctypes.data % 64 // 4 :]  # on a cache line, as tensors are
    sums = np.empty((2 * threads, 2 * channels))
    for size in _SIZES:
        floats = size // 4
        a, b, total = memory[: floats // 48 * 48].reshape(3, -1)
        add = partial(_native.combine, a, b, total, _native.Binary.ADD)
        rows = memory[:floats].reshape(-1, channels)
        groups.append([(size, add), (size, partial(_native.channel_sums, rows, None, None, sums))])
    return groups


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
