"""Integer convolutions and matrix products, and tables of 8-bit levels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.formulas import Epilogue
from wingrad.backends.cpu.integer_methods import Direct, Method, Speeds, method_for
from wingrad.backends.cpu.kernels import always, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, channels_last, order_of
from wingrad.backends.cpu.window import Window
from wingrad.core.spec import Shape, Spec
from wingrad.ops.convolution import Geometry
from wingrad.ops.fused import Formula
from wingrad.ops.fused_integer import QUANTIZED_CONV, QUANTIZED_MATMUL, Levels, Requantization
from wingrad.ops.quantization import INTEGER_CONV, INTEGER_MATMUL, LOOK_UP, limits_of

_POINTWISE = Window((1, 1), (1, 1), (0, 0), (1, 1))


class _Terms(NamedTuple):
    """The inputs of an integer product after its factors. A plain one has only zero points."""

    x_zero: View
    weight_zero: View
    offset: View | None = None
    scaling: Sequence[View] = ()  # the scale and the bias
    others: Sequence[View] = ()
    activation: Formula | None = None
    requantization: Requantization | None = None

    @classmethod
    def of(cls, inputs: Sequence[View], **attrs: Any) -> _Terms:
        if not attrs:
            return cls(inputs[0], inputs[1])
        bias, scale, offset, x_zero, weight_zero, *others = inputs
        return cls(x_zero, weight_zero, offset, (scale, bias), others, **attrs)

    def arguments(self, launches: Launches, y: View, as_line: Callable[[View], View]) -> list[Any]:
        """As csrc/kernels/integer_convolution.h reads them, from the result on."""
        line = as_line(y)

        def by_channel(view: View) -> View:
            vector = launches.reshape(view, prod(view.shape))
            return launches.dense(vector.broadcast_to(line.shape[1:2]))

        finish: Sequence[Any] = ()
        if steps := self.requantization:
            residual = launches.images(as_line(self.others[0])) if steps.residual else None
            finish = (
                _rounding(steps.product),
                residual and (residual, _rounding(steps.residual), _rounding(steps.result)),
                launches.dense(self.others[-1]) if steps.has_table else None,
            )
        elif self.scaling:
            finish = Epilogue.of(launches, None, self.others, self.activation, as_line).arguments()
        offset = self.offset and by_channel(self.offset)
        return [line, *map(by_channel, self.scaling), finish, offset, by_channel(self.weight_zero)]


def _rounding(levels: Levels | None) -> tuple[float, ...] | None:
    """The kernels count all levels from 0."""
    if levels is None:
        return None
    first = limits_of(levels.dtype)[0]
    return levels.scale, levels.zero_point - first, levels.lowest - first, levels.highest - first


@dataclass(frozen=True)
class _Packer:
    method: Method
    is_matrix: bool

    unpack = None  # the weight itself is kept too

    def __call__(self, launches: Launches, weight: View) -> View:
        filters = _transposed(weight) if self.is_matrix else weight
        return self.method.pack(launches, launches.reshape(filters, *self.method.filters))


def _transposed(matrices: View) -> View:
    return matrices.permuted(*range(matrices.ndim - 2), matrices.ndim - 1, matrices.ndim - 2)


def _launch(
    launches: Launches,
    packer: _Packer,
    factors: tuple[View, View],
    window: Window,
    result: Shape,
    terms: _Terms,
    arguments: list[Any],
) -> None:
    method, (x, weight) = packer.method, factors
    packed = launches.packed(weight, method.packed_size, packer)
    images = launches.images(x), launches.reshape(terms.x_zero), window, result[2:]
    launches.add(method.kernel, images, arguments, method.arguments, packed)
    launches.algorithm = method.algorithm
    launches.multiplications = method.multiplications(result)


def _are_planar(x: Spec, *_: Spec, **attrs: Any) -> bool:
    return x.ndim <= 4


@native(INTEGER_CONV, QUANTIZED_CONV, accepts=_are_planar)
def _conv(
    launches: Launches, x: View, weight: View, *inputs: View, geometry: Geometry, **attrs: Any
) -> View:
    y = launches.result(channels_last(x.ndim), may_have_gaps=True)
    window = Window.of(weight.shape[2:], geometry.stride, geometry.padding, geometry.dilation)
    result, filters = y.planar().shape, (1, *weight.planar().shape)
    problem = result, filters, window, geometry.groups, geometry.algorithm
    method = launches.choose(method_for, *problem, _native.lanes(), Speeds.here())

    def as_line(view: View) -> View:
        return _as_line(launches, view.permuted(*channels_last(view.ndim)))

    terms = _Terms.of(inputs, **attrs)
    arguments = terms.arguments(launches, y, as_line)
    _launch(launches, _Packer(method, False), (x, weight), window, result, terms, arguments)
    return y


def _as_line(launches: Launches, view: View) -> View:
    """One line of pixels, from a view whose last axis has the channels."""
    line = launches.reshape(view, 1, 1, prod(view.shape[:-1]), view.shape[-1])
    return line.permuted(0, 3, 1, 2)


def _has_plain_zero_points(a: Spec, b: Spec, *others: Spec, **attrs: Any) -> bool:
    """One for `a`, and one for each column at most."""
    a_zero, b_zero = others[3:5] if "requantization" in attrs else others
    return prod(a_zero.shape) == prod(b_zero.shape[:-1]) == 1


@native(INTEGER_MATMUL, QUANTIZED_MATMUL, accepts=_has_plain_zero_points)
def _matmul(
    launches: Launches, a: View, b: View, *inputs: View, is_plain: bool = False, **attrs: Any
) -> View:
    """A 1x1 convolution, in which each matrix of `a` is an image and has filters of its own."""
    y = launches.result()
    *batch, rows, columns = y.shape
    depth, sets = a.shape[-1], 1 if prod(b.shape[:-2]) == 1 else prod(batch)
    if sets == 1:
        rows *= prod(batch)
    else:
        a, b = (each.broadcast_to((*batch, *each.shape[-2:])) for each in (a, b))
    x = launches.reshape(a, sets, 1, rows, depth).permuted(0, 3, 1, 2)
    packer = _Packer(Direct((sets, columns, depth, 1, 1), _native.lanes()), True)
    terms = _Terms.of(inputs, **attrs)
    arguments = terms.arguments(launches, y, lambda view: _as_line(launches, view))
    _launch(launches, packer, (x, b), _POINTWISE, (sets, columns, 1, rows), terms, arguments)
    return y


@native(LOOK_UP, accepts=always)
def _look_up(launches: Launches, levels: View, table: View) -> View:
    order = order_of(levels)
    y = launches.result(order, over=levels, may_have_gaps=True)
    shape = 1, prod(y.shape)
    if not y.is_dense(order):  # among the channels of a larger image, each pixel is a row
        order, shape = channels_last(y.ndim), (prod((y.shape[0], *y.shape[2:])), y.shape[1])
    target = launches.reshape(y.permuted(*order), *shape)
    source = launches.rows(levels.permuted(*order), *shape)
    launches.add("look_up", target, source, launches.dense(table))
    return y
