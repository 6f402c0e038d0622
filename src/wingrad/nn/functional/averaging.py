"""What a built-in loss has averaged over, for those who join the losses of batches or of ranks.

A mean of means is the whole's mean only if each counts by its own divisor. That is not the number
of samples where classes have weights, targets are ignored or sequences differ in length.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod
from typing import NamedTuple

from wingrad.core.mode import mode
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError


class Reduction(NamedTuple):
    result: object  # the loss's array, which an in-place `loss += penalty` replaces
    divisor: Tensor | int | None  # None for a sum
    ignore_index: int | None


_noted: ContextVar[list[tuple[object, Reduction]] | None] = ContextVar("noted", default=None)


@contextmanager
def noting_reductions() -> Iterator[None]:
    outer = _noted.get()
    _noted.set([])
    try:
        yield
    finally:
        _noted.set(outer)  # no token, as a generator may be closed in another context


def noted(loss: Tensor, divisor: Tensor | int | None, ignore_index: int | None = None) -> Tensor:
    if mode.recorder is not None:
        mode.recorder.unskippable()
    if (found := _noted.get()) is not None:
        found.append((mode.recorder, Reduction(loss._data, divisor, ignore_index)))
    return loss


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        return noted(losses.mean(), prod(losses.shape))
    if reduction == "sum":
        return noted(losses.sum(), None)
    if reduction == "none":
        return losses
    raise ArgumentError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """PyTorch's two older switches, where one is given, overrule `reduction`."""
    if size_average is None and reduce is None:
        return reduction
    if {size_average, reduce} - {None, True, False}:
        raise ArgumentError(
            f"size_average and reduce are True, False or None, not {size_average!r} and "
            f"{reduce!r}; pass the loss's other settings by name"
        )
    if reduce not in (None, True):
        return "none"
    return "mean" if size_average in (None, True) else "sum"


def reductions() -> list[Reduction]:
    """Those noted so far, but for any in another graph than the present one."""
    return [each for recorder, each in _noted.get() or () if recorder is mode.recorder]


def reduction_of(loss: Tensor) -> Reduction | None:
    """None unless `loss` is just what a built-in loss has returned."""
    return next((each for each in reductions() if each.result is loss._data), None)
