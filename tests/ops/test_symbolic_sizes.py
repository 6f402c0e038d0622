"""Structural ops recorded with symbolic sizes give, at any size, what they give eagerly."""

import numpy as np
import pytest
from ops.recorders import Graph

import wingrad as wg
from wingrad.core.backward import grad
from wingrad.core.dim import named_dim
from wingrad.core.mode import recording
from wingrad.core.spec import Spec
from wingrad.ops import gathering, movement, padding, pooling, resize


def written(x, key, value):
    copy = x.clone()
    copy[key] = value
    return copy


FUNCTIONS = {
    "reshape": lambda x: x.reshape(x.shape[0], -1),
    "flatten": lambda x: x.flatten(2).transpose(1, 2).unflatten(2, (2, -1)),
    "expand": lambda x: x[:1].expand_as(x) * x.sum_to_size(1, 4, 1, x.shape[3]),
    "repeat": lambda x: x.repeat(2, 1, 1, 2).repeat_interleave(2, 0),
    "cat": lambda x: wg.stack([wg.cat([x, x], 2)] * 2),
    "chunk": lambda x: x.chunk(2, 1)[0].chunk(2, 2)[1],
    "roll": lambda x: x.roll((1, -2), (0, 3)).flip(2),
    "narrow": lambda x: x.narrow(2, 1, x.shape[2] - 2),
    "diagonal": lambda x: x.diagonal(1, 2, 3),
    "pixel_shuffle": lambda x: movement.pixel_unshuffle(movement.pixel_shuffle(x, 2), 2),
    "slice": lambda x: x[-1, :, 1 : x.shape[2] - 1, None, ::2],
    "index": lambda x: x[wg.arange(x.shape[0]), :, [0]],
    "assign slice": lambda x: written(x, (..., slice(1, None)), x[..., :-1]),
    "assign index": lambda x: written(x, (slice(None), [0, 0]), x[:, 2:]),
    "assign mask": lambda x: written(x, x > 0, 0.5),
    "scatter": lambda x: x.scatter(1, x.argsort(1), x),
    "one_hot": lambda x: x * gathering.one_hot(x.argmax(1), 4).movedim(-1, 1),
    "sort": lambda x: x.sort(2).values.topk(2).values,
    "pad": lambda x: padding.pad(x, (2, -1, 0, x.shape[2] % 2), "reflect"),
    "resize": lambda x: resize.interpolate(x, scale_factor=(2, 1.5), mode="bilinear"),
    "resize to size": lambda x: resize.interpolate(x[..., :2], x.shape[2:]),
    "max_pool": lambda x: pooling.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "avg_pool": lambda x: pooling.avg_pool2d(x, 2, ceil_mode=True, divisor_override=3),
    "global pool": lambda x: pooling.adaptive_avg_pool2d(x, 1) * pooling.max_pool2d(x, x.shape[2:]),
    "adaptive": lambda x: pooling.adaptive_avg_pool2d(x, 3) * pooling.adaptive_max_pool2d(x, 3),
    "random": lambda x: x * wg.rand_like(x, generator=wg.Generator()),
}


def with_gradient(function, x):
    y = function(x.requires_grad_())
    return y, *grad(y, x, y.detach())


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_values_and_gradients(function):
    graph, (n, h, w) = Graph(), map(named_dim, "nhw")
    placeholder = graph.placeholder(Spec((n, 4, h, w), wg.float64))
    with recording(graph):
        outputs = with_gradient(function, placeholder)
    for n, h, w in [(1, 6, 3), (3, 5, 8)]:
        array = np.random.default_rng(0).standard_normal((n, 4, h, w))
        results = graph.run(outputs, {placeholder._data: array}, {"n": n, "h": h, "w": w})
        for result, expected in zip(
            results, with_gradient(function, wg.tensor(array)), strict=True
        ):
            np.testing.assert_allclose(result, expected.detach().numpy(), strict=True)
