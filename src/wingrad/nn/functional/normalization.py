"""Normalisation, and the running statistics that go with it."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from wingrad.core.dim import differ, known
from wingrad.core.dispatch import apply
from wingrad.core.dtype import float64
from wingrad.core.mode import no_grad, with_updates
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops import normalization
from wingrad.ops.batch_norm import (
    MOVING_AVERAGE,
    batch_norm_inference,
    batch_norm_training,
    moments_over_replicas,
)
from wingrad.ops.collectives import Replicas
from wingrad.ops.padding import pad
from wingrad.ops.pooling import avg_pool2d
from wingrad.ops.promotion import require_tensor


@with_updates
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of (N, C, ...). In training, also update the running statistics."""
    if require_tensor(input, "batch_norm").shape == (0,):
        return input.clone()
    channels = _channels("batch_norm", input, running_mean, running_var)
    weight, bias = _affine(input, channels, weight, bias)
    if not training:
        if running_mean is None or running_var is None:
            raise ArgumentError("outside training, running_mean and running_var must be given")
        return batch_norm_inference(input, running_mean, running_var, weight, bias, eps)
    count = input.shape[0] * prod(input.shape[2:])
    if count == 1:
        raise ShapeError(
            f"batch_norm of {input._spec}: training needs more than 1 value per channel; "
            "call .eval(), drop a last batch of one sample, or on several ranks use sync_batch_norm"
        )
    output, mean, variance = batch_norm_training(input, weight, bias, eps)
    _track(running_mean, running_var, mean, variance, count, momentum)
    return output


@with_updates
def batch_norm_over(
    group: Replicas,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    """`batch_norm` in training, with the statistics of all replicas' batches."""
    channels = _channels("batch_norm", input, running_mean, running_var)
    mean, variance, count = moments_over_replicas(input, group)
    _track(running_mean, running_var, mean, variance, count, momentum)
    return batch_norm_inference(input, mean, variance, *_affine(input, channels, weight, bias), eps)


@with_updates
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of each sample of (N, C, ...)."""
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    (channels,) = _channels("instance_norm", input, running_mean, running_var)
    count = prod(input.shape[2:])
    if count == 1:
        raise ShapeError(f"instance_norm of {input._spec}: a channel needs more than 1 value")
    output = group_norm(input, channels, weight, bias, eps)
    if (running_mean is not None or running_var is not None) and input.shape[0] != 0:
        axes = tuple(range(2, input.ndim))
        with no_grad():
            mean, variance = input.mean(axes).mean(0), input.var(axes, correction=0).mean(0)
        _track(running_mean, running_var, mean, variance, count, momentum)
    return output


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each group of channels of each sample of (N, C, ...)."""
    weight, bias = _affine(input, _channels("group_norm", input), weight, bias)
    return normalization.group_norm(input, weight, bias, num_groups, eps)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise over the last dimensions, whose sizes `normalized_shape` gives."""
    require_tensor(input, "layer_norm")
    shape = tuple(normalized_shape)
    weight, bias = _affine(input, shape, weight, bias)
    if weight.shape != shape:
        raise ShapeError(f"layer_norm over {shape} needs a weight of that shape: {weight._spec}")
    return normalization.layer_norm(input, weight, bias, eps)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divide by the root mean square over the last dimensions, which `normalized_shape` gives.

    `eps` is by default the machine epsilon of the type that is computed in.
    """
    require_tensor(input, "rms_norm")
    shape = tuple(normalized_shape)
    weight = input.new_ones(shape) if weight is None else weight
    if weight.shape != shape:
        raise ShapeError(f"rms_norm over {shape} needs a weight of that shape: {weight._spec}")
    if eps is None:
        eps = 2.0**-52 if input.dtype is float64 else 2.0**-23
    return normalization.rms_norm(input, weight, eps)


def normalize(
    input: Tensor, p: float = 2.0, dim: int | tuple[int, ...] = 1, eps: float = 1e-12
) -> Tensor:
    """Divide by the `p`-norm along `dim`, or by `eps` where that is larger."""
    return input / input.norm(p, dim, keepdim=True).clamp(min=eps)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide (N, C, ...) by `(k + alpha * m) ** beta`, for the mean square m of `size` channels."""
    if require_tensor(input, "local_response_norm").ndim < 3:
        raise ShapeError(f"local_response_norm takes (N, C, L) or more dimensions: {input._spec}")
    if input.numel() == 0:
        return input.clone()
    squares = pad((input * input).flatten(2).unsqueeze(1), (0, 0, size // 2, (size - 1) // 2))
    return input / (avg_pool2d(squares, (size, 1), 1).reshape(input.shape) * alpha + k) ** beta


def _channels(name: str, input: Tensor, *statistics: Tensor | None) -> Shape:
    require_tensor(input, name)
    if input.ndim < 2:
        raise ShapeError(f"{name} of {input._spec}: the input must be (N, C, ...)")
    for running in statistics:
        if running is not None and (running.ndim != 1 or differ(running.shape[0], input.shape[1])):
            raise ShapeError(
                f"{name} of {input._spec}: the input has {input.shape[1]} channels, "
                f"but the running statistics have the shape {running.shape}"
            )
    return input.shape[1:2]


def _affine(
    input: Tensor, shape: Shape, weight: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    return (
        input.new_ones(shape) if weight is None else weight,
        input.new_zeros(shape) if bias is None else bias,
    )


@no_grad()
def _track(
    running_mean: Tensor | None,
    running_var: Tensor | None,
    mean: Tensor,
    biased_variance: Tensor,
    count: int | Tensor,
    momentum: float | Tensor,
) -> None:
    """Move the running statistics towards those of `count` values; with none, leave them."""
    size = count
    if not isinstance(count, Tensor):
        if count == 0:
            return
        size = count if known(count) else mean.new_full((), count, dtype=float64)
    updates = (
        (running_mean, mean, momentum),
        (running_var, biased_variance, momentum * size / (size - 1)),
    )
    for running, observed, share in updates:
        if running is None:
            continue
        is_plain = type(share) is float and not isinstance(size, Tensor)
        if is_plain and running._spec == observed._spec:
            running._assign(
                apply(MOVING_AVERAGE, running, observed, kept=1 - momentum, share=share)
            )
        else:
            moved = (running * (1 - momentum) + observed * share).to(running.dtype)
            running._assign(moved.where(size > 1, running) if isinstance(size, Tensor) else moved)
