"""Running extrema and log-sums along one axis.

On the CPU NumPy takes one pass. Elsewhere each step doubles the span that an element has seen.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator

import numpy as np

from wingrad.compositions.logarithms import logaddexp
from wingrad.core.composite import Composite
from wingrad.core.dim import known
from wingrad.core.dispatch import apply
from wingrad.core.dtype import int64
from wingrad.core.methods.arithmetic import Extremum
from wingrad.core.op import Array, Call, Gradients, Kernel
from wingrad.core.spec import Shape, Spec, canonical_axis
from wingrad.core.tensor import Tensor, register_method
from wingrad.ops.creation import count_beside
from wingrad.ops.elementwise import where
from wingrad.ops.pointwise import FLOATING, pointwise
from wingrad.ops.promotion import require_tensor
from wingrad.ops.scans import backward_recurrence, delayed
from wingrad.ops.sizes import replaced

__all__ = ["cummax", "cummin", "logcumsumexp"]


def _along(shape: Shape, axis: int) -> Shape:
    return replaced((1,) * len(shape), axis, shape[axis])


def positions(x: Tensor, axis: int) -> Tensor:
    """0, 1, 2... along `axis`, in a shape that broadcasts against `x`."""
    return count_beside(x, x.shape[axis]).reshape(_along(x.shape, axis))


def _doublings(x: Tensor, axis: int) -> Iterator[Tensor]:
    """The positions 1, 2, 4... places earlier. A symbolic length may be up to 2 ** 32."""
    length = x.shape[axis]
    for step in range(max(length - 1, 0).bit_length() if known(length) else 32):
        yield positions(x, axis) - 2**step


def _running_position(x: Tensor, *, axis: int, largest: bool) -> Tensor:
    indices = positions(x, axis).expand(x.shape).clone()
    for earlier in _doublings(x, axis):
        earlier = earlier.flatten().clamp(min=0)
        rival = x.index_select(axis, earlier)
        stays = (x >= rival if largest else x <= rival) | x.isnan()
        x, indices = (
            where(stays, x, rival),
            where(stays, indices, indices.index_select(axis, earlier)),
        )
    return indices


RUNNING_POSITION = Composite(
    "running_position", _running_position, infer=lambda x, **_: x.with_dtype(int64)
)


@RUNNING_POSITION.kernel("cpu")
def _running_position_on_cpu(spec: Spec, *, axis: int, largest: bool) -> Kernel:
    def kernel(x: Array) -> Array:
        best = (np.maximum if largest else np.minimum).accumulate(x, axis)
        places = np.arange(x.shape[axis]).reshape(_along(x.shape, axis))
        return np.maximum.accumulate(np.where((x == best) | np.isnan(x), places, 0), axis)

    return kernel


def _running_extremum(name: str, input: Tensor, dim: int, largest: bool) -> Extremum:
    axis = canonical_axis(dim, require_tensor(input, name).ndim)
    if not input.ndim:
        return Extremum(input.clone(), input.new_zeros((), dtype=int64))
    indices = apply(RUNNING_POSITION, input.detach(), axis=axis, largest=largest)
    return Extremum(input.gather(axis, indices), indices)


@register_method("cummax")
def cummax(input: Tensor, dim: int) -> Extremum:
    """The largest value so far along `dim`, and where it last occurred. NaN wins."""
    return _running_extremum("cummax", input, dim, largest=True)


@register_method("cummin")
def cummin(input: Tensor, dim: int) -> Extremum:
    """The smallest value so far along `dim`, and where it last occurred. NaN wins."""
    return _running_extremum("cummin", input, dim, largest=False)


def _logcumsumexp(x: Tensor, *, axis: int) -> Tensor:
    total = x.clone()
    for earlier in _doublings(x, axis):
        before = total.index_select(axis, earlier.flatten().clamp(min=0))
        total = logaddexp(total, before.masked_fill(earlier < 0, -math.inf))
    return total


def _logcumsumexp_gradient(call: Call, grad: Tensor, *, axis: int) -> Gradients:
    # The sum over j >= i of grad[j] exp(x[i] - y[j]), as a recurrence with no factor above 1.
    # A large y in float32 would have lost the digits that the differences need.
    x = call.inputs[0].double()
    y = logcumsumexp(x, axis).clamp(min=-sys.float_info.max)
    decay = (delayed(y, axis, -math.inf) - y).exp()
    return [(x - y).exp() * backward_recurrence(decay, grad.double(), axis)]


LOGCUMSUMEXP = Composite(
    "logcumsumexp",
    _logcumsumexp,
    infer=lambda x, axis: pointwise(FLOATING)(x),
    gradient=_logcumsumexp_gradient,
    keeps=True,
)


@LOGCUMSUMEXP.kernel("cpu")
def _logcumsumexp_on_cpu(spec: Spec, *, axis: int) -> Kernel:
    def kernel(x: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.logaddexp.accumulate(x, axis, np.float64).astype(x.dtype, copy=False)

    return kernel


@register_method("logcumsumexp")
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(x)))` along `dim`, accurate however far apart the elements are."""
    axis = canonical_axis(dim, require_tensor(input, "logcumsumexp").ndim)
    return apply(LOGCUMSUMEXP, input, axis=axis) if input.ndim else input.clone()
