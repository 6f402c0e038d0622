"""Matrix products and convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from torch.fx import Node

from wingrad.core.dispatch import apply
from wingrad.core.precision import current_conv_algorithm
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import aten, decline, lowers
from wingrad.ops import convolution as convolutions
from wingrad.ops.convolution import CONV, CONV_TRANSPOSE, CONV_WEIGHT_GRAD, Geometry
from wingrad.ops.linalg import matmul
from wingrad.ops.sizes import size_per_axis

IS_SUMMED = "wingrad_is_summed"  # a mark that `compiling/summing.py` leaves on a node

lowers(aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)(matmul)


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def addmm(addend: Tensor, a: Tensor, b: Tensor, *, beta: float, alpha: float) -> Tensor:
    if not a.is_floating_point():
        beta, alpha = int(beta), int(alpha)
    product = a @ b if alpha == 1 else a @ b * alpha
    if beta == 0:  # even a NaN in the addend is ignored
        return product
    return product + (addend if beta == 1 else addend * beta)


@lowers(aten.addbmm.default)
def addbmm(addend: Tensor, a: Tensor, b: Tensor, *, beta: float, alpha: float) -> Tensor:
    return addmm(addend, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


def _geometry(rank: int, stride: Shape, padding: Shape, dilation: Shape, groups: int) -> Geometry:
    return Geometry(
        size_per_axis("stride", stride, rank),
        tuple((amount, amount) for amount in size_per_axis("padding", padding, rank)),
        size_per_axis("dilation", dilation, rank),
        groups,
        current_conv_algorithm(),
    )


@lowers(aten.convolution.default)
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: int,
) -> Tensor:
    stride, pads, dilation, *_ = _geometry(x.ndim - 2, stride, padding, dilation, groups)
    if not transposed:
        return convolutions.convolution(x, weight, bias, stride, pads, dilation, groups)
    extra = size_per_axis("output_padding", output_padding, x.ndim - 2)
    return convolutions.convolution_transpose(
        x, weight, bias, stride, pads, extra, dilation, groups
    )


@lowers(aten.convolution_backward.default)
def convolution_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Shape | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: int,
    needs: Sequence[bool],
    *,
    node: Node,
) -> list[Tensor | None]:
    geometry = _geometry(x.ndim - 2, stride, padding, dilation, groups)
    extras = size_per_axis("output_padding", output_padding, x.ndim - 2)
    if any(extra >= step for extra, step in zip(extras, geometry.stride, strict=True)):
        decline("an output padding of a whole stride")
    of_x = of_weight = None
    # The weight's comes first, so that the other can take in the ops that follow it.
    if needs[1]:
        pair = (grad, x) if transposed else (x, grad)
        of_weight = apply(CONV_WEIGHT_GRAD, *pair, geometry=geometry, kernel=weight.shape[2:])
    of_bias = grad.sum((0, *range(2, grad.ndim))) if needs[2] else None
    if needs[0] and transposed:
        of_x = apply(CONV, grad, weight, geometry=geometry)
    elif needs[0]:
        geometry = geometry._replace(is_summed=IS_SUMMED in node.meta)
        of_x = apply(CONV_TRANSPOSE, grad, weight, geometry=geometry, size=x.shape[2:])
    return [of_x, of_weight, of_bias]
