"""A convolution's three passes, against PyTorch in float64."""

import numpy as np
import torch

import wingrad as wg
from kernels.harness import norm, normal

TOLERANCE = 2e-6


def passes(api, x, weight, grad=None, name=None, **options):
    """The output, the data gradient and the weight gradient."""
    dtype = torch.float64 if api is torch else wg.float32
    x, weight = (api.tensor(array, dtype=dtype, requires_grad=True) for array in (x, weight))
    y = getattr(api.nn.functional, name or f"conv{x.ndim - 2}d")(x, weight, **options)
    if grad is None:
        grad = normal(tuple(y.shape), seed=2)
    y.backward(api.tensor(grad, dtype=dtype))
    return [tensor.detach().numpy() for tensor in (y, x.grad, weight.grad)]


def assert_accurate(x_shape, weight_shape, x=None, tolerance=TOLERANCE, **options):
    x, weight = normal(x_shape, 0) if x is None else x, normal(weight_shape, 1)
    results = zip(
        passes(wg, x, weight, **options), passes(torch, x, weight, **options), strict=True
    )
    for name, (ours, exact) in zip(("forward", "data", "weight"), results, strict=True):
        assert ours.shape == exact.shape
        error = norm(ours - exact)
        assert error <= tolerance * norm(exact), (name, x_shape, weight_shape, options)


def assert_spreads_as_in_a_direct_sum(tile, value, where):
    """A value that is not finite, put into "x" or "grad"."""
    size = (13,) if tile.taps[0] == 1 else (13, 11)
    weight = normal((20, 18, *tile.taps[-len(size) :]), 1)
    made = [length + 3 - taps for length, taps in zip(size, weight.shape[2:], strict=True)]
    arrays = {"x": normal((2, 18, *size), 0), "grad": normal((2, 20, *made), 2)}
    arrays[where][(1, 17, *[5] * len(size))] = value
    ours, exact = (passes(api, weight=weight, padding=1, **arrays) for api in (wg, torch))
    assert sum(not np.isfinite(result).all() for result in exact) == 2
    for result, expected in zip(ours, exact, strict=True):
        np.testing.assert_allclose(result, expected, atol=2e-4)


def any_geometry(rng, transposed):
    """The shapes of an input and a weight, and the options of `passes`."""
    rank = int(rng.integers(1, 3))
    kernel, stride, dilation, padding = (
        rng.choice(choices, rank).tolist()
        for choices in ([1, 2, 3, 3, 3, 4, 5, 7], [1, 1, 2, 3], [1, 1, 1, 2, 3], [0, 1, 2, 4])
    )
    groups, inputs, outputs = [
        (1, *rng.integers(1, 90, 2).tolist()),
        (1, int(rng.integers(1, 5)), int(rng.integers(1, 90))),
        (1, int(rng.integers(1, 90)), int(rng.integers(1, 5))),
        (int(rng.integers(2, 5)), *rng.integers(1, 24, 2).tolist()),
        (int(rng.integers(2, 50)), 1, 1),
    ][rng.integers(5)]
    size = [(k - 1) * d + int(rng.integers(9, 20)) for k, d in zip(kernel, dilation, strict=True)]
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    weight = (groups * outputs, inputs, *kernel)
    if transposed:
        weight = (groups * inputs, outputs, *kernel)
        extra = [int(rng.integers(max(pair))) for pair in zip(stride, dilation, strict=True)]
        options |= {"name": f"conv_transpose{rank}d", "output_padding": extra}
    return (int(rng.integers(1, 4)), groups * inputs, *size), weight, options


def any_volume(rng, transposed):
    """The shapes of an input and a weight, and the options of `passes`."""
    kernels = [
        (3, 3, 3),
        (3, 3, 3),
        (1, 3, 3),
        (3, 1, 1),
        (5, 1, 1),
        rng.integers(1, 6, 3).tolist(),
    ]
    kernel = kernels[rng.integers(len(kernels))]
    stride, dilation = (
        rng.choice([1, 1, 2, 2, 3], 3).tolist() if rng.random() < chance else [1, 1, 1]
        for chance in (0.4, 0.25)
    )
    padding = [int(rng.integers(taps + (rng.random() < 0.2))) for taps in kernel]
    groups, inputs, outputs = [
        *[(1, *rng.integers(1, 50, 2).tolist())] * 2,
        (1, int(rng.integers(1, 5)), int(rng.integers(1, 40))),
        (int(rng.integers(2, 4)), *rng.integers(1, 20, 2).tolist()),
        (int(rng.integers(2, 20)), 1, 1),
    ][rng.integers(5)]
    size = [
        (2 * pad if transposed else max((taps - 1) * step - 2 * pad, 0)) + int(rng.integers(1, 8))
        for taps, step, pad in zip(kernel, dilation, padding, strict=True)
    ]
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    weight = (groups * outputs, inputs, *kernel)
    if transposed:
        weight = (groups * inputs, outputs, *kernel)
        extra = [int(rng.integers(step)) for step in stride]
        options |= {"name": "conv_transpose3d", "output_padding": extra}
    return (int(rng.integers(1, 4)), groups * inputs, *size), weight, options
