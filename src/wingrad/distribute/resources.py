"""Dividing a machine's cores and GPUs among its ranks."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

from wingrad import cuda
from wingrad.backends.cpu import runtime
from wingrad.distribute.sharding import boundaries

_T = TypeVar("_T")


def usable_cpus() -> list[int]:
    return sorted(cpu for core in runtime.physical_cores() for cpu in core)


def take_share(place: int, sharing: int) -> None:
    """For the rank at `place` on its machine. `sharing` ranks may run on the same cores."""
    if not os.environ.get("WINGRAD_NUM_THREADS"):
        share = max(runtime.available_cores() // sharing, 1)
        runtime.set_num_threads(min(share, runtime.get_num_threads()))
    if (gpus := cuda.device_count()) > 1:
        cuda.set_device(place % gpus)


def shares(ranks: int) -> list[tuple[list[int], dict[str, str]]]:
    """For each rank of a launch: its CPUs, and its settings in the environment."""
    threads = os.environ.get("WINGRAD_NUM_THREADS") or max(runtime.available_cores() // ranks, 1)
    limits = {f"{name}_NUM_THREADS": str(threads) for name in ("WINGRAD", "OMP", "OPENBLAS")}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    gpus = [visible[i] if visible[0] else str(i) for i in range(cuda.device_count())]
    found = []
    for cores, own in zip(
        _dealt(runtime.physical_cores(), ranks), _dealt(gpus, ranks), strict=True
    ):
        seen = {"CUDA_VISIBLE_DEVICES": ",".join(own)} if own else {}
        found.append(([cpu for core in cores for cpu in core], limits | seen))
    return found


def _dealt(items: Sequence[_T], ranks: int) -> list[Sequence[_T]]:
    """Neighbours stay together. If there are too few, every rank has all."""
    if len(items) < ranks:
        return [items] * ranks
    return [items[start:end] for start, end in pairwise(boundaries(len(items), ranks))]
