"""cuDNN's switches. They can be set and read, and change nothing, as Wingrad does not use cuDNN.

A cost model picks each algorithm, so nothing is benchmarked. `wg.set_float32_matmul_precision`
allows TF32.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from wingrad import pytorch
from wingrad.errors import ArgumentError

__all__ = [
    "allow_tf32",
    "benchmark",
    "deterministic",
    "enabled",
    "flags",
    "is_available",
    "version",
]

allow_tf32 = enabled = True
benchmark = deterministic = False


def is_available() -> bool:
    """False: the CUDA backend has kernels of its own."""
    return False


def version() -> None:
    """None, as in a PyTorch without cuDNN."""


@contextmanager
def flags(**switches: bool) -> Iterator[None]:
    """Set some of the switches for a block."""
    if unknown := [name for name in switches if not isinstance(globals().get(name), bool)]:
        raise ArgumentError(f"the switch {unknown[0]!r} is not supported")
    before = {name: globals()[name] for name in switches}
    globals().update(switches)
    try:
        yield
    finally:
        globals().update(before)


pytorch.mirror(__name__)
