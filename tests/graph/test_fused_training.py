"""What the optimiser fuses in a training step, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from graph.programs import kinds

import wingrad as wg

SIZES = {"x": (3, 20, 12, 10), "w": (20, 20, 3, 3), "point": (20, 20, 1, 1), "gain": (20,)}
SIZES |= {"shift": (20,), "deep": (20, 1, 3, 3), "wide": (20, 40, 3, 3)}


def layers(api, t):
    functional = api.nn.functional

    def conv(x, weight="w", **options):
        return functional.conv2d(x, t[weight], padding=t[weight].shape[-1] // 2, **options)

    def norm(x):
        return functional.batch_norm(x, None, None, t["gain"], t["shift"], training=True)

    return conv, norm, functional.max_pool2d, norm(conv(t["x"])).relu()


def residual(api, conv, norm, pool, y):
    return conv((norm(conv(y)) + y).relu())


def downsampling(api, conv, norm, pool, y):
    return (norm(conv(y, stride=2)) + norm(conv(y, "point", stride=2))).relu()


def pooled(api, conv, norm, pool, y):
    return conv(pool(y, 3, 2, 1), "deep", groups=20)


def skipping(api, conv, norm, pool, y):
    enlarged = api.nn.functional.interpolate(pool(y, 2), scale_factor=2)
    return conv(api.cat([y, norm(enlarged).relu()], 1), "wide")


def read_twice(api, conv, norm, pool, y):
    return (z := norm(y)).relu() + z + z


def excited(api, conv, norm, pool, y):
    functional = api.nn.functional
    y = functional.silu(norm(conv(functional.hardswish(norm(y)), "deep", groups=20)))
    return conv(y * y.mean((2, 3), keepdim=True).sigmoid(), "point")


def bottleneck(api, conv, norm, pool, y):
    return conv(y, "point")


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
@pytest.mark.parametrize(
    ("block", "left", "in_sums"),
    [
        (residual, 0, 1),
        (downsampling, 0, 1),
        (pooled, 0, 0),
        (skipping, 0, 2),
        (read_twice, 0, 2),
        (excited, 0, 3),
        (bottleneck, 0, 0),
    ],
)
def test_gradients(block, left, in_sums, algorithm):
    """`in_sums` norms work out their activation's gradient as they sum it."""
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(size, np.float32) / 4 for size in SIZES.values()]

    def gradients(api, *tensors):
        loss = block(api, *layers(api, dict(zip(SIZES, tensors, strict=True)))).sin().sum()
        return [x for x in api.autograd.grad(loss, tensors, allow_unused=True) if x is not None]

    given = wg, *(wg.tensor(array, requires_grad=True) for array in arrays)
    expected = gradients(torch, *(torch.tensor(x).double().requires_grad_() for x in arrays))
    traced = wg.function(gradients)
    with wg.conv_algorithm(algorithm):
        found = kinds(traced.graph(*given))
        assert (found["relu_grad"], found["batch_norm_training"]) == (left, 0)
        assert found["fused_channel_sums"] == in_sums
        for _ in range(2):
            for ours, right in zip(traced(*given), expected, strict=True):
                np.testing.assert_allclose(ours.numpy(), right, atol=2e-5 * right.abs().max())
