"""Fourier transforms and mel filters. The last axis holds a real part and any imaginary part."""

from __future__ import annotations

import numpy as np

from wingrad.core.dispatch import apply
from wingrad.core.dtype import float64
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import ArgumentError, ShapeError
from wingrad.onnx.numbers import number
from wingrad.onnx.registry import importer
from wingrad.onnx.tensors import require_size, working_dtype
from wingrad.ops.creation import arange
from wingrad.ops.fourier import FOURIER
from wingrad.ops.joining import cat
from wingrad.ops.padding import pad
from wingrad.ops.sizes import below, existing_axis


def _transform(x: Tensor, length: int, inverse: bool, onesided: bool) -> Tensor:
    """The transform of (..., samples, parts), cut or padded with zeros to `length` samples."""
    samples, parts = x.shape[-2:]
    if below(length, 1):
        raise ArgumentError(f"the length of the transform must be positive, not {length}")
    if parts not in (1, 2) or (onesided and parts != 1 + inverse):
        raise ShapeError(
            f"the last axis of {x._spec} must hold a real part and any imaginary part; a "
            "one-sided transform takes a real signal, and its inverse a complex spectrum"
        )
    require_size((*x.shape[:-2], length, 2), x.dtype)
    x, half = pad(x, (0, 2 - parts, 0, length - samples)), length // 2 + 1
    if not inverse:
        spectrum = apply(FOURIER, x, inverse=False)
        return spectrum[..., :half, :] if onesided else spectrum
    if onesided:  # the upper frequencies are the conjugates of the lower ones
        mirrored = x[..., 1 : length - half + 1, :].flip(-2) * x.new_tensor([1, -1])
        x = cat([x[..., :half, :], mirrored], -2)
    signal = apply(FOURIER, x, inverse=True)
    return signal[..., :1] if onesided else signal


@importer("DFT")
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis_input: Tensor | None = None,
    *,
    opset: int,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    if opset >= 20:
        axis = -2 if axis_input is None else number(axis_input)
    axis = existing_axis("DFT", axis, x.ndim)
    if axis == x.ndim - 1:
        raise ArgumentError("the last axis holds the parts of a complex number; choose another")
    length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    if dft_length is not None:
        length = number(dft_length)
    return _transform(x.movedim(axis, -2), length, bool(inverse), bool(onesided)).movedim(-2, axis)


@importer("STFT", settings=(2,))
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    if signal.ndim == 2:  # a real signal, as PyTorch exports it and ONNX Runtime takes it
        signal = signal.unsqueeze(2)
    if signal.ndim != 3:
        raise ShapeError(
            f"the signal must be (batch, samples) or (batch, samples, parts), not {signal._spec}"
        )
    (batch, samples, parts), step = signal.shape, number(frame_step)
    length = samples if window is None else window.numel()
    if frame_length is not None:
        length = number(frame_length)
    if step < 1 or not 1 <= length <= samples:
        raise ArgumentError(f"frames of {length}, {step} apart, do not fit {samples} samples")
    shape = (batch, (samples - length) // step + 1, length, parts)
    require_size(shape, signal.dtype, "the frames")
    places = arange(shape[1]).unsqueeze(1) * step + arange(length)
    frames = signal.index_select(1, places.flatten()).reshape(shape)
    if window is not None:
        frames = frames * window.reshape(length, 1)
    return _transform(frames, length, inverse=False, onesided=bool(onesided))


@importer("MelWeightMatrix", settings=(3, 4))
def mel_weight_matrix(
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    bands, length, rate = map(number, (num_mel_bins, dft_length, sample_rate))
    hertz = (number(lower_edge_hertz), number(upper_edge_hertz))
    if min(bands, length, rate) < 1 or not 0 <= hertz[0] <= hertz[1] <= rate:
        raise ArgumentError(
            f"{bands} bands over {hertz} Hz do not fit a transform of {length} samples at {rate} Hz"
        )
    require_size((length // 2 + 1, bands), float64)
    # Mels are a multiple of log(1 + f / 700). ONNX spaces the corners of the triangles evenly in
    # them, stops one step short of the upper edge, and rounds each down to a whole bin.
    low, high = np.log1p(np.array(hertz) / 700)
    corners = 700 * np.expm1(np.linspace(low, high, bands + 2, endpoint=False))
    edges = (length + 1) * corners // rate
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    distance = np.arange(length // 2 + 1)[:, None] - peak
    widths = np.where(distance < 0, peak - left, right - peak).clip(min=1)
    weights = (1 - np.abs(distance) / widths).clip(min=0)
    return from_array(weights.astype(working_dtype(output_datatype).numpy))
