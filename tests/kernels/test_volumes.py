"""3-D convolution and pooling, against PyTorch in float64."""

import numpy as np
import pytest
import torch

import wingrad as wg
from kernels.convolutions import assert_accurate, passes
from kernels.harness import normal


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


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize("count", [10, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_any_geometry(algorithm, transposed, count, threads):
    rng = np.random.default_rng([count, algorithm == "direct"])
    for _ in range(count):
        threads(int(rng.integers(1, 5)))
        x, weight, options = any_volume(rng, transposed)
        with wg.conv_algorithm(algorithm):
            assert_accurate(x, weight, **options)


@pytest.mark.parametrize("where", ["x", "grad", "weight"])
@pytest.mark.parametrize("stride", [1, 2])
def test_an_infinity_spreads_as_in_a_direct_sum(where, stride):
    arrays = {"x": normal((2, 18, 4, 9, 8), 0), "weight": normal((20, 18, 3, 3, 3), 1)}
    arrays["grad"] = normal((2, 20, *[-(-size // stride) for size in (4, 9, 8)]), 2)
    arrays[where][1, 17, 0, 2, 2] = np.inf
    with wg.conv_algorithm("winograd"):
        ours, exact = (passes(api, **arrays, padding=1, stride=stride) for api in (wg, torch))
    for result, expected in zip(ours, exact, strict=True):
        np.testing.assert_allclose(result, expected, atol=5e-4)


@pytest.mark.parametrize("name", ["max_pool3d", "avg_pool3d"])
def test_pooling(name):
    rng = np.random.default_rng(0)
    for _ in range(25):
        kernel = rng.integers(1, 4, 3).tolist()
        options = {
            "stride": rng.integers(1, 4, 3).tolist(),
            "padding": [int(rng.integers(taps // 2 + 1)) for taps in kernel],
            "ceil_mode": bool(rng.integers(2)),
        }
        if name == "max_pool3d":
            options["dilation"] = rng.integers(1, 3, 3).tolist()
        else:
            options["count_include_pad"] = bool(rng.integers(2))
        shape = rng.integers([1, 1, 5, 5, 5], [4, 20, 9, 9, 9])
        x, found = np.rint(normal(tuple(shape), 0)), []  # with ties, of which the first wins
        for api in (wg, torch):
            given = api.tensor(x, requires_grad=True)
            y = getattr(api.nn.functional, name)(given, kernel, **options)
            y.backward(api.tensor(normal(tuple(y.shape), 1)))
            found.append([y.detach().numpy(), given.grad.numpy()])
        for ours, expected in zip(*found, strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-5, err_msg=str((kernel, options)))
