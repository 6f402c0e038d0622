"""Matrix products. They stay off NumPy's BLAS, whose threads would spin beside Wingrad's."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from wingrad.backends.cpu.correlation import Correlation
from wingrad.backends.cpu.forms import packed_for
from wingrad.backends.cpu.formulas import Epilogue
from wingrad.backends.cpu.kernels import NEVER, EagerKernel, are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import Source, View
from wingrad.core.op import Array, Kernel
from wingrad.core.spec import Shape, Spec
from wingrad.ops.fused import FUSED_MATMUL, Formula
from wingrad.ops.grouped import GROUPED_MATMUL, GROUPED_OUTER
from wingrad.ops.linalg import MATMUL

# BLAS runs a product of this many multiplications on one thread, and is called more quickly.
_SMALL = 16384
# A matrix of these sizes comes from memory in streams, of which a vector's zeros save whole ones.
_LONG_ROW, _UNCACHED_FLOATS = 512, 1 << 20


def _matrices(launches: Launches, x: View, batch: Shape) -> View:
    """With exactly two batch dimensions, and adjacent along its rows or its columns."""
    if not (x.is_adjacent_along(-1) or x.is_adjacent_along(-2)):
        x = launches.dense(x)
    x = x.broadcast_to(batch + x.shape[-2:])
    return launches.reshape(x, prod(batch[:-1]), prod(batch[-1:]), *x.shape[-2:])


def _gemm(
    launches: Launches, a: View, b: View, c: View, epilogue: Epilogue, is_plain: bool
) -> None:
    a, b, c = (_matrices(launches, each, c.shape[:-2]) for each in (a, b, c))
    launches.add("gemm", a, b, c.permuted(0, 3, 1, 2), not is_plain, epilogue.arguments())


@native(MATMUL, eager_from=NEVER)
def _matmul(launches: Launches, a: View, b: View, is_plain: bool = False) -> View:
    _gemm(launches, a, b, c := launches.result(), Epilogue(), is_plain)
    return c


@MATMUL.kernel("cpu")
def _eager_matmul(a: Spec, b: Spec, **attrs: bool) -> Kernel | None:
    kernel = EagerKernel(MATMUL, (a, b), attrs)
    is_large = prod(kernel.results[0].shape) * a.shape[-1] >= _SMALL
    return kernel if are_floats(a) and is_large and kernel.results[0].ndim <= 8 else None


def _are_floats_and_ends(a: Spec, b: Spec, ends: Spec) -> bool:
    return are_floats(a, b)


@native(GROUPED_MATMUL, accepts=_are_floats_and_ends)
def _grouped_matmul(launches: Launches, x: View, weights: View, ends: View) -> View:
    factors = _matrices(launches, x, ()), _matrices(launches, weights, weights.shape[:1])
    launches.add("grouped_matmul", factors, launches.dense(ends), y := launches.result())
    return y


@native(GROUPED_OUTER, accepts=_are_floats_and_ends)
def _grouped_outer(launches: Launches, x: View, y: View, ends: View) -> View:
    factors, sums = [_matrices(launches, each, ()) for each in (x, y)], launches.result()
    launches.add("grouped_outer", factors, ends.shape[0], launches.dense(ends), sums)
    return sums


def _as_pixels(matrix: View) -> View:
    """One line of pixels, with a channel for each column."""
    return matrix.permuted(1, 0).sliced((None,)).planar()


class _Columns(NamedTuple):
    """With its weights packed beforehand, a product is a 1x1 convolution."""

    correlation: Correlation

    @property
    def packed_size(self) -> int:
        return self.correlation.packed_size

    def pack(self, launches: Launches, b: View, packed: View, findings: View) -> None:
        weight = _as_pixels(b).permuted(1, 3, 0, 2)
        self.correlation.pack(launches, weight, packed, findings)

    def as_filters(self, b: Array) -> list[Array]:
        return [b.T]


class _Rows(NamedTuple):
    """The matrix row after row. One that lies so already is read where it is."""

    packed_size: int

    @property
    def is_row_major(self) -> bool:
        return self.packed_size > 0

    def pack(self, launches: Launches, b: View, packed: View, findings: View) -> None:
        if self.packed_size:
            b = launches.copy(b, launches.reshape(packed, *b.shape))
        launches.add("flag_non_finite", b, findings.narrowed(0, 1, 1))


def _multiply_vector(launches: Launches, a: View, b: View, c: View, epilogue: Epilogue) -> None:
    form = _Rows(0 if b.is_adjacent_along(1) else prod(b.shape))
    packed, findings = packed_for(launches, form, b)
    matrix, sums = (
        launches.reshape(packed, *b.shape) if form.packed_size else b,
        launches.empty(c.shape),
    )
    launches.add("multiply_vector", matrix, findings.narrowed(0, 1, 1), launches.dense(a), sums)
    launches.add("apply_epilogue", _as_pixels(c), _as_pixels(sums), epilogue.arguments())


@native(FUSED_MATMUL)
def _fused_matmul(
    launches: Launches,
    a: View,
    b: View,
    bias: View,
    *others: View,
    activation: Formula | None,
    packs_once: bool,
    is_plain: bool = False,
) -> View:
    epilogue = Epilogue.of(launches, bias, others, activation, _as_pixels)
    c = launches.result(over=others[-1] if epilogue.residual else None)
    depth, columns = b.shape
    if not (packs_once and b.buffer.source == Source.KEPT):
        _gemm(launches, a, b, c, epilogue, is_plain)
    elif a.shape[0] == 1 and columns >= _LONG_ROW and depth * columns >= _UNCACHED_FLOATS:
        _multiply_vector(launches, a, b, c, epilogue)
    else:
        correlation = Correlation.pointwise(depth, columns, "direct" if is_plain else "auto")
        packed, findings = packed_for(launches, _Columns(correlation), b)
        correlation.run(launches, _as_pixels(a), b, packed, findings, _as_pixels(c), epilogue)
    return c
