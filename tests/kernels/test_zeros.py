"""The products that skip zeros give what those that do not would give."""

import numpy as np
import pytest
import torch

import wingrad as wg
from kernels.convolutions import assert_accurate, passes
from kernels.harness import assert_close, exact, launch, native, normal
from wingrad.backends.cpu import runtime
from wingrad.ops.elementwise import MUL
from wingrad.ops.fused import FUSED_MATMUL, Formula
from wingrad.ops.linalg import MATMUL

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


def blanks(count, share):
    """Runs of them, as in a padded batch, and single ones."""
    return (np.arange(count) % 50 >= 50 * (1 - share)) | (np.arange(count) % 37 == 5)


@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize(("rows", "share"), [(150, 0.3), (601, 0.3), (601, 0.98), (150, 1)])
def test_blank_rows_get_the_epilogue_and_change_no_bit_of_the_others(rows, share, pairs):
    x, weight, bias = normal((rows, 270), 0), normal((270, 139), 1), normal((139,), 2)
    factor, added = normal((2, rows, 139), 3)
    is_blank, scaled = blanks(rows, share), Formula.of(MUL, 2)

    def layer(x):
        operands = x, weight, bias, factor, added
        return native(FUSED_MATMUL, *operands, activation=scaled, packs_once=False)

    with runtime.use_inner_product(pairs):
        whole, thin = layer(x), layer(x * ~is_blank[:, None])
    assert_close(
        whole, (exact(x) @ exact(weight) + exact(bias) + exact(added)) * exact(factor), 1e-5
    )
    np.testing.assert_array_equal(thin[~is_blank], whole[~is_blank])
    np.testing.assert_array_equal(thin[is_blank], ((bias + added) * factor)[is_blank])


@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize(("columns", "share"), [(139, 0.3), (601, 0.3), (139, 0.98), (139, 1)])
def test_a_weights_gradient_over_blank_samples(columns, share, pairs):
    grad, x = normal((430, columns), 0), normal((430, 101), 1)
    grad[blanks(430, share)] = 0
    with runtime.use_inner_product(pairs):
        for a, b in [(grad, x), (x, grad)]:
            assert_close(native(MATMUL, a.T, b), exact(a).T @ exact(b), 3e-6)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_blank_row_times_what_is_not_finite_is_nan(value):
    grad, x, weight = normal((300, 139), 0), normal((300, 131), 1), normal((139, 131), 2)
    grad[blanks(300, 0.5)] = 0
    x[49, 130] = weight[138, 130] = value
    for a, b in [(grad, weight), (grad, weight.copy("F")), (grad.T, x), (x.T, grad)]:
        assert_close(native(MATMUL, a, b), exact(a) @ exact(b), 3e-6)
