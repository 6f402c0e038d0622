"""Convolution and its two gradients: choosing the algorithm, and what all algorithms share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from wingrad.backends.cuda import layouts
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.ops.convolution.algorithm import Algorithm
from wingrad.backends.cuda.ops.convolution.columns import Columns
from wingrad.backends.cuda.ops.convolution.depthwise import Depthwise
from wingrad.backends.cuda.ops.convolution.winograd import Winograd
from wingrad.backends.cuda.ops.epilogue import Epilogue, expression_for
from wingrad.backends.cuda.ops.images import point
from wingrad.core.dtype import DType, float64
from wingrad.core.op import Kernel
from wingrad.core.precision import allows_tf32
from wingrad.core.spec import Shape, Spec
from wingrad.core.storage import packed_weights
from wingrad.ops.convolution import CONV, CONV_TRANSPOSE, CONV_WEIGHT_GRAD, Geometry
from wingrad.ops.fused import FUSED_CONV, FUSED_CONV_TRANSPOSE, Formula
from wingrad.winograd import gpu_cost
from wingrad.winograd.cost import Problem


def algorithm_for(
    x: Shape, weight: Shape, geometry: Geometry, dtype: DType, *, packs_once: bool = False
) -> Algorithm:
    """For the convolution of `x` with `weight`, and for its gradients."""
    kernel, tf32 = weight[2:], allows_tf32()
    if geometry.groups == x[1] == weight[0]:
        return Depthwise(geometry, kernel)
    is_plain = {geometry.groups, *geometry.stride, *geometry.dilation} == {1}
    if is_plain and len(kernel) <= 2 and dtype is not float64:
        _, height, width = point(geometry.output_size(x[2:], kernel), 1)
        problem = Problem(x[0], height, width, x[1], weight[0], point(kernel, 1)[1:])  # type: ignore[arg-type]
        if tile := gpu_cost.choose_tile(
            problem, algorithm=geometry.algorithm, tf32=tf32, transforms_weights=not packs_once
        ):
            return Winograd(geometry, kernel, tile, tf32 and gpu_cost.tolerates_tf32(tile))
    return Columns(geometry, kernel, tf32)


@dataclass(frozen=True)
class _Product:
    """A convolution or its transpose, with its epilogue."""

    algorithm: str
    shape: Shape
    pack: Callable[[GpuArray], GpuArray]
    write: Callable[[GpuArray, GpuArray, GpuArray, GpuArray, Epilogue], None]
    activation: str

    def __call__(self, x: GpuArray, weight: GpuArray, *addends: GpuArray) -> GpuArray:
        dtype = x.wide_dtype
        y = x.new(layouts.channels_last(self.shape), dtype)
        epilogue = Epilogue(self.activation, *(addend.astype(dtype) for addend in addends))
        if x.size and y.size:
            weight = weight.astype(dtype)
            self.write(x.astype(dtype), weight, self.pack(weight), y, epilogue)
        else:
            epilogue.apply(y.fill(0))
        return y.astype(x.dtype)


def _once(pack: Callable[[GpuArray], GpuArray], form: object) -> Callable[[GpuArray], GpuArray]:
    def pack_for_good(weight: GpuArray) -> GpuArray:
        weight.gpu.require_eager()
        return pack(weight)

    def find(weight: GpuArray) -> GpuArray:
        packed: GpuArray = packed_weights(weight, form, pack_for_good, will_recur=True)  # type: ignore[arg-type]
        weight.gpu.keep_for_replay(packed)
        return packed

    return find


def _product(
    is_transposed: bool,
    given: Spec,
    weight: Spec,
    *_: Spec,
    geometry: Geometry,
    size: Shape = (),
    activation: Formula | None = None,
    packs_once: bool = False,
) -> Kernel:
    batch, outputs, inputs = given.shape[0], weight.shape[0], weight.shape[1] * geometry.groups
    if is_transposed:
        x = shape = (batch, inputs, *size)
    else:
        x, shape = (
            given.shape,
            (batch, outputs, *geometry.output_size(given.shape[2:], weight.shape[2:])),
        )
    algorithm = algorithm_for(x, weight.shape, geometry, given.dtype, packs_once=packs_once)
    pack = partial(algorithm.pack, is_transposed=is_transposed)
    return _Product(
        algorithm.name,
        shape,
        _once(pack, (algorithm.name, geometry.groups, is_transposed)) if packs_once else pack,
        algorithm.transpose if is_transposed else algorithm.convolve,
        expression_for(activation),
    )


CONV.kernel("cuda")(partial(_product, False))
FUSED_CONV.kernel("cuda")(partial(_product, False))
CONV_TRANSPOSE.kernel("cuda")(partial(_product, True))
FUSED_CONV_TRANSPOSE.kernel("cuda")(partial(_product, True))


@CONV_WEIGHT_GRAD.kernel("cuda")
def _weight_gradient(x: Spec, y: Spec, *, geometry: Geometry, kernel: Shape) -> Kernel:
    shape = (y.shape[1], x.shape[1] // geometry.groups, *kernel)
    algorithm = algorithm_for(x.shape, shape, geometry, x.dtype)

    def compute(x: GpuArray, y: GpuArray) -> GpuArray:
        if not (x.size and y.size):
            return x.new(layouts.channels_last(shape)).fill(0)
        wide = x.wide_dtype
        return algorithm.weight_gradient(x.astype(wide), y.astype(wide)).astype(x.dtype)

    vars(compute)["algorithm"] = algorithm.name
    return compute
