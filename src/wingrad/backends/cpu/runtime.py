"""How many threads the kernels use, and which build of them runs."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from numbers import Integral
from pathlib import Path

from wingrad.backends.cpu import _native
from wingrad.core.op import plan
from wingrad.errors import ArgumentError, DeviceError


def get_num_threads() -> int:
    """How many threads the CPU kernels run on, the caller's included."""
    return _native.thread_count()


def set_num_threads(count: int) -> None:
    """Run the CPU kernels on `count` threads, the caller's included."""
    _set_num_threads(count, "the number of threads")


def _set_num_threads(count: object, name: str) -> None:
    if not isinstance(count, Integral) or not 1 <= int(count) <= _native.MOST_THREADS:
        raise ArgumentError(
            f"{name} must be a whole number from 1 to {_native.MOST_THREADS}, not {count!r}"
        )
    _native.set_thread_count(int(count))


def instruction_set() -> str:
    return _native.instruction_set()


def instruction_sets() -> list[str]:
    """The builds of the kernels that this processor can run, the fastest first."""
    return _native.instruction_sets()


@contextmanager
def use_instruction_set(name: str) -> Iterator[None]:
    """Switch builds for the whole process. No other thread may be computing meanwhile."""
    previous = instruction_set()
    _set_instruction_set(name)
    try:
        yield
    finally:
        _set_instruction_set(previous)


def _set_instruction_set(name: str) -> None:
    if name not in instruction_sets():
        raise DeviceError(
            f"this processor has no instruction set {name!r}; "
            f"set WINGRAD_ISA to one of {', '.join(instruction_sets())}, or unset it"
        )
    _native.set_instruction_set(name)
    plan.cache_clear()


def has_bfloat16_products() -> bool:
    """Whether the precision "medium" has an effect on this processor, with the kernels in use."""
    return _native.has_bfloat16_instructions()


def allow_bfloat16(is_allowed: bool) -> None:
    _native.set_allows_bfloat16(is_allowed)


@contextmanager
def without_bfloat16() -> Iterator[None]:
    """This thread's products are float32. For results that are kept, and outlast the setting."""
    previous = _native.suspend_bfloat16(True)
    try:
        yield
    finally:
        _native.suspend_bfloat16(previous)


def uses_inner_product() -> bool:
    """Whether large matrix products use Winograd's inner product."""
    return _native.pairs_products()


@contextmanager
def use_inner_product(is_used: bool) -> Iterator[None]:
    """Overrule the processor's default, for the whole process and for weights packed meanwhile."""
    previous = uses_inner_product()
    _native.set_pairs_products(is_used)
    try:
        yield
    finally:
        _native.set_pairs_products(previous)


def physical_cores(root: Path = Path("/")) -> list[list[int]]:
    """The CPUs that this process may run on, by core. Those share its multipliers and its cache."""
    if not hasattr(os, "sched_getaffinity"):
        return [[cpu] for cpu in range(os.cpu_count() or 1)]
    cores: dict[str | int, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = _read(root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings or cpu, []).append(cpu)
    return list(cores.values())


def available_cores(root: Path = Path("/")) -> int:
    """The physical cores that this process may run on, or fewer under a container's CPU quota."""
    return max(1, min([len(physical_cores(root)), *map(math.floor, _quotas(root))]))


def _quotas(root: Path) -> Iterator[float]:
    """The limits, in cores, of this process's control groups and their ancestors."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        relative = Path(group.lstrip("/"))
        for ancestor in (relative, *relative.parents):
            folder = root / "sys/fs/cgroup" / controllers / ancestor
            version_1 = [_read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
            quota, period = _read(folder / "cpu.max").split() or version_1
            if quota.isdigit():
                yield int(quota) / int(period)


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""


def _configure() -> None:
    if forced := os.environ.get("WINGRAD_ISA"):
        _set_instruction_set(forced.lower())
    if switch := os.environ.get("WINGRAD_INNER_PRODUCT"):
        if switch not in ("0", "1"):
            raise ArgumentError(f"WINGRAD_INNER_PRODUCT must be 0 or 1, not {switch!r}")
        _native.set_pairs_products(switch == "1")
    if threads := os.environ.get("WINGRAD_NUM_THREADS"):
        _set_num_threads(int(threads) if threads.isdecimal() else threads, "WINGRAD_NUM_THREADS")
    else:
        set_num_threads(min(available_cores(), _native.MOST_THREADS))


_configure()
