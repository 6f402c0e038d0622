"""Activations, arithmetic, softmax and layer norm."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.activations import ACTIVATIONS, GRADIENTS
from wingrad.backends.cpu.arrays import are_native, empty, flat, order_of
from wingrad.core.op import Array, Kernel, Op
from wingrad.core.spec import Spec
from wingrad.ops.activations import LOG_SOFTMAX, RELU, SOFTMAX
from wingrad.ops.elementwise import ADD, DIV, MUL, SUB
from wingrad.ops.normalization import LAYER_NORM

# Where NumPy needs a single call, it is quicker up to this many elements.
_SMALL = 8192


def _mapping(function: Callable[..., None], argument: object) -> Kernel:
    """A kernel for `function(*inputs, output, argument)` on flat arrays in one memory order."""

    def kernel(*arrays: Array) -> Array:
        order = order_of(*arrays)
        result = empty(arrays[0].shape, order)
        function(*(flat(array, order) for array in (*arrays, result)), argument)
        return result

    return kernel


def _activate(op: Op, x: Spec, **attrs: Any) -> Kernel | None:
    if not are_native(x) or prod(x.shape) < (_SMALL if op is RELU else 8):
        return None
    return _mapping(_native.activate, ACTIVATIONS[op](**attrs))


def _activation_gradient(op: Op, grad: Spec, kept: Spec, **attrs: Any) -> Kernel | None:
    if not are_native(grad) or grad.shape != kept.shape:
        return None
    return _mapping(_native.activation_gradient, ACTIVATIONS[op](**attrs))


def _combine(function: _native.Binary, a: Spec, b: Spec) -> Kernel | None:
    commutes = function in (_native.Binary.ADD, _native.Binary.MULTIPLY)
    if commutes and prod(a.shape) < prod(b.shape):
        swapped = _combine(function, b, a)
        return swapped and (lambda a, b: swapped(b, a))
    if not are_native(a, b) or prod(a.shape) < _SMALL or b.ndim > a.ndim:
        return None
    if a.shape == b.shape:
        return _mapping(_native.combine, function)
    # Otherwise `b` must repeat along `a`'s memory, as a scalar or a bias does.
    shape = (1,) * (a.ndim - b.ndim) + b.shape
    if any(size not in (1, whole) for size, whole in zip(shape, a.shape, strict=True)):
        return None
    fallback = next(op for op, each in _BINARY.items() if each is function).reference

    def kernel(a: Array, b: Array) -> Array:
        order = order_of(a)
        varies = [shape[axis] > 1 for axis in order if a.shape[axis] > 1]
        if varies != sorted(varies) or 1 < b.size < 16:
            return fallback(a, b)  # type: ignore[no-any-return]
        result = empty(a.shape, order)
        _native.combine(
            flat(a, order), flat(b.reshape(shape), order), flat(result, order), function
        )
        return result

    return kernel


def _softmax(logarithm: bool, x: Spec, *, axis: int) -> Kernel | None:
    if not are_native(x) or not x.shape:
        return None
    order = (*(other for other in range(x.ndim) if other != axis), axis)

    def kernel(x: Array) -> Array:
        result = empty(x.shape, order)
        matrices = (flat(array, order).reshape(-1, x.shape[axis]) for array in (x, result))
        _native.softmax(next(matrices), next(matrices), logarithm)
        return result

    return kernel


@LAYER_NORM.kernel("cpu")
def _layer_norm(x: Spec, *_: Spec, eps: float) -> Kernel | None:
    def kernel(x: Array, weight: Array, bias: Array) -> Array:
        result = empty(x.shape)
        source, target = (flat(array).reshape(-1, weight.size) for array in (x, result))
        _native.layer_norm(source, flat(weight), flat(bias), eps, target)
        return result

    return kernel if are_native(x) else None


_BINARY = {
    ADD: _native.Binary.ADD,
    SUB: _native.Binary.SUBTRACT,
    MUL: _native.Binary.MULTIPLY,
    DIV: _native.Binary.DIVIDE,
}

for _op in ACTIVATIONS:
    _op.kernel("cpu")(partial(_activate, _op))
for _op, _forward in GRADIENTS.items():
    _op.kernel("cpu")(partial(_activation_gradient, _forward))
for _op, _function in _BINARY.items():
    _op.kernel("cpu")(partial(_combine, _function))
SOFTMAX.kernel("cpu")(partial(_softmax, False))
LOG_SOFTMAX.kernel("cpu")(partial(_softmax, True))
