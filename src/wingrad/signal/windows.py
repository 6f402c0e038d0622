"""Windows of `M` samples, which taper a signal's frames before their Fourier transforms.

With `sym=True` a window is symmetric, for designing filters. With `sym=False` it is one period of
a periodic one, for spectra. `options` are `dtype`, `device` and `requires_grad`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from wingrad import pytorch
from wingrad.core.dtype import DType, float32
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError
from wingrad.ops.creation import tensor
from wingrad.ops.sizes import as_size

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]


def _offsets(length: int, sym: bool) -> tuple[Array, float]:
    """Each sample's distance from the centre, and that of the ends."""
    if as_size(length) < 0:
        raise ArgumentError(f"a window cannot have the length {length}")
    radius = (length - 1) / 2 if sym or length == 1 else length / 2
    return np.arange(length) - radius, radius


def _positions(length: int, sym: bool) -> Array:
    """From -1 at the first sample, through 0 at the centre."""
    offsets, radius = _offsets(length, sym)
    return offsets / (radius or 1)


def _window(values: Array, dtype: DType | None = None, **options: Any) -> Tensor:
    if dtype and not dtype.is_floating_point:
        raise DTypeError(f"a window must be floating-point, not {dtype.name}")
    return tensor(values, dtype=dtype or float32, **options)


def _require_positive(name: str, value: float) -> None:
    if not value > 0:
        raise ArgumentError(f"a window's {name} must be positive, not {value}")


def general_cosine(M: int, *, a: Sequence[float], sym: bool = True, **options: Any) -> Tensor:
    """A sum of cosines about the centre, where `a[k]` weighs the one with `k` periods."""
    if not len(a):
        raise ArgumentError("general_cosine needs at least one coefficient")
    cosines = np.cos(np.outer(_positions(M, sym), np.arange(len(a)) * np.pi))
    return _window(np.ones(1) if M == 1 else cosines @ np.asarray(a, float), **options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Any) -> Tensor:
    """One period of a cosine about `alpha`, with its peak at 1."""
    return general_cosine(M, a=[alpha, 1 - alpha], sym=sym, **options)


def hann(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """One period of a cosine, raised to go from 0 to 1 and back."""
    return general_hamming(M, alpha=0.5, sym=sym, **options)


def hamming(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A raised cosine that ends at 0.08, which nearly cancels its first side lobe."""
    return general_hamming(M, sym=sym, **options)


def blackman(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Three cosine terms, with lower side lobes than `hann` and a wider main one."""
    return general_cosine(M, a=[0.42, 0.5, 0.08], sym=sym, **options)


def nuttall(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """The four cosine terms whose highest side lobe is lowest."""
    return general_cosine(M, a=[0.3635819, 0.4891775, 0.1365995, 0.0106411], sym=sym, **options)


def bartlett(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A triangle from 0 to 1 and back."""
    return _window(1 - np.abs(_positions(M, sym)), **options)


def cosine(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Half a period of a sine, which reaches 0 half a sample beyond each end."""
    offsets, radius = _offsets(M, sym)
    return _window(np.cos(np.pi * offsets / (2 * radius + 1)), **options)


def exponential(
    M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Any
) -> Tensor:
    """`exp(-abs(n - center) / tau)`. Only with `sym=False` may the centre be moved."""
    _require_positive("tau", tau)
    if sym and center is not None:
        raise ArgumentError("a symmetric window has its center in the middle; pass sym=False")
    offsets, radius = _offsets(M, sym)
    offsets = offsets if center is None else offsets + radius - center
    return _window(np.exp(-np.abs(offsets) / tau), **options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """A bell with its peak at 1, whose `std` counts in samples."""
    _require_positive("std", std)
    return _window(np.exp(-((_offsets(M, sym)[0] / std) ** 2) / 2), **options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Any) -> Tensor:
    """A Bessel function's arch. A larger `beta` lowers the side lobes and widens the main one."""
    if beta < 0:
        raise ArgumentError(f"a window's beta cannot be negative, as {beta} is")
    return _window(np.i0(beta * np.sqrt(1 - _positions(M, sym) ** 2)) / np.i0(beta), **options)


pytorch.mirror(__name__)
