"""Convolutions whose weights are not finite, against PyTorch in float64."""

import numpy as np
import torch

import wingrad as wg
from kernels.convolutions import any_geometry, passes
from kernels.harness import normal


def spoilt(shape, rng, seed=1):
    """Normal values, but for two at random places."""
    array = normal(shape, seed)
    array.flat[rng.integers(array.size, size=2)] = rng.choice([np.inf, -np.inf, np.inf, np.nan], 2)
    return array


def assert_alike(ours, exact, about):
    """NaN and each infinity in the same places, and the same numbers elsewhere."""
    np.testing.assert_allclose(ours, exact, rtol=1e-4, atol=2e-3, err_msg=str(about))


def assert_all_passes_alike(x_shape, weight, **options):
    x = normal(x_shape, 0)
    results = zip(*(passes(api, x, weight, **options) for api in (wg, torch)), strict=True)
    for name, (ours, exact) in zip(("forward", "data", "weight"), results, strict=True):
        assert_alike(ours, exact, (name, x_shape, weight.shape, options))


def assert_any_geometry_alike(transposed, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        x, weight, options = any_geometry(rng, transposed)
        assert_all_passes_alike(x, spoilt(weight, rng), **options)
