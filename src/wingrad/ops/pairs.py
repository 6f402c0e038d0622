"""The ops that complex values need to be quick. Their last axis holds a real and an imaginary part.

Each is a composite, whose kernel on the CPU reads the pairs as NumPy's complex numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import numpy as np

from wingrad.core.composite import Composite
from wingrad.core.dispatch import apply
from wingrad.core.dtype import float16
from wingrad.core.op import QUIET, Array, Call, Gradients, Kernel, other_factor
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor
from wingrad.ops.creation import arange, graph_of
from wingrad.ops.fourier import FOURIER, as_numbers, as_pairs
from wingrad.ops.joining import stack
from wingrad.ops.padding import pad


def _on_cpu(op: Composite, function: Callable[..., Array]) -> None:
    op.stays_whole = True

    def kernel(*arrays: Array, **attrs: Any) -> Array:
        return QUIET.copy().run(function, *arrays, **attrs)

    @op.kernel("cpu")
    def factory(first: Spec, *_: Spec, **attrs: Any) -> Kernel | None:
        return None if first.dtype is float16 else partial(kernel, **attrs)


def _real_spectrum(signal: Array) -> Array:
    if signal.dtype == np.float64:
        return as_pairs(np.fft.rfft(signal))
    # Unless NumPy is to scale the result, it computes in float64, which takes twice as long.
    pairs = as_pairs(np.fft.rfft(signal, norm="forward"))
    pairs *= signal.shape[-1]
    return pairs


def conjugated(z: Tensor) -> Tensor:
    return stack([z[..., 0], -z[..., 1]], -1)


def _product(z: Tensor, w: Tensor) -> Tensor:
    (a, b), (c, d) = z.unbind(-1), w.unbind(-1)
    return stack([a * c - b * d, a * d + b * c], -1)


def _product_gradient(call: Call, grad: Tensor) -> Gradients:
    pairs = zip(call.needs, reversed(call.inputs), strict=True)
    return [apply(PRODUCT, grad, conjugated(other)) if needed else None for needed, other in pairs]


PRODUCT: Composite = Composite(
    "complex_product", _product, gradient=_product_gradient, keeps=other_factor
)
_on_cpu(PRODUCT, lambda z, w: as_pairs(as_numbers(z) * as_numbers(w)))


def _magnitude(z: Tensor) -> Tensor:
    a, b = z.unbind(-1)
    scale = a.abs().maximum(b.abs())  # so that the squares neither overflow nor vanish
    scale = scale.masked_fill((scale == 0) | (scale == inf), 1)
    return ((a / scale).square() + (b / scale).square()).sqrt() * scale


def _magnitude_gradient(call: Call, grad: Tensor) -> Gradients:
    length = call.output.masked_fill(call.output == 0, 1)
    return [stack([part / length * grad for part in call.inputs[0].unbind(-1)], -1)]


MAGNITUDE = Composite(
    "magnitude", _magnitude, gradient=_magnitude_gradient, keeps=True, keeps_outputs=True
)
_on_cpu(MAGNITUDE, lambda z: np.abs(as_numbers(z)))


def _multiplicities(beside: Tensor, length: int) -> Tensor:
    """For each bin of a half spectrum, how many bins of the whole it stands for, as (bins, 2)."""
    with graph_of(beside):
        bins = arange(length // 2 + 1, device=beside.device).unsqueeze(1)
    return beside.new_full((length // 2 + 1, 2), 2).masked_fill(
        (bins == 0) | (bins * 2 == length), 1
    )


def _real_fourier(x: Tensor) -> Tensor:
    spectrum = apply(FOURIER, pad(x.unsqueeze(-1), (0, 1)), inverse=False)
    return spectrum.narrow(-2, 0, x.shape[-1] // 2 + 1)


def _real_fourier_gradient(call: Call, grad: Tensor) -> Gradients:
    length = call.inputs[0].shape[-1]
    return [apply(REAL_INVERSE, grad * (length / _multiplicities(grad, length)), length=length)]


def _real_inverse(z: Tensor, *, length: int) -> Tensor:
    # A bin and its mirror image add up to twice the real part of either.
    spectrum = pad(z * _multiplicities(z, length), (0, 0, 0, length - z.shape[-2]))
    return apply(FOURIER, spectrum, inverse=True)[..., 0]


def _real_inverse_gradient(call: Call, grad: Tensor, *, length: int) -> Gradients:
    return [apply(REAL_FOURIER, grad) * (_multiplicities(grad, length) / length)]


# From (..., length) real samples to the (..., length // 2 + 1, 2) bins that say all, and back.
REAL_FOURIER: Composite = Composite("real_fourier", _real_fourier, gradient=_real_fourier_gradient)
REAL_INVERSE: Composite = Composite(
    "real_inverse_fourier", _real_inverse, gradient=_real_inverse_gradient
)
_on_cpu(REAL_FOURIER, _real_spectrum)
_on_cpu(REAL_INVERSE, lambda z, length: np.fft.irfft(as_numbers(z), length))
