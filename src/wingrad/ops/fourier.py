"""The discrete Fourier transform of (..., samples, 2): real parts, then imaginary parts."""

from __future__ import annotations

import numpy as np

from wingrad.core.dim import differ
from wingrad.core.dispatch import apply
from wingrad.core.op import Array, Call, Gradients, Op
from wingrad.core.spec import Spec, require_float
from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.ops.sizes import below


def _infer_fourier(x: Spec, *, inverse: bool) -> Spec:
    require_float(x)
    if x.ndim < 2 or differ(x.shape[-1], 2) or below(x.shape[-2], 1):
        raise ShapeError("the input must be (..., samples, 2), with at least one sample")
    return x


def as_numbers(pairs: Array) -> Array:
    """(..., 2) as NumPy's complex numbers: a view, where the two parts lie side by side."""
    if pairs.strides[-1] != pairs.itemsize or pairs.itemsize < 4:
        pairs = pairs.astype(np.promote_types(pairs.dtype, np.float32), order="C")
    return pairs.view(f"c{2 * pairs.itemsize}")[..., 0]


def as_pairs(numbers: Array) -> Array:
    return np.asarray(numbers)[..., None].view(numbers.real.dtype)


def _fourier(x: Array, *, inverse: bool) -> Array:
    transform = np.fft.ifft if inverse else np.fft.fft
    return as_pairs(transform(as_numbers(x))).astype(x.dtype, copy=False)


def _fourier_gradient(call: Call, grad: Tensor, *, inverse: bool) -> Gradients:
    # But for the inverse's division by the length, each direction is the other's adjoint.
    opposite, length = apply(FOURIER, grad, inverse=not inverse), grad.shape[-2]
    return [opposite / length if inverse else opposite * length]


FOURIER: Op = Op("fourier", _infer_fourier, _fourier, _fourier_gradient)
