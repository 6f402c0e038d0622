"""The short-time Fourier transform, its inverse and their usual windows."""

from __future__ import annotations

from typing import Any

from wingrad.compositions.complex_tensor import ComplexTensor, as_complex
from wingrad.core.complexes import form
from wingrad.core.dim import deferred, differ
from wingrad.core.dispatch import apply
from wingrad.core.mode import Symbol
from wingrad.core.spec import require_float
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.ops.fourier import FOURIER
from wingrad.ops.joining import cat
from wingrad.ops.padding import pad
from wingrad.ops.pairs import REAL_FOURIER, REAL_INVERSE
from wingrad.ops.promotion import require_tensor
from wingrad.ops.sizes import below
from wingrad.signal import windows

__all__ = [
    "bartlett_window",
    "blackman_window",
    "hamming_window",
    "hann_window",
    "istft",
    "kaiser_window",
    "stft",
]

_LEAST_COVER = 1e-11


def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A raised cosine from 0 to 1 and back: the usual window for `stft`, which wants `periodic`.

    `options` are `dtype`, `device` and `requires_grad`, here and in the other windows.
    """
    return windows.hann(window_length, sym=not periodic, **options)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Any,
) -> Tensor:
    """`alpha - beta * cos(t)`, as `t` goes through one period."""
    return windows.general_cosine(window_length, a=[alpha, beta], sym=not periodic, **options)


def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A window that leaks less into distant bins than `hann_window`, and more into the nearest."""
    return windows.blackman(window_length, sym=not periodic, **options)


def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A triangle. If `periodic`, it lacks its last 0."""
    return windows.bartlett(window_length, sym=not periodic, **options)


def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any
) -> Tensor:
    """A window whose `beta` trades resolution for less leakage. At 0 it is flat."""
    return windows.kaiser(window_length, beta=beta, sym=not periodic, **options)


def _framing(
    n_fft: int, hop: int | None, width: int | None, window: Tensor | None, beside: Tensor
) -> tuple[int, Tensor]:
    """The hop, and the window in the middle of a frame."""
    hop, width = n_fft // 4 if hop is None else hop, n_fft if width is None else width
    if hop < 1 or not 1 <= width <= n_fft:
        raise ArgumentError(
            f"hop_length must be positive and win_length from 1 to n_fft, {n_fft}; they are {hop} "
            f"and {width}"
        )
    window = beside.new_ones(width) if window is None else require_tensor(window, "a window")
    if window.shape != (width,):
        raise ShapeError(f"the window must have win_length samples, {width}, not be {window._spec}")
    margin = n_fft - width
    return hop, pad(window, (margin // 2, margin - margin // 2)) if margin else window


def _framed(x: Tensor, n_fft: int, hop: int) -> Tensor:
    """(..., count, n_fft). With the signal in rows of `hop`, a frame is a few rows side by side."""
    count, span = (x.shape[-1] - n_fft) // hop + 1, -(-n_fft // hop)
    height = count + span - 1
    rows = pad(x, (0, height * hop - x.shape[-1])).unflatten(-1, (height, hop))
    return cat([rows.narrow(-2, i, count)[..., : n_fft - i * hop] for i in range(span)], -1)


def _overlapped(frames: Tensor, hop: int) -> Tensor:
    """The sum of (..., count, n_fft) frames, each `hop` later than the last."""
    count, n_fft = frames.shape[-2:]
    first, *others = (
        pad(piece, (0, hop - piece.shape[-1], i, (n_fft - 1) // hop - i))
        for i, piece in enumerate(frames.split(hop, -1))
    )
    return sum(others, first).flatten(-2).narrow(-1, 0, (count - 1) * hop + n_fft)


@form("stft")
@register_method("stft")
def stft(
    input: Tensor | ComplexTensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Any:
    """The spectra of windowed frames, `hop_length` apart: (..., samples) to (..., bins, frames).

    With `center`, the signal is padded so that frame `t` has sample `t * hop_length` in its middle.
    A real signal gives `n_fft // 2 + 1` bins if `onesided`, and needs `return_complex`; False gives
    the pairs of `view_as_real`. The window must be real.
    """
    is_complex = isinstance(input, ComplexTensor)
    x = input.pairs.movedim(-1, 0) if isinstance(input, ComplexTensor) else input
    require_float(require_tensor(x, "stft")._spec)
    if return_complex is None and not is_complex:
        raise ArgumentError("stft of a real signal needs return_complex=True, or False for pairs")
    if onesided and is_complex:
        raise ArgumentError("stft of a complex signal cannot be onesided")
    if align_to_window is not None and center:
        raise ArgumentError("stft: align_to_window is only for center=False")
    if input.ndim not in (1, 2):
        raise ShapeError(f"stft takes (samples,) or (batch, samples), not {input.shape}")
    hop, window = _framing(n_fft, hop_length, win_length, window, x)
    if center:
        x = pad(x, (n_fft // 2, n_fft // 2), pad_mode)
    elif align_to_window:
        x = pad(x, ((n_fft - (win_length or n_fft)) // 2,) * 2)
    if below(x.shape[-1], n_fft):
        raise ShapeError(f"stft: {x.shape[-1]} samples do not fill one frame of {n_fft}")
    frames = _framed(x, n_fft, hop) * (window * n_fft**-0.5 if normalized else window)
    if is_complex:
        pairs = apply(FOURIER, frames.movedim(0, -1), inverse=False)
    elif onesided is None or onesided:
        pairs = apply(REAL_FOURIER, frames)
    else:
        pairs = apply(FOURIER, as_complex(frames, frames.dtype, frames).pairs, inverse=False)
    pairs = pairs.transpose(-3, -2)
    return pairs if return_complex is False else ComplexTensor(pairs)


@form("istft")
@register_method("istft")
def istft(
    input: ComplexTensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Any:
    """The signal whose `stft` with these arguments is nearest to `input`, in `length` samples.

    The windows must cover each sample. Eager mode checks that; a traced call gives NaN there.
    """
    if not isinstance(input, ComplexTensor):
        raise DTypeError("istft takes a complex spectrogram; make one with wg.view_as_complex")
    if input.ndim not in (2, 3) or below(input.shape[-1], 1):
        raise ShapeError(f"istft takes (bins, frames) or a batch of them, not {input.shape}")
    pairs, (bins, count) = input.pairs.transpose(-3, -2), input.shape[-2:]
    onesided = bins != n_fft if onesided is None else onesided
    if differ(bins, expected := n_fft // 2 + 1 if onesided else n_fft):
        raise ShapeError(f"istft: n_fft={n_fft} makes {expected} bins, not {bins}")
    if onesided and return_complex:
        raise ArgumentError("istft of a onesided spectrogram is real, so not for return_complex")
    hop, window = _framing(n_fft, hop_length, win_length, window, pairs)
    if return_complex:
        frames = apply(FOURIER, pairs, inverse=True).movedim(-1, 0)
    else:
        frames = apply(REAL_INVERSE, pairs[..., : n_fft // 2 + 1, :], length=n_fft)
    signal = _overlapped(frames * (window * n_fft**0.5 if normalized else window), hop)
    cover = _overlapped(window.square().expand(count, n_fft), hop)
    start = n_fft // 2 if center else 0
    length = signal.shape[-1] - 2 * start if length is None else length
    signal, cover = signal[..., start : start + length], cover[start : start + length]
    if not isinstance(cover._data, Symbol) and (cover < _LEAST_COVER).any():
        raise ArgumentError(
            "istft: some sample has no weight in any window; lower hop_length, or use center=True"
        )
    signal = pad(signal / cover, (0, deferred(max, length - signal.shape[-1], 0)))
    return ComplexTensor(signal.movedim(0, -1)) if return_complex else signal
