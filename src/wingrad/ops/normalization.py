"""Layer, RMS and group normalisation, each one op so that a backend can fuse it."""

from __future__ import annotations

from functools import partial

from wingrad.core.composite import Composite
from wingrad.core.dim import differ
from wingrad.core.dispatch import apply, apply_multi
from wingrad.core.dtype import float32, promote_types
from wingrad.core.op import Call, Gradients
from wingrad.core.spec import Shape, Spec, require_float
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.movement import SUM_TO_SIZE


def _centred_and_scale(x: Tensor, axes: Shape, eps: float) -> tuple[Tensor, Tensor]:
    wide = x.to(promote_types(x.dtype, float32))  # squares overflow float16 from 256 on
    centred = wide - wide.mean(axes, keepdim=True)
    variance = (centred * centred).mean(axes, keepdim=True)
    return centred, (variance + eps).rsqrt()


def _standardized(x: Tensor, first_axis: int, eps: float) -> Tensor:
    """`x` with mean 0 and variance 1 over the axes from `first_axis` on."""
    centred, scale = _centred_and_scale(x, tuple(range(first_axis, x.ndim)), eps)
    return (centred * scale).to(x.dtype)


def _gradients(
    grad: Tensor, x: Tensor, weight: Tensor, first_axis: int, eps: float
) -> list[Tensor]:
    """Those of `_standardized(x) * weight + bias`, for `x`, the weight and the bias."""
    axes = tuple(range(first_axis, x.ndim))
    centred, scale = _centred_and_scale(x, axes, eps)
    standard, wide = centred * scale, grad.to(scale.dtype)
    inner = wide * weight
    # The mean takes away the part along the ones, and the variance the part along `standard`.
    along_standard = standard * (inner * standard).mean(axes, keepdim=True)
    of_x = (inner - inner.mean(axes, keepdim=True) - along_standard) * scale
    sums = (apply(SUM_TO_SIZE, each, shape=weight.shape) for each in (wide * standard, wide))
    return [each.to(x.dtype) for each in (of_x, *sums)]


def _infer_gradients(grad: Spec, x: Spec, weight: Spec, **_: float) -> list[Spec]:
    return [x, weight, weight]


def _gradient_by(op: Composite, call: Call, grad: Tensor, **attrs: float) -> Gradients:
    return apply_multi(op, grad, *call.inputs[:2], **attrs)


def _infer_layer_norm(x: Spec, weight: Spec, bias: Spec, *, eps: float) -> Spec:
    require_float(x, weight, bias)
    if not 0 < weight.ndim <= x.ndim or any(map(differ, x.shape[-weight.ndim :], weight.shape)):
        raise ShapeError(f"the input's shape must end in the normalised shape {weight.shape}")
    if bias.shape != weight.shape:
        raise ShapeError("the weight and the bias must have one shape")
    return x


def _expand_layer_norm(x: Tensor, weight: Tensor, bias: Tensor, *, eps: float) -> Tensor:
    return _standardized(x, x.ndim - weight.ndim, eps) * weight + bias


LAYER_NORM_GRAD = Composite(
    "layer_norm_grad",
    lambda grad, x, weight, eps: _gradients(grad, x, weight, x.ndim - weight.ndim, eps),
    infer=_infer_gradients,
)
LAYER_NORM = Composite(
    "layer_norm",
    _expand_layer_norm,
    infer=_infer_layer_norm,
    gradient=partial(_gradient_by, LAYER_NORM_GRAD),
    keeps=(0, 1),
)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """Normalise over as many of the last axes as `weight` has, then scale and shift."""
    return apply(LAYER_NORM, x, weight, bias, eps=float(eps))


def _infer_rms_norm(x: Spec, weight: Spec, *, eps: float) -> Spec:
    return _infer_layer_norm(x, weight, weight, eps=eps)


def _expand_rms_norm(x: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    wide = x.to(promote_types(x.dtype, float32))
    mean_square = (wide * wide).mean(tuple(range(-weight.ndim, 0)), keepdim=True)
    return (wide * (mean_square + eps).rsqrt()).to(x.dtype) * weight


RMS_NORM = Composite("rms_norm", _expand_rms_norm, infer=_infer_rms_norm)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """Divide by the root mean square over as many of the last axes as `weight` has, then scale."""
    return apply(RMS_NORM, x, weight, eps=float(eps))


def _infer_group_norm(x: Spec, weight: Spec, bias: Spec, *, groups: int, eps: float) -> Spec:
    require_float(x, weight, bias)
    if x.ndim < 2 or weight.ndim != 1 or bias.shape != weight.shape:
        raise ShapeError("the input must be (N, C, ...), and the weight and the bias (C,)")
    if differ(x.shape[1], weight.shape[0]):
        raise ShapeError(f"the input has {x.shape[1]} channels, but the weight {weight.shape[0]}")
    if groups < 1 or differ(x.shape[1] % groups, 0):
        raise ArgumentError(f"{x.shape[1]} channels cannot be split into {groups} equal groups")
    return x


def _expand_group_norm(
    x: Tensor, weight: Tensor, bias: Tensor, *, groups: int, eps: float
) -> Tensor:
    batch, channels, *space = x.shape
    grouped = x.reshape(batch, groups, channels // groups, *space)
    per_channel = (channels, *(1 for _ in space))
    standardized = _standardized(grouped, 2, eps).reshape(x.shape)
    return standardized * weight.reshape(per_channel) + bias.reshape(per_channel)


def _expand_group_norm_grad(
    grad: Tensor, x: Tensor, weight: Tensor, *, groups: int, eps: float
) -> list[Tensor]:
    batch, channels, *space = x.shape
    grouped = batch, groups, channels // groups, *space
    per_channel = weight.reshape(groups, channels // groups, *(1 for _ in space))
    of_x, *sums = _gradients(grad.reshape(grouped), x.reshape(grouped), per_channel, 2, eps)
    return [of_x.reshape(x.shape), *(each.reshape(channels) for each in sums)]


GROUP_NORM_GRAD = Composite("group_norm_grad", _expand_group_norm_grad, infer=_infer_gradients)
GROUP_NORM = Composite(
    "group_norm",
    _expand_group_norm,
    infer=_infer_group_norm,
    gradient=partial(_gradient_by, GROUP_NORM_GRAD),
    keeps=(0, 1),
)


def group_norm(x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
    """Normalise each sample's groups of channels, then scale and shift each channel."""
    return apply(GROUP_NORM, x, weight, bias, groups=groups, eps=float(eps))
