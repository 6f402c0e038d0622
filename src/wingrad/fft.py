"""Discrete Fourier transforms, as in `torch.fft`. Spectra are `wg.ComplexTensor`s.

`n`, or `s` for several dimensions, cuts the signal or pads it with zeros. `norm` says which
direction divides by the length: "backward" (the default), "forward", or "ortho": each by its root.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, TypeVar

from wingrad import pytorch
from wingrad.compositions.complex_parts import conj
from wingrad.compositions.complex_tensor import ComplexTensor, as_complex
from wingrad.core.dim import known
from wingrad.core.dispatch import apply
from wingrad.core.dtype import DType, float32, float64
from wingrad.core.keywords import publish
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError
from wingrad.ops.creation import arange, scalar
from wingrad.ops.fourier import FOURIER
from wingrad.ops.padding import pad
from wingrad.ops.pairs import REAL_FOURIER, REAL_INVERSE, conjugated
from wingrad.ops.pointwise import as_float
from wingrad.ops.promotion import require_tensor
from wingrad.ops.sizes import Sizes, as_sizes, below, distinct_axes

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2",
    "ifftn", "ifftshift", "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2",
    "rfftfreq", "rfftn",
]  # fmt: skip

Signal = Tensor | ComplexTensor
_Either = TypeVar("_Either", Tensor, ComplexTensor)
_Sizes = Sizes | None
_Norm = str | None

# The power of the length by which the forward transform divides, and the inverse multiplies.
_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def _lengths(input: Signal, s: _Sizes, dim: _Sizes, is_half: bool = False) -> dict[int, int]:
    """The length of the transform along each axis. With `is_half`, the last holds half of it."""
    sizes = None if s is None else as_sizes(s)
    if dim is None:
        dim = range(-(input.ndim if sizes is None else len(sizes)), 0)
    axes = distinct_axes(dim, input.ndim)
    if not (axes and input.ndim) or (sizes is not None and len(sizes) != len(axes)):
        raise ArgumentError(
            f"a transform of {input.shape} needs at least one dimension, and one size for each: "
            f"not the dimensions {list(axes)} with the sizes {sizes}"
        )
    lengths = {axis: input.shape[axis] for axis in axes}
    if is_half:
        lengths[axes[-1]] = 2 * (lengths[axes[-1]] - 1)
    lengths |= {axis: size for axis, size in zip(axes, sizes or (), strict=False) if size != -1}
    if any(below(length, 1) for length in lengths.values()):
        raise ArgumentError(f"a transform needs at least one sample, not {[*lengths.values()]}")
    return lengths


def _power(norm: _Norm) -> float:
    if norm not in _POWERS:
        raise ArgumentError(f"norm must be one of {list(_POWERS)}, not {norm!r}")
    return _POWERS[norm]


def _scaled(x: Tensor, lengths: dict[int, int], power: float) -> Tensor:
    if power == 0:
        return x
    count = prod(lengths.values())
    return x * (float(count) ** power if known(count) else scalar(count, x.dtype, x) ** power)


def _resized(x: Tensor, axis: int, length: int) -> Tensor:
    """Along the axis -1 or -2."""
    return x if x.shape[axis] == length else pad(x, (0, 0) * ~axis + (0, length - x.shape[axis]))


def _pairs(input: Signal) -> Tensor:
    if isinstance(input, ComplexTensor):
        return input.pairs
    x = as_float(require_tensor(input, "a Fourier transform"))
    return as_complex(x, x.dtype, x).pairs


def _along(pairs: Tensor, lengths: Sequence[tuple[int, int]], inverse: bool) -> Tensor:
    for axis, length in reversed(lengths):
        lines = _resized(pairs.movedim(axis, -2), -2, length)
        pairs = apply(FOURIER, lines, inverse=inverse).movedim(-2, axis)
    return pairs


def _whole(input: Signal, s: _Sizes, dim: _Sizes, power: float, inverse: bool) -> ComplexTensor:
    pairs = _pairs(input)
    lengths = _lengths(input, s, dim)
    return ComplexTensor(_scaled(_along(pairs, [*lengths.items()], inverse), lengths, power))


def _to_half(input: Tensor, s: _Sizes, dim: _Sizes, power: float) -> ComplexTensor:
    if isinstance(input, ComplexTensor):
        raise DTypeError("this transform takes a real signal; for a complex one, use fft or ifft")
    x = as_float(require_tensor(input, "a Fourier transform"))
    *others, (axis, length) = (lengths := _lengths(x, s, dim)).items()
    pairs = apply(REAL_FOURIER, _resized(x.movedim(axis, -1), -1, length)).movedim(-2, axis)
    return ComplexTensor(_scaled(_along(pairs, others, inverse=False), lengths, power))


def _from_half(input: Signal, s: _Sizes, dim: _Sizes, power: float) -> Tensor:
    pairs = _pairs(input)
    *others, (axis, length) = (lengths := _lengths(input, s, dim, is_half=True)).items()
    lines = _resized(_along(pairs, others, inverse=True).movedim(axis, -2), -2, length // 2 + 1)
    return _scaled(apply(REAL_INVERSE, lines, length=length).movedim(-1, axis), lengths, power)


def fft(input: Signal, n: int | None = None, dim: int = -1, norm: _Norm = None) -> ComplexTensor:
    """The spectrum along `dim`: bin `k` is the sum of `input[j] * exp(-2j * pi * j * k / n)`."""
    return fftn(input, n, dim, norm)


def fft2(
    input: Signal, s: _Sizes = None, dim: _Sizes = (-2, -1), norm: _Norm = None
) -> ComplexTensor:
    """The spectrum of images: `fft` along two dimensions."""
    return fftn(input, s, dim, norm)


def fftn(input: Signal, s: _Sizes = None, dim: _Sizes = None, norm: _Norm = None) -> ComplexTensor:
    """`fft` along each of `dim`; by default along all, or the last `len(s)`."""
    return _whole(input, s, dim, -_power(norm), inverse=False)


def ifft(input: Signal, n: int | None = None, dim: int = -1, norm: _Norm = None) -> ComplexTensor:
    """The complex signal whose `fft` is `input`."""
    return ifftn(input, n, dim, norm)


def ifft2(
    input: Signal, s: _Sizes = None, dim: _Sizes = (-2, -1), norm: _Norm = None
) -> ComplexTensor:
    """The complex images whose `fft2` is `input`."""
    return ifftn(input, s, dim, norm)


def ifftn(input: Signal, s: _Sizes = None, dim: _Sizes = None, norm: _Norm = None) -> ComplexTensor:
    """The complex signal whose `fftn` is `input`."""
    return _whole(input, s, dim, _power(norm), inverse=True)


def rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: _Norm = None) -> ComplexTensor:
    """The first `n // 2 + 1` bins of a real signal's spectrum. The others are their conjugates."""
    return rfftn(input, n, dim, norm)


def rfft2(
    input: Tensor, s: _Sizes = None, dim: _Sizes = (-2, -1), norm: _Norm = None
) -> ComplexTensor:
    """The `fft2` of real images, with only the first half of the bins in the last of `dim`."""
    return rfftn(input, s, dim, norm)


def rfftn(input: Tensor, s: _Sizes = None, dim: _Sizes = None, norm: _Norm = None) -> ComplexTensor:
    """The `fftn` of a real signal, with only the first half of the bins in the last of `dim`."""
    return _to_half(input, s, dim, -_power(norm))


def irfft(input: Signal, n: int | None = None, dim: int = -1, norm: _Norm = None) -> Tensor:
    """The real signal whose `rfft` is `input`. Give `n`, or the length is taken to be even."""
    return irfftn(input, n, dim, norm)


def irfft2(input: Signal, s: _Sizes = None, dim: _Sizes = (-2, -1), norm: _Norm = None) -> Tensor:
    """The real images whose `rfft2` is `input`. Give `s`, or the width is taken to be even."""
    return irfftn(input, s, dim, norm)


def irfftn(input: Signal, s: _Sizes = None, dim: _Sizes = None, norm: _Norm = None) -> Tensor:
    """The real signal whose `rfftn` is `input`. Give `s`, or its last size is taken to be even."""
    return _from_half(input, s, dim, _power(norm))


def hfft(input: Signal, n: int | None = None, dim: int = -1, norm: _Norm = None) -> Tensor:
    """The real spectrum of a signal with conjugate symmetry, of which `input` is the first half."""
    return hfftn(input, n, dim, norm)


def hfft2(input: Signal, s: _Sizes = None, dim: _Sizes = (-2, -1), norm: _Norm = None) -> Tensor:
    """`hfft` along the last of two dimensions, and `fft` along the first."""
    return hfftn(input, s, dim, norm)


def hfftn(input: Signal, s: _Sizes = None, dim: _Sizes = None, norm: _Norm = None) -> Tensor:
    """`hfft` along the last of `dim`, and `fft` along the others."""
    return _from_half(ComplexTensor(conjugated(_pairs(input))), s, dim, 1 - _power(norm))


def ihfft(input: Tensor, n: int | None = None, dim: int = -1, norm: _Norm = None) -> ComplexTensor:
    """The first half of the signal whose spectrum is the real `input`: the inverse of `hfft`."""
    return ihfftn(input, n, dim, norm)


def ihfft2(
    input: Tensor, s: _Sizes = None, dim: _Sizes = (-2, -1), norm: _Norm = None
) -> ComplexTensor:
    """The half signal whose `hfft2` is the real `input`."""
    return ihfftn(input, s, dim, norm)


def ihfftn(
    input: Tensor, s: _Sizes = None, dim: _Sizes = None, norm: _Norm = None
) -> ComplexTensor:
    """The half signal whose `hfftn` is the real `input`."""
    return conj(_to_half(input, s, dim, _power(norm) - 1))


def _shifted(input: _Either, dim: _Sizes, sign: int) -> _Either:
    axes = distinct_axes(range(input.ndim) if dim is None else dim, input.ndim)
    shifts = [sign * (input.shape[axis] // 2) for axis in axes]
    if isinstance(input, ComplexTensor):
        return ComplexTensor(input.pairs.roll(shifts, axes))
    return input.roll(shifts, axes)


def fftshift(input: _Either, dim: _Sizes = None) -> _Either:
    """Roll a spectrum so that its frequencies ascend, with 0 in the middle."""
    return _shifted(input, dim, 1)


def ifftshift(input: _Either, dim: _Sizes = None) -> _Either:
    """Undo `fftshift`, from which it differs for odd sizes."""
    return _shifted(input, dim, -1)


def _frequencies(
    n: int,
    d: float,
    is_half: bool,
    dtype: DType | None = None,
    requires_grad: bool = False,
    **where: Any,
) -> Tensor:
    bins = arange(n // 2 + 1 if is_half else n, dtype=float64, **where)
    bins = bins if is_half else bins.where(bins * 2 < n, bins - n)
    return (bins / n / d).to(dtype or float32).requires_grad_(requires_grad)


def fftfreq(n: int, d: float = 1.0, **options: Any) -> Tensor:
    """The frequency of each bin of `fft`, for `n` samples `d` apart. The negative ones come last.

    `options` are `dtype`, `device` and `requires_grad`.
    """
    return _frequencies(n, d, False, **options)


def rfftfreq(n: int, d: float = 1.0, **options: Any) -> Tensor:
    """The frequency of each bin of `rfft`, for `n` samples `d` apart. `options` are `fftfreq`'s."""
    return _frequencies(n, d, True, **options)


publish(globals(), __all__)
pytorch.mirror(__name__)
