from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from wingrad.winograd.cook_toom import cook_toom, default_points


def points(text):
    return tuple(map(Fraction, text.split()))


def assert_correlates(filtering):
    """A proof: both sides are bilinear, so they are equal if they are on every pair of bases."""
    m, r, n = filtering.outputs, filtering.taps, filtering.points
    a, g, b = filtering.output_transform, filtering.weight_transform, filtering.input_transform
    assert [np.shape(matrix) for matrix in (a, g, b)] == [(m, n), (n, r), (n, n)]
    assert all(type(entry) is Fraction for row in (*a, *g, *b) for entry in row)
    for output, tap, position in product(range(m), range(r), range(n)):
        value = sum(a[output][j] * g[j][tap] * b[j][position] for j in range(n))
        assert value == (position == output + tap)


@pytest.mark.parametrize(("outputs", "taps"), list(product(range(1, 9), range(1, 8))))
def test_default_points_give_a_correlation(outputs, taps):
    assert_correlates(cook_toom(outputs, taps))


@pytest.mark.parametrize("text", ["5", "0 1 -1 2 -2", "1 2 3 4", "-7/3 1/9 1000 0 1/1000 -1"])
def test_any_distinct_points_give_a_correlation(text):
    size = len(points(text)) + 1
    for outputs in range(1, size + 1):
        assert_correlates(cook_toom(outputs, size + 1 - outputs, points(text)))


def test_there_are_default_points_for_any_size():
    assert [len(set(default_points(count))) for count in range(40)] == list(range(40))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 3), "at least one"),
        ((2, 0), "at least one"),
        ((2, 3, points("0 1")), "3 different points"),
        ((2, 3, points("0 1 1")), "3 different points"),
    ],
)
def test_impossible_requests_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        cook_toom(*arguments)


def simulated_growth(filtering):
    """The error from rounding each product to float32, over that of direct convolution."""
    rng, taps = np.random.default_rng(0), filtering.taps
    data, weights = (rng.standard_normal((size, 20000)) for size in (filtering.points, taps))

    def times(matrix, vectors):
        return np.einsum("ij,jk", np.array(matrix, float), vectors)

    def rounding(products):
        return products.astype(np.float32) - products

    products = times(filtering.weight_transform, weights) * times(filtering.input_transform, data)
    winograd = times(filtering.output_transform, rounding(products))
    direct = rounding(weights * data[:taps]).sum(0)
    return np.sqrt(np.mean(winograd**2) / np.mean(direct**2))


@pytest.mark.parametrize(
    "arguments", [(1, 1), (2, 3), (4, 3), (6, 3), (2, 5), (4, 3, points("0 1 -1 2 -2"))], ids=str
)
def test_error_growth_predicts_float32_rounding(arguments):
    filtering = cook_toom(*arguments)
    assert simulated_growth(filtering) == pytest.approx(filtering.error_growth, rel=0.05)


def test_the_default_points_halve_the_customary_error_in_two_dimensions():
    customary = cook_toom(4, 3, points("0 1 -1 2 -2"))
    assert cook_toom(4, 3).error_growth ** 2 < customary.error_growth**2 / 2
