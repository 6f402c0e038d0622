import numpy as np
from ops.samples import Sample, integers, normal, uniform

import wingrad as wg
from wingrad.core.dispatch import apply_multi
from wingrad.errors import DTypeError, ShapeError
from wingrad.ops.batch_norm import (
    BATCH_STATISTICS,
    CHANNEL_MOMENTS,
    batch_norm_inference,
    batch_norm_training,
)

EPS = 0.01


def training(m, x, weight, bias):
    """The output and both statistics, all of which have gradients."""
    if m is wg:
        return batch_norm_training(x, weight, bias, EPS)
    y = m.nn.functional.batch_norm(x, None, None, weight, bias, training=True, eps=EPS)
    axes = (0, *range(2, x.ndim))
    return y, x.mean(axes), x.var(axes, correction=0)


def moments(m, x):
    if m is wg:
        return apply_multi(CHANNEL_MOMENTS, x)
    return x.mean((0, 2)), x.var((0, 2), correction=0)


def with_scale(m, x, weight):
    if m is wg:
        return apply_multi(BATCH_STATISTICS, x, weight, eps=EPS)
    mean, variance = moments(m, x)
    return mean, variance, weight / (variance + EPS).sqrt()


def inference(m, x, *per_channel):
    if m is wg:
        return batch_norm_inference(x, *per_channel, EPS)
    # PyTorch's own does not differentiate the statistics.
    mean, variance, weight, bias = (t.reshape(-1, *[1] * (x.ndim - 2)) for t in per_channel)
    return (x - mean) / (variance + EPS).sqrt() * weight + bias


def output_only(m, x, *affine):
    return m.nn.functional.batch_norm(x, None, None, *affine, training=True)


def running_statistics(m, x, mean, variance):
    mean, variance = mean.detach().clone(), variance.detach().clone()
    m.nn.functional.batch_norm(x, mean, variance, training=True, momentum=0.3)
    return mean, variance


def affine(channels):
    return normal(channels), normal(channels)


def statistics(channels):
    return normal(channels), uniform(0.5, 2, channels)


SHAPES = {"rows": (9, 5), "signal": (3, 4, 6), "image": (2, 19, 3, 4), "volume": (2, 3, 2, 3, 2)}
X = normal(4, 3, 5)
FIXED = X.astype(np.float32)

SAMPLES = [
    Sample("with_scale", with_scale, normal(4, 3, 5), normal(3)),
    *(
        Sample(f"training_{name}", training, normal(*shape) + 1, *affine(shape[1]))
        for name, shape in SHAPES.items()
    ),
    *(
        Sample(
            f"inference_{name}", inference, normal(*shape), *statistics(shape[1]), *affine(shape[1])
        )
        for name, shape in SHAPES.items()
    ),
    Sample("output_only", output_only, X, *affine(3)),
    Sample("running_statistics", running_statistics, X, X[0, :, 0], X[1, :, 0] ** 2, order=0),
    Sample("statistics_only", lambda *arguments: training(*arguments)[1:], X, *affine(3)),
    Sample("without_affine", output_only, X),
    Sample("fixed_input", lambda m, x, w, b: training(m, x.to(w.dtype), w, b), FIXED, *affine(3)),
    Sample("fixed_statistics", lambda m, x: inference(m, x, *[x.new_ones(3)] * 4), X),
    Sample("training_empty", output_only, X[:0], *affine(3), symbolic=False),
    Sample("inference_empty", inference, X[:0], *statistics(3), *affine(3)),
    Sample("channels", training, X, *affine(4), error=ShapeError, match="3 channels"),
    Sample("statistics", inference, X, *statistics(5), *affine(3), error=ShapeError, match="3 ch"),
    Sample("rank", training, normal(3), *affine(3), error=ShapeError, match="channel dimension"),
    Sample("one_value", output_only, normal(1, 3), error=ShapeError, match="more than 1 value"),
    Sample("integers", training, integers(0, 9, 4, 3), *affine(3), error=DTypeError, match="int64"),
    Sample("moments", moments, normal(3, 19, 5)),
]
