"""Layer, RMS and group normalisation, each one op so that a backend can fuse it."""

from __future__ import annotations

from wingrad.core.composite import Composite
from wingrad.core.dim import differ
from wingrad.core.dispatch import apply
from wingrad.core.dtype import float32, promote_types
from wingrad.core.spec import Spec, require_float
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError


def _standardized(x: Tensor, first_axis: int, eps: float) -> Tensor:
    """`x` with mean 0 and variance 1 over the axes from `first_axis` on."""
    axes = tuple(range(first_axis, x.ndim))
    wide = x.to(promote_types(x.dtype, float32))  # squares overflow float16 from 256 on
    centred = wide - wide.mean(axes, keepdim=True)
    variance = (centred * centred).mean(axes, keepdim=True)
    return (centred * (variance + eps).rsqrt()).to(x.dtype)


def _infer_layer_norm(x: Spec, weight: Spec, bias: Spec, *, eps: float) -> Spec:
    require_float(x, weight, bias)
    if not 0 < weight.ndim <= x.ndim or any(map(differ, x.shape[-weight.ndim :], weight.shape)):
        raise ShapeError(f"the input's shape must end in the normalised shape {weight.shape}")
    if bias.shape != weight.shape:
        raise ShapeError("the weight and the bias must have one shape")
    return x


def _expand_layer_norm(x: Tensor, weight: Tensor, bias: Tensor, *, eps: float) -> Tensor:
    return _standardized(x, x.ndim - weight.ndim, eps) * weight + bias


LAYER_NORM = Composite("layer_norm", _expand_layer_norm, infer=_infer_layer_norm)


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


GROUP_NORM = Composite("group_norm", _expand_group_norm, infer=_infer_group_norm)


def group_norm(x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
    """Normalise each sample's groups of channels, then scale and shift each channel."""
    return apply(GROUP_NORM, x, weight, bias, groups=groups, eps=float(eps))
