"""The other layers that read levels: averages, batch norms and transposed convolutions."""

from __future__ import annotations

from functools import partial
from math import prod

from wingrad.core.dim import known
from wingrad.core.dispatch import apply
from wingrad.core.op import Op
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.graph.ir import Operation, Value, made_by
from wingrad.graph.passes.batch_norm import scale_of
from wingrad.graph.passes.expansion import inlined
from wingrad.graph.passes.patterns import number_of
from wingrad.graph.passes.quantized.levels import dequantized, is_per_tensor
from wingrad.graph.passes.quantized.products import is_along
from wingrad.graph.passes.rewriting import Rewriter, Rule
from wingrad.ops.batch_norm import BATCH_NORM
from wingrad.ops.convolution import CONV, CONV_TRANSPOSE, Geometry
from wingrad.ops.elementwise import ADD, MUL, SUB
from wingrad.ops.movement import RESHAPE
from wingrad.ops.padding import PAD
from wingrad.ops.pooling import AVG_POOL
from wingrad.ops.quantization import DEQUANTIZE, QUANTIZED_AVG_POOL
from wingrad.ops.reductions import SUM
from wingrad.ops.windows import Window


def _image(value: Value) -> Operation | None:
    source = dequantized(value)
    return source if source and is_per_tensor(source) and value.spec.ndim in (3, 4) else None


def _average(pool: Operation, rewriter: Rewriter) -> Value | None:
    source = _image(pool.inputs[0])
    if source is None or pool.attrs["window"].rank != pool.output.spec.ndim - 2:
        return None
    return rewriter.remake(pool, QUANTIZED_AVG_POOL, *source.inputs, **pool.attrs)


def mean_of_pixels(node: Operation, rewriter: Rewriter) -> Value | None:
    """ReduceMean, as squeeze-and-excite has it."""
    total = made_by(node.inputs[0], SUM)
    source = total and _image(total.inputs[0])
    if not (total and source) or sorted(total.attrs["axes"]) != [2, 3]:
        return None
    size = source.output.spec.shape[2:]
    if (
        number_of(node.inputs[1]) != prod(size)
        or node.output.spec != total.output.spec
        or 0 in size
    ):
        return None
    window = Window(size, (1, 1), ((0, 0), (0, 0)), (1, 1), False)
    return rewriter.remake(
        node, QUANTIZED_AVG_POOL, *source.inputs, window=window, count_include_pad=True
    )


def _norm_as_formula(norm: Operation, rewriter: Rewriter) -> Value | None:
    """It then makes one pass from bytes to bytes, with the nodes before and after it."""
    x, mean, _, _, beta = norm.inputs
    if not dequantized(x) or not all(each.node.is_stable for each in norm.inputs[1:]):
        return None
    step, scale = rewriter.apply, scale_of(norm, rewriter)
    shift = step(SUB, beta, step(MUL, mean, scale))
    shape = (x.spec.shape[1], *[1] * (x.spec.ndim - 2))
    scale, shift = (step(RESHAPE, each, shape=shape) for each in (scale, shift))
    return rewriter.remake(norm, ADD, step(MUL, x, scale), shift)


def _by_phases(node: Operation, rewriter: Rewriter) -> list[Value] | None:
    x, weight, *bias = node.inputs
    geometry, size, source = node.attrs["geometry"], node.attrs["size"], dequantized(weight)
    if not (_image(x) and source and source.is_stable and known(*weight.spec.shape)):
        return None
    shape, zero = weight.spec.shape, number_of(source.inputs[2])
    if zero is None or not is_along(source.inputs[1], shape, 1):
        return None
    if geometry.groups != 1 or set(geometry.dilation) != {1}:
        return None
    padding, starts = [], []
    for taps, stride, (before, _), old, new in zip(
        shape[2:], geometry.stride, geometry.padding, x.spec.shape[2:], size, strict=True
    ):
        excess = before + new - old * stride
        if not known(before, excess) or before >= taps:
            return None
        padding.append((-(-taps // stride) - 1 - before // stride, max(-(-excess // stride), 0)))
        starts.append(before % stride)
    ones = (1,) * len(size)
    phases = partial(
        _convolve_phases,
        geometry=Geometry(ones, tuple(padding), ones, 1, geometry.algorithm),
        strides=geometry.stride,
        zero=zero,
        spans=[slice(start, start + length) for start, length in zip(starts, size, strict=True)],
    )
    return inlined(phases, [x, *source.inputs[:2], *bias], rewriter)


def _convolve_phases(
    x: Tensor,
    levels: Tensor,
    scale: Tensor,
    *bias: Tensor,
    geometry: Geometry,
    strides: Shape,
    zero: int,
    spans: list[slice],
) -> Tensor:
    """A transposed convolution, as a plain one with a set of filters for each phase of the stride.

    Output `m * stride + phase` is the sum over `t` of input `m - t` times tap `t * stride + phase`.
    """
    (inputs, outputs, *kernel), rank, phases = levels.shape, len(strides), prod(strides)
    rest = [(0, -taps % stride) for taps, stride in zip(kernel, strides, strict=True)]
    levels = apply(PAD, levels, padding=((0, 0), (0, 0), *rest), mode="constant", value=zero)
    for axis in reversed(range(rank)):
        levels = levels.unflatten(2 + axis, (-1, strides[axis]))
    turns = range(2, 2 + 2 * rank, 2)
    levels = levels.flip(*turns).permute(*(axis + 1 for axis in turns), 1, 0, *turns)
    levels = levels.reshape(phases * outputs, inputs, *levels.shape[-rank:])
    scales = scale.reshape(-1).expand(outputs).repeat(phases).reshape(-1, *[1] * (rank + 1))
    weight = apply(DEQUANTIZE, levels, scales, levels.new_full((), zero))
    y = apply(CONV, x, weight, *(each.repeat(phases) for each in bias), geometry=geometry)
    # The phases go between the pixels, and the channels stay last in memory.
    batch, _, *size = y.shape
    order = [axis for at in range(rank) for axis in (2 + rank + at, 1 + at)]
    y = y.reshape(batch, *strides, outputs, *size).permute(0, *order, 1 + rank)
    y = y.reshape(batch, *(n * stride for n, stride in zip(size, strides, strict=True)), outputs)
    return y.movedim(-1, 1)[(slice(None), slice(None), *spans)]


RULES: dict[Op, Rule] = {
    AVG_POOL: _average,
    BATCH_NORM: _norm_as_formula,
    CONV_TRANSPOSE: _by_phases,
}
