"""The products that skip zeros give what those that do not would give."""

import numpy as np
import pytest
import torch

import wingrad as wg
from kernels.convolutions import assert_accurate, passes
from kernels.harness import assert_close, exact, launch, normal

pytestmark = pytest.mark.usefixtures("each_build")


def thinned(shape, density, seed=0):
    return normal(shape, seed) * (np.random.default_rng(seed + 1).random(shape) < density)


def test_convolutions_of_any_density(threads):
    rng = np.random.default_rng(0)
    for density in (0, 0.02, 0.3, 0.5, 0.7, 0.9) * 4:
        threads(int(rng.integers(1, 4)))
        kernel, stride, groups, padding = (
            int(rng.choice(each)) for each in ([1, 1, 3], [1, 2], [1, 1, 1, 2], [0, 0, 1])
        )
        inputs = int(rng.integers(64, 200))
        outputs = int(rng.choice([64, 128, 576, rng.integers(64, 200)]))
        x = thinned((2, groups * inputs, *rng.integers(6, 13, 2)), density)
        weight = (groups * outputs, inputs, kernel, kernel)
        with wg.conv_algorithm("direct"):
            assert_accurate(x.shape, weight, x, stride=stride, padding=padding, groups=groups)


def test_a_weight_gradient_of_several_rounds():
    x = thinned((3, 70, 61, 59), 0.3)
    assert_accurate(x.shape, (128, 70, 1, 1), x)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("where", ["x", "weight", "grad"])
def test_zero_times_what_is_not_finite_is_nan(where, value):
    arrays = {
        "x": thinned((2, 150, 9, 11), 0.2),
        "weight": normal((192, 150, 1, 1), 2),
        "grad": thinned((2, 192, 9, 11), 0.2, 3),
    }
    arrays[where][0, 0, 0, 0] = arrays[where][-1, -1, -1, -1] = value
    for ours, expected in zip(passes(wg, **arrays), passes(torch, **arrays), strict=True):
        assert_close(ours, expected, 1e-5)


@pytest.mark.parametrize(
    ("rows", "columns"), [(1, 1), (7, 33), (256, 16), (3001, 130), (19, 16403)]
)
@pytest.mark.parametrize("density", [0, 0.4, 1])
def test_a_vector_times_a_matrix(rows, columns, density):
    x, matrix = thinned((rows,), density), normal((rows, columns), 2)
    y = np.full(columns, np.nan, np.float32)
    for is_not_finite in np.float32([[0], [1]]):
        launch(
            lambda launches, *views: launches.add("multiply_vector", views),
            matrix,
            is_not_finite,
            x,
            y,
        )
        assert_close(y, exact(x) @ exact(matrix))


@pytest.mark.parametrize("weight_value", [1, np.inf, np.nan])
@pytest.mark.parametrize("input_value", [1, np.inf])
def test_a_large_linear_layer_on_one_sample(weight_value, input_value):
    x, weight, bias = thinned((1, 2100), 0.4), normal((530, 2100), 2), normal((530,), 3)
    x[0, 5:7], weight[3, 5], added = (0, input_value), weight_value, normal((1, 530), 4)

    def layer(api, x, weight, bias, added):
        return (api.nn.functional.linear(x, weight, bias) + added).relu()

    constants = wg.tensor(weight), wg.tensor(bias)
    traced = wg.function(lambda x, added: layer(wg, x, *constants, added))
    expected = layer(torch, *map(exact, (x, weight, bias, added)))
    assert_close(traced(wg.tensor(x), wg.tensor(added)).numpy(), expected)
