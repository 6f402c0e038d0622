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


def _fourier(x: Array, *, inverse: bool) -> Array:
    signal = x[..., 0] + 1j * x[..., 1]
    result = np.fft.ifft(signal) if inverse else np.fft.fft(signal)
    return np.stack([result.real, result.imag], -1).astype(x.dtype, copy=False)


def _fourier_gradient(call: Call, grad: Tensor, *, inverse: bool) -> Gradients:
    # But for the inverse's division by the length, each direction is the other's adjoint.
    opposite, length = apply(FOURIER, grad, inverse=not inverse), grad.shape[-2]
    return [opposite / length if inverse else opposite * length]


FOURIER: Op = Op("fourier", _infer_fourier, _fourier, _fourier_gradient)
