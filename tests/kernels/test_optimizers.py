"""The native updates against the reference in float64, which the samples hold to PyTorch."""

import numpy as np
import pytest

from kernels.harness import assert_close, in_layouts, native, normal
from wingrad.ops.optimizer import ADAM_UPDATE, SGD_UPDATE

pytestmark = pytest.mark.usefixtures("each_build")

UPDATES = {
    "sgd": (SGD_UPDATE, [0.1, 0, 1, 0], 2, {"nesterov": False}),
    "momentum": (SGD_UPDATE, [0.1, 0.9, 0.8, 0.05], 3, {"nesterov": False}),
    "nesterov": (SGD_UPDATE, [0.1, 0.9, 1, 0.05], 3, {"nesterov": True}),
    "adam": (ADAM_UPDATE, [0.1, 0.9, 0.999, 1e-8, 0.3, 0.05, 1], 4, {}),
    "adamw": (ADAM_UPDATE, [0.1, 0.9, 0.999, 1e-3, 0.3, 0, 0.99], 4, {}),
}


def assert_updates(name, arrays, layouts=lambda *arrays: [arrays]):
    op, coefficients, count, attrs = UPDATES[name]
    coefficients, arrays = np.array(coefficients, float), arrays[:count]
    expected = op.reference(coefficients, *(array.astype(float) for array in arrays), **attrs)
    for laid_out in layouts(*arrays):
        for pair in zip(native(op, coefficients, *laid_out, **attrs), expected, strict=True):
            assert_close(*pair, 1e-6)


def inputs(*shape):
    parameter, grad, mean, spread = normal((4, *shape), 0)
    return [parameter, grad, mean, np.exp(spread)]


@pytest.mark.parametrize("name", UPDATES)
def test_any_layout(name):
    assert_updates(name, inputs(37, 39, 3, 3), in_layouts)


@pytest.mark.parametrize("name", UPDATES)
def test_any_length(name):
    for length in range(1, 34):
        assert_updates(name, inputs(length))


@pytest.mark.parametrize("name", UPDATES)
def test_a_repeating_gradient_and_a_state_of_zeros(name):
    parameter, grad, _, _ = inputs(131, 67)
    repeating, zeros = (np.broadcast_to(x, grad.shape) for x in (grad[0], np.float32(0)))
    assert_updates(name, [parameter, repeating, zeros, zeros])


@pytest.mark.parametrize("name", UPDATES)
def test_non_finite_values_stay_where_they_are(name):
    arrays = inputs(19)
    arrays[0][3], arrays[1][4], arrays[1][18] = np.inf, np.nan, -np.inf
    assert_updates(name, arrays)
