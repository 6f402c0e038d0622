"""Normalisation over a batch, an image, the last axes, or neighbouring channels."""

from __future__ import annotations

from wingrad.core.dispatch import apply
from wingrad.core.tensor import Tensor
from wingrad.onnx.registry import importer, unsupported
from wingrad.onnx.tensors import working_dtype
from wingrad.onnx.windows import sliding_window, spatial_size
from wingrad.ops.batch_norm import batch_norm_inference, batch_norm_training
from wingrad.ops.elementwise import where
from wingrad.ops.normalization import group_norm, layer_norm, rms_norm
from wingrad.ops.pooling import AVG_POOL
from wingrad.ops.sizes import existing_axis


@importer("BatchNormalization", weights=(1, 2))
def batch_normalization(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    opset: int,
    outputs: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> tuple[Tensor, ...]:
    shape = x.shape
    if x.ndim == 1:
        x = x.unsqueeze(1)
    elif not spatial:  # every position of every channel has statistics of its own
        x = x.flatten(1)

    def per_channel(values: Tensor) -> Tensor:
        return values.to(x.dtype) if spatial else values.to(x.dtype).flatten()

    weight, bias, running = per_channel(weight), per_channel(bias), []
    # Before opset 14, a node asks for training by having more outputs.
    if training_mode or (opset < 14 and outputs > 1):
        y, *observed = batch_norm_training(x, weight, bias, epsilon)
        for old, new in zip((mean, variance), observed, strict=True):
            running.append(old * momentum + new.to(old.dtype).reshape(old.shape) * (1 - momentum))
    else:
        y = batch_norm_inference(x, per_channel(mean), per_channel(variance), weight, bias, epsilon)
    return (y if y.ndim == len(shape) else y.reshape(shape), *running)


@importer("InstanceNormalization", weights=(1, 2))
def instance_normalization(
    x: Tensor, weight: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return group_norm(x, weight, bias, weight.numel(), epsilon)


@importer("GroupNormalization", weights=(1, 2))
def group_normalization(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    opset: int,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    """ONNX's definition takes the variance as a difference of squares, which cancels."""
    if opset < 21 and x.ndim > 1 and num_groups > 0:  # they had one value for each group
        weight, bias = (each.repeat_interleave(x.shape[1] // num_groups) for each in (weight, bias))
    return group_norm(x, weight, bias, num_groups, epsilon)


@importer("RMSNormalization", weights=(1,))
def rms_normalization(
    x: Tensor, weight: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    shape = x.shape[existing_axis("RMSNormalization", axis, x.ndim) :]
    if weight.shape == shape and weight.dtype is x.dtype:
        return rms_norm(x, weight, epsilon)
    return rms_norm(x, x.new_ones(shape), epsilon).to(weight.dtype) * weight


@importer("LayerNormalization", weights=(1, 2))
def layer_normalization(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    outputs: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    first = existing_axis("LayerNormalization", axis, x.ndim)
    shape = x.shape[first:]
    bias = weight.new_zeros(weight.shape) if bias is None else bias
    if weight.shape == bias.shape == shape:
        y = layer_norm(x, weight, bias, epsilon)
    else:  # they are broadcast
        y = layer_norm(x, x.new_ones(shape), x.new_zeros(shape), epsilon) * weight + bias
    if outputs == 1:
        return (y,)
    axes, stashed = tuple(range(first, x.ndim)), x.to(working_dtype(stash_type))
    variance = stashed.var(axes, correction=0, keepdim=True)
    return y, stashed.mean(axes, keepdim=True), (variance + epsilon).rsqrt()


@importer("LRN")
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    # A pool over one more spatial axis, the channels, that has a kernel of 1 along the others.
    kernel = (size, *(1 for _ in spatial_size(x)))
    window = sliding_window(x.shape[1:], kernel, None, None, None, "SAME_UPPER")
    means = apply(AVG_POOL, (x * x).unsqueeze(1), window=window, count_include_pad=True)
    return x * (means.squeeze(1) * alpha + bias) ** -beta


@importer("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        unsupported("p", p)
    norm = x.norm(p, axis, keepdim=True)
    return x / where(norm == 0, 1, norm)
