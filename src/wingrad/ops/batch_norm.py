"""Batch normalisation, as two kinds of pass over the activations: channel sums and an affine map.

Training costs one of each forward and one of each backward. All else is arithmetic on one value
per channel.
"""

from __future__ import annotations

from math import prod

from wingrad.core.composite import Composite
from wingrad.core.dim import deferred, differ
from wingrad.core.dispatch import apply, apply_multi
from wingrad.core.dtype import float16
from wingrad.core.op import Call, Gradients
from wingrad.core.spec import Spec, require_float
from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.ops.collectives import Replicas, all_reduce
from wingrad.ops.joining import stack

__all__: list[str] = []


def axes_but_channels(ndim: int) -> tuple[int, ...]:
    return (0, *range(2, ndim))


def _along_channels(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(values.shape[0], *[1] * (x.ndim - 2))


def _check_per_channel(x: Spec, *per_channel: Spec, eps: float = 0.0) -> Spec:
    require_float(x, *per_channel)
    if x.ndim < 2:
        raise ShapeError("the input must have a batch and a channel dimension")
    if any(spec.ndim != 1 or differ(spec.shape[0], x.shape[1]) for spec in per_channel):
        raise ShapeError(
            f"the input has {x.shape[1]} channels, so the weight, bias and statistics must each "
            f"have the shape ({x.shape[1]},)"
        )
    return x


def _affine(x: Tensor, center: Tensor, scale: Tensor, shift: Tensor, *addend: Tensor) -> Tensor:
    """`(x - center) * scale + shift` by channel; with an addend (g, factor), plus `g * factor`."""
    result = (x - _along_channels(center, x)) * _along_channels(scale, x) + _along_channels(
        shift, x
    )
    return result + addend[0] * _along_channels(addend[1], x) if addend else result


def _sums(grad: Tensor, x: Tensor, center: Tensor) -> list[Tensor]:
    axes = axes_but_channels(x.ndim)
    return [grad.sum(axes), (grad * (x - _along_channels(center, x))).sum(axes)]


CHANNEL_AFFINE = Composite("channel_affine", _affine)
CHANNEL_SUMS = Composite("channel_sums", _sums)


def _inference(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, *, eps: float
) -> Tensor:
    return apply(CHANNEL_AFFINE, x, mean, weight * (variance + eps).rsqrt(), bias)


def _inference_gradient(call: Call, grad: Tensor, *, eps: float) -> Gradients:
    x, mean, variance, weight, _ = call.inputs
    inverse_std = (variance + eps).rsqrt()
    scale, zero = weight * inverse_std, mean.new_zeros(mean.shape)
    x_grad = apply(CHANNEL_AFFINE, grad, zero, scale, zero) if call.needs[0] else None
    if not any(call.needs[1:]):
        return x_grad, None, None, None, None
    total, moment = apply_multi(CHANNEL_SUMS, grad, x, mean)
    weight_grad = moment * inverse_std
    return x_grad, -total * scale, weight_grad * scale * inverse_std * -0.5, weight_grad, total


def _training_specs(x: Spec, weight: Spec, bias: Spec, *, eps: float) -> list[Spec]:
    return [_check_per_channel(x, weight, bias), weight, weight]


def _count(x: Tensor) -> int:
    """Of a channel's values. An empty batch has no statistics, but 0/0 must not come of it."""
    count: int = deferred(max, prod(x.shape[axis] for axis in axes_but_channels(x.ndim)), 1)
    return count


def _channel_means(x: Tensor) -> Tensor:
    wide = x.float() if x.dtype is float16 else x
    return (wide.sum(axes_but_channels(x.ndim)) / _count(x)).to(x.dtype)


def _moments(x: Tensor) -> list[Tensor]:
    mean = _channel_means(x)
    deviation = x - _along_channels(mean, x)
    return [mean, _channel_means(deviation * deviation)]


def _moments_gradient(call: Call, *grads: Tensor | None) -> Gradients:
    (x,), mean = call.inputs, call.outputs[0]
    shift, slope = (mean.new_zeros(mean.shape) if each is None else each for each in grads)
    return [apply(CHANNEL_AFFINE, x, mean, 2 * slope / _count(x), shift / _count(x))]


def _statistics(x: Tensor, weight: Tensor, *, eps: float) -> list[Tensor]:
    """The mean, the variance, and the factor on a deviation from the mean."""
    mean, variance = _moments(x)
    return [mean, variance, weight * (variance + eps).rsqrt()]


def _training(x: Tensor, weight: Tensor, bias: Tensor, *, eps: float) -> list[Tensor]:
    mean, variance = _moments(x)
    return [_inference(x, mean, variance, weight, bias, eps=eps), mean, variance]


def _training_gradient(
    call: Call,
    grad: Tensor | None,
    mean_grad: Tensor | None,
    variance_grad: Tensor | None,
    *,
    eps: float,
) -> Gradients:
    """The inference rule, plus the paths from x through the two statistics.

    With n values in a channel, d(mean)/dx = 1/n and d(variance)/dx = 2 (x - mean) / n, so the whole
    gradient of x is again an affine map of x and `grad`.
    """
    x, weight, _ = call.inputs
    _, mean, variance = call.outputs
    if grad is None:
        grad = x.new_zeros(x.shape)
    total, moment = apply_multi(CHANNEL_SUMS, grad, x, mean)
    count = _count(x)
    weight_grad, slope, shift, scale = apply_multi(
        GRADIENT_FACTORS, total, moment, variance, weight, eps=eps, count=count
    )
    if not call.needs[0]:
        return None, weight_grad, total
    if variance_grad is not None:
        slope = slope + 2 * variance_grad / count
    if mean_grad is not None:
        shift = shift + mean_grad / count
    return apply(CHANNEL_AFFINE, x, mean, slope, shift, grad, scale), weight_grad, total


def _gradient_factors(
    total: Tensor, moment: Tensor, variance: Tensor, weight: Tensor, *, eps: float, count: int
) -> list[Tensor]:
    """The weight's gradient, and the slope, the shift and the scale of that affine map."""
    inverse_std = (variance + eps).rsqrt()
    weight_grad, scale = moment * inverse_std, weight * inverse_std
    return [weight_grad, weight_grad * scale * inverse_std / -count, total * scale / -count, scale]


def _moving_average(average: Tensor, observed: Tensor, *, kept: float, share: float) -> Tensor:
    return average * kept + observed * share


# Arithmetic on one value for each channel. As one op, it takes a traced step less time to record.
GRADIENT_FACTORS = Composite("batch_norm_factors", _gradient_factors)
MOVING_AVERAGE = Composite("moving_average", _moving_average)
CHANNEL_MOMENTS = Composite(
    "channel_moments", _moments, gradient=_moments_gradient, keeps=True, keeps_outputs=(0,)
)
BATCH_STATISTICS = Composite("batch_statistics", _statistics)
BATCH_NORM = Composite(
    "batch_norm", _inference, infer=_check_per_channel, gradient=_inference_gradient, keeps=True
)
BATCH_NORM_TRAINING = Composite(
    "batch_norm_training",
    _training,
    infer=_training_specs,
    gradient=_training_gradient,
    keeps=(0, 1),
    keeps_outputs=(1, 2),
)


def batch_norm_inference(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    """Normalise each channel (axis 1) with the given statistics."""
    return apply(BATCH_NORM, x, mean, variance, weight, bias, eps=float(eps))


def moments_over_replicas(x: Tensor, group: Replicas) -> tuple[Tensor, Tensor, Tensor]:
    """The global batch's mean and biased variance by channel, and its count of values."""
    mean, variance = (each.double() for each in apply_multi(CHANNEL_MOMENTS, x))
    count = group.samples.to(x.device).clamp(max=1) * (x.shape[0] * prod(x.shape[2:]))
    # In float64, the squares of float32 means cancel without harm.
    sums = count * stack([mean.new_ones(mean.shape), mean, variance + mean * mean])
    counts, firsts, seconds = all_reduce(sums, group, "a batch norm's statistics")
    count = counts[0].detach()
    mean, square = firsts / count.clamp(min=1), seconds / count.clamp(min=1)
    variance = square - mean * mean
    return mean.to(x.dtype), (variance - variance.detach().clamp(max=0)).to(x.dtype), count


def batch_norm_training(
    x: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalise each channel with the batch's own statistics: (y, mean, biased variance)."""
    y, mean, variance = apply_multi(BATCH_NORM_TRAINING, x, weight, bias, eps=float(eps))
    return y, mean, variance
