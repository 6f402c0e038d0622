"""Padding with a constant, or with entries of the tensor itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from wingrad.core.complexes import Complex, complex_form
from wingrad.core.dim import deferred, known
from wingrad.core.dispatch import apply
from wingrad.core.op import Array, Call, Gradients, Op
from wingrad.core.spec import Shape, Spec
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.ops.creation import as_fill, fits
from wingrad.ops.sizes import as_sizes, below
from wingrad.ops.slicing import SLICE, Span

__all__ = ["pad"]

Padding = tuple[tuple[int, int], ...]  # (before, after) for each axis

_MODES = ("constant", "reflect", "replicate", "circular")
_Region = tuple[slice, ...]


def least_size(mode: str, amount: int) -> int:
    """The entries that an axis needs, to be padded by an `amount` other than 0."""
    return {"reflect": amount + 1, "replicate": 1, "circular": amount}.get(mode, 0)


def _infer_pad(x: Spec, *, padding: Padding, mode: str, value: float) -> Spec:
    for axis, (size, amounts) in enumerate(zip(x.shape, padding, strict=True)):
        for amount in amounts:
            needed = least_size(mode, amount)
            if amount != 0 and below(size, needed):
                raise ShapeError(
                    f"{mode} padding by {amount} needs at least {needed} entries in "
                    f"dimension {axis}, not {size}"
                )
    if not fits(value, x.dtype):
        raise DTypeError(f"the value {value} does not fit {x.dtype.name}")
    return x.with_shape(tuple(sum(pair, size) for size, pair in zip(x.shape, padding, strict=True)))


def interior_of(padded: Shape, padding: Padding) -> _Region:
    pairs = zip(padded, padding, strict=True)
    return tuple(slice(before, size - after) for size, (before, after) in pairs)


def _borders(padded: Shape, padding: Padding, mode: str) -> Iterator[tuple[int, _Region, _Region]]:
    """Each border's axis, its place and the place that it copies, in the order of filling.

    A border spans the padding of the earlier axes, which is how the corners are filled.
    """
    interior = interior_of(padded, padding)
    for axis, (before, after) in enumerate(padding):
        start, stop = interior[axis].start, interior[axis].stop
        sources = {
            "reflect": (slice(2 * start, start, -1), slice(stop - 2, stop - 2 - after, -1)),
            "replicate": (slice(start, start + 1), slice(stop - 1, stop)),
            "circular": (slice(stop - before, stop), slice(start, start + after)),
        }
        first, last = sources.get(mode, (slice(0), slice(0)))
        if last.step and last.stop < 0:
            last = slice(last.start, None, -1)
        earlier, later = (slice(None),) * axis, interior[axis + 1 :]
        if before:
            yield axis, (*earlier, slice(start), *later), (*earlier, first, *later)
        if after:
            yield axis, (*earlier, slice(stop, None), *later), (*earlier, last, *later)


def _pad(x: Array, *, padding: Padding, mode: str, value: float) -> Array:
    shape = tuple(sum(pair, size) for size, pair in zip(x.shape, padding, strict=True))
    result = np.empty_like(x, shape=shape)
    result[interior_of(shape, padding)] = x
    for _, border, source in _borders(shape, padding, mode):
        result[border] = value if mode == "constant" else result[source]
    return result


def _pad_gradient(
    call: Call, grad: Tensor, *, padding: Padding, mode: str, value: float
) -> Gradients:
    return [apply(PAD_GRAD, grad, padding=padding, mode=mode)]


def _infer_pad_grad(grad: Spec, *, padding: Padding, mode: str) -> Spec:
    pairs = zip(grad.shape, padding, strict=True)
    return grad.with_shape(tuple(size - sum(pair) for size, pair in pairs))


def _pad_grad(grad: Array, *, padding: Padding, mode: str) -> Array:
    if mode != "constant":
        grad = grad.copy(order="K")
        for axis, border, source in reversed(list(_borders(grad.shape, padding, mode))):
            copies = grad[border]
            grad[source] += copies.sum(axis, keepdims=True) if mode == "replicate" else copies
    return grad[interior_of(grad.shape, padding)]


PAD = Op("pad", _infer_pad, _pad, _pad_gradient)
# The adjoint of PAD: each border is added to the entries that it copied, and then dropped.
PAD_GRAD = Op(
    "pad_grad",
    _infer_pad_grad,
    _pad_grad,
    lambda call, grad, padding, mode: [apply(PAD, grad, padding=padding, mode=mode, value=0)],
)


def _cropped(x: Tensor, amounts: Padding) -> Tensor:
    """`x` without what the negative `amounts` take away."""
    if not any(not known(amount) or amount < 0 for pair in amounts for amount in pair):
        return x
    key = []
    for axis, (size, pair) in enumerate(zip(x.shape, amounts, strict=True)):
        before, after = (deferred(max, -amount, 0) for amount in pair)
        if below(size, before + after):
            raise ShapeError(f"pad: {pair} takes more than the {size} entries of dimension {axis}")
        key.append(Span() if (before, after) == (0, 0) else Span(before, size - after))
    return apply(SLICE, x, key=tuple(key))


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pad by `(before, after)` pairs that start at the last dimension. Negative amounts crop."""
    if isinstance(input, Complex):
        return complex_form("pad", input, pad, mode, value)  # type: ignore[no-any-return]
    flat = as_sizes(pad)
    if len(flat) % 2 or len(flat) > 2 * input.ndim:
        raise ArgumentError(
            f"pad of {input._spec}: {flat} must hold pairs, at most one for each dimension"
        )
    if mode not in _MODES:
        raise ArgumentError(f"pad: the mode must be one of {_MODES}, not {mode!r}")
    if value and mode != "constant":
        raise ArgumentError(f"pad: a value is for the mode 'constant', not for {mode!r}")
    flat += (0,) * (2 * input.ndim - len(flat))
    amounts = tuple(zip(flat[::2], flat[1::2], strict=True))[::-1]
    padding = tuple((deferred(max, a, 0), deferred(max, b, 0)) for a, b in amounts)
    # As in PyTorch, reflection and replication see the entries that are cropped; wrapping does not.
    if mode in ("constant", "circular"):
        fill = value if isinstance(value, int) else as_fill(float(0 if value is None else value))
        return apply(PAD, _cropped(input, amounts), padding=padding, mode=mode, value=fill)
    return _cropped(apply(PAD, input, padding=padding, mode=mode, value=0), amounts)
