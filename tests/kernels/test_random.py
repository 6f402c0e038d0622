"""The native draws are NumPy's, so a seed gives the same numbers everywhere."""

import numpy as np
import pytest

import wingrad as wg
from kernels.harness import native
from wingrad.core.device import CPU
from wingrad.ops.random import MASK, UNIFORM

pytestmark = pytest.mark.usefixtures("each_build")

KEYS = np.array([[0, 0], [-(2**63) + 12345, 7], [2**62 + 3, -1]])
SHAPES = [(), (7,), (3, 1027), (20_011,)]


def numpys(key):
    return np.random.Generator(np.random.Philox(key=key.view(np.uint64)))


@pytest.mark.parametrize("probability", [0.0, 1e-12, 0.1, 0.9, 1.0])
def test_masks(probability):
    for key in KEYS:
        for shape in SHAPES:
            expected = numpys(key).integers(2**32, size=shape) < round(probability * 2**32)
            mask = native(MASK, key, shape=shape, device=CPU, probability=probability)
            np.testing.assert_array_equal(mask, expected, strict=True)


@pytest.mark.parametrize(("low", "high"), [(0.0, 1.0), (-0.3, 0.7), (2.0, 2.0), (1e6, 1e6 + 0.1)])
def test_uniform_numbers(low, high):
    for key in KEYS:
        for shape in SHAPES:
            attrs = {"shape": shape, "dtype": wg.float32, "device": CPU, "low": low, "high": high}
            expected = UNIFORM.reference(key, **attrs)
            np.testing.assert_array_equal(native(UNIFORM, key, **attrs), expected, strict=True)
