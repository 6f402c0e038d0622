"""Products with their bias, residual and activation applied while the result is in registers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.activations import native_activation
from wingrad.backends.cpu.arrays import (
    are_native,
    copy_into,
    empty,
    empty_channels_last,
    flat,
    images,
    planar,
)
from wingrad.backends.cpu.convolution import correlation_for
from wingrad.backends.cpu.correlation import Correlation, Epilogue, Packed, Window
from wingrad.backends.cpu.matmul import gemm
from wingrad.backends.cpu.strided import Decomposition
from wingrad.backends.cpu.transposed import Transposition
from wingrad.core.op import Array, Writer
from wingrad.core.spec import Shape, Spec
from wingrad.core.storage import packed_weights
from wingrad.ops.convolution import Geometry
from wingrad.ops.fused import (
    FUSED_CONV,
    FUSED_CONV_TRANSPOSE,
    FUSED_MATMUL,
    GATE,
    GATED_ADD,
    Activation,
)

_RESIDUAL = 3  # its position among the inputs
# A matrix of these sizes comes from memory in streams, of which a vector's zeros save whole ones.
_LONG_ROW, _UNCACHED_FLOATS = 512, 1 << 20


def _epilogues(activation: Activation | None) -> Callable[[Array, Array | None], Epilogue]:
    native = native_activation(activation)
    return lambda bias, residual: Epilogue(
        flat(bias), None if residual is None else images(residual), native
    )


def _packer(
    plan: Correlation | Decomposition | Transposition, packs_once: bool
) -> Callable[[Array], Any]:
    if not packs_once:
        return plan.pack
    return lambda weight: packed_weights(weight, plan.form, plan.pack, will_recur=True)


@FUSED_CONV.kernel("cpu")
def _conv(
    x: Spec,
    weight: Spec,
    _: Spec,
    *residual: Spec,
    geometry: Geometry,
    activation: Activation | None,
    packs_once: bool,
) -> Writer | None:
    if not are_native(x) or x.ndim > 4:
        return None
    correlation = correlation_for(x.shape, weight.shape, geometry, is_forward=packs_once)
    pack, epilogue = _packer(correlation, packs_once), _epilogues(activation)

    def bind(y: Array, x: Array, weight: Array, bias: Array, added: Array | None = None) -> Any:
        return correlation.bind(x, weight.view, pack(weight), planar(y), epilogue(bias, added))

    def write(*arrays: Array) -> None:
        bind(*arrays)()

    shape = (x.shape[0], weight.shape[0], *geometry.output_size(x.shape[2:], weight.shape[2:]))
    overwrites = _RESIDUAL if residual else None
    about = correlation.algorithm, overwrites, bind, correlation.multiplications
    return Writer(empty_channels_last, shape, write, *about)


@FUSED_CONV_TRANSPOSE.kernel("cpu")
def _transpose(
    y: Spec,
    weight: Spec,
    _: Spec,
    *others: Spec,
    geometry: Geometry,
    size: Shape,
    activation: Activation | None,
    packs_once: bool,
) -> Writer | None:
    shape = (y.shape[0], weight.shape[1] * geometry.groups, *size)
    if not are_native(y, y.with_shape(shape)) or y.ndim > 4:
        return None
    transposition = Transposition(y.shape, weight.shape, shape, geometry, not packs_once)
    is_gated = activation == GATE
    has_residual = len(others) > is_gated
    pack, epilogue = (
        _packer(transposition, packs_once),
        _epilogues(None if is_gated else activation),
    )

    def write(x: Array, y: Array, weight: Array, bias: Array, *others: Array) -> None:
        finish = epilogue(bias, others[-1] if has_residual else None)
        finish = finish._replace(gate=images(others[0]) if is_gated else None)
        transposition.run(y, weight, pack(weight), planar(x), finish)

    return transposition.writer(shape, write, _RESIDUAL + is_gated if has_residual else None)


@GATED_ADD.kernel("cpu")
def _gated_add(x: Spec, *others: Spec) -> Writer | None:
    def write(y: Array, x: Array, added: Array, gate: Array) -> None:
        _native.apply_epilogue(images(x), planar(y), None, images(added), None, images(gate))

    is_native = are_native(x) and x.ndim in (3, 4) and all(each == x for each in others)
    return Writer(empty_channels_last, x.shape, write, may_overwrite=1) if is_native else None


def _as_pixels(matrix: Array) -> Array:
    """One line of pixels, with a channel for each column."""
    return matrix.T[None, :, None]


def _finite_rows(matrix: Array) -> Array:
    """Row after row. Empty if there is a NaN or an infinity, which a zero would not cancel."""
    values = copy_into(empty(matrix.shape), matrix).reshape(-1)
    return values if np.isfinite([values.min(), values.max()]).all() else np.empty(0, np.float32)


@FUSED_MATMUL.kernel("cpu")
def _matmul(
    a: Spec, b: Spec, _: Spec, *residual: Spec, activation: Activation | None, packs_once: bool
) -> Writer | None:
    if not are_native(a, b):
        return None
    (rows, depth), columns = a.shape, b.shape[1]
    epilogue = _epilogues(activation)
    # With its weights packed beforehand, a product is a 1x1 convolution.
    window = Window((1, 1), (1, 1), (0, 0), (1, 1))
    plan = Correlation(depth, (1, columns, 1, rows), window, 1, "direct", transforms_weights=False)

    def pack(b: Array) -> Packed:
        return plan.pack(b.T[:, :, None, None])

    def write_packed(c: Array, a: Array, b: Array, bias: Array, added: Array | None = None) -> None:
        packed = packed_weights(b, (FUSED_MATMUL, plan.form), pack, will_recur=True)
        finish = epilogue(bias, None if added is None else _as_pixels(added))
        plan.run(_as_pixels(a), b.view, packed, _as_pixels(c), finish)

    def write_vector(c: Array, a: Array, b: Array, bias: Array, added: Array | None = None) -> None:
        matrix = packed_weights(b, _finite_rows, _finite_rows, will_recur=True)
        if not matrix.size:
            return write_packed(c, a, b, bias, added)
        sums = empty(c.shape)
        _native.multiply_vector(flat(a), matrix, sums[0])
        finish = epilogue(bias, None if added is None else _as_pixels(added))
        return _native.apply_epilogue(_as_pixels(sums), _as_pixels(c), *finish)

    def write(c: Array, a: Array, b: Array, bias: Array, added: Array | None = None) -> None:
        finish = epilogue(bias, None if added is None else _as_pixels(added))
        if finish.residual is not None:
            finish = finish._replace(residual=finish.residual.transpose(0, 2, 3, 1))
        gemm(a, b, c, finish)

    overwrites = _RESIDUAL if residual else None
    is_streamed = rows == 1 and columns >= _LONG_ROW and depth * columns >= _UNCACHED_FLOATS
    chosen = (write_vector if is_streamed else write_packed) if packs_once else write
    return Writer(empty_channels_last, (rows, columns), chosen, may_overwrite=overwrites)
