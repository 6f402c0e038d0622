"""Wingrad's three convolution kernels, as one function that PyTorch can differentiate."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import torch

from wingrad.backends.cpu.kernels import in_order
from wingrad.backends.cpu.views import Order, channels_last, order_of_strides
from wingrad.core.dtype import float32
from wingrad.core.op import Array, Op, plan
from wingrad.core.spec import Shape, Spec
from wingrad.interop.labels import Label
from wingrad.interop.tensors import as_array, as_tensor, is_eager, is_plain
from wingrad.interop.threads import pytorch_threads
from wingrad.ops.convolution import CONV, CONV_TRANSPOSE, CONV_WEIGHT_GRAD, Geometry
from wingrad.ops.reductions import SUM

_FORWARD = Label.of_wingrad("forward", ["convolution"])
_BACKWARD = Label.of_wingrad("backward", ["convolution_backward"])


class Convolution(NamedTuple):
    """Everything about one call but its tensors."""

    geometry: Geometry
    output_padding: Shape | None  # None unless it is transposed
    size: Shape  # of the result
    order: Order  # of the result in memory


def _run(op: Op, *arrays: Array, **attrs: Any) -> Array:
    specs = (Spec(array.shape, float32) for array in arrays)
    result: Array = (plan(op, *specs, **attrs).kernel or partial(op.reference, **attrs))(*arrays)
    return result


def _slide(x: Array, *weights: Array, geometry: Geometry, size: Shape, transposed: bool) -> Array:
    if transposed:
        return _run(CONV_TRANSPOSE, x, *weights, geometry=geometry, size=size)
    return _run(CONV, x, *weights, geometry=geometry)


class Convolve(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        call: Convolution,
    ) -> torch.Tensor:
        ctx.save_for_backward(x, weight)
        ctx.call = call
        arrays = [as_array(tensor) for tensor in (x, weight, bias) if tensor is not None]
        transposed = call.output_padding is not None
        with pytorch_threads(), _FORWARD.range():
            y = _slide(*arrays, geometry=call.geometry, size=call.size, transposed=transposed)
            return as_tensor(y, call.order)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        tensors, needs = (grad, *ctx.saved_tensors), ctx.needs_input_grad[:3]
        # With gradients enabled here, the results will be differentiated in their turn.
        if torch.is_grad_enabled() or not (is_eager() and all(map(is_plain, tensors))):
            return *_pytorch_gradients(ctx.call, needs, *tensors), None
        with pytorch_threads(), _BACKWARD.range():
            return *_gradients(ctx.call, needs, *map(as_array, tensors)), None


def _gradients(
    call: Convolution, needs: tuple[bool, ...], grad: Array, x: Array, weight: Array
) -> tuple[torch.Tensor | None, ...]:
    """Each in the memory order of its tensor, which is what PyTorch's other layers are fast on."""
    geometry, transposed = call.geometry, call.output_padding is not None
    grad = in_order(grad, channels_last(grad.ndim))  # once for all three
    x_grad = weight_grad = bias_grad = None
    if needs[0]:
        array = _slide(grad, weight, geometry=geometry, size=x.shape[2:], transposed=not transposed)
        x_grad = as_tensor(array, order_of_strides(x.shape, x.strides))
    if needs[1]:
        pair = (grad, x) if transposed else (x, grad)
        array = _run(CONV_WEIGHT_GRAD, *pair, geometry=geometry, kernel=weight.shape[2:])
        weight_grad = as_tensor(array, order_of_strides(weight.shape, weight.strides))
    if needs[2]:
        array = _run(SUM, grad, axes=(0, *range(2, grad.ndim)), keepdims=False)
        bias_grad = torch.from_numpy(array)
    return x_grad, weight_grad, bias_grad


def _pytorch_gradients(
    call: Convolution,
    needs: tuple[bool, ...],
    grad: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor,
) -> Any:
    stride, padding, dilation, groups, *_ = call.geometry
    return torch.ops.aten.convolution_backward(
        grad,
        x,
        weight,
        bias_sizes=[grad.shape[1]],
        stride=stride,
        padding=[before for before, _ in padding],
        dilation=dilation,
        transposed=call.output_padding is not None,
        output_padding=call.output_padding or [0] * len(stride),
        groups=groups,
        output_mask=needs,
    )
