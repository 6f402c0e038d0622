"""Group norm, and the gradients of the norms and of softmax."""

import numpy as np
import pytest
import torch

import wingrad as wg
from kernels.harness import assert_close, assert_passes_match, exact, in_layouts, native, normal
from kernels.recorded import assert_serves_all_sizes
from wingrad.ops.normalization import GROUP_NORM

pytestmark = pytest.mark.usefixtures("each_build")


@pytest.mark.parametrize(
    ("shape", "groups"),
    [((4, 12), 2), ((2, 1, 9), 1), ((3, 38, 5, 7), 2), ((1, 21, 45, 41), 21), ((1, 2, 33001), 1)],
    ids=str,
)
def test_group_norm(shape, groups):
    def norm(api, x, weight, bias):
        return api.nn.functional.group_norm(x, groups, weight, bias)

    assert_passes_match(norm, normal(shape, 0) + 2, normal(shape[1], 1), normal(shape[1], 2))


def test_group_norm_keeps_its_digits_far_from_zero_and_after_an_outlier():
    x, weight = normal((2, 6, 50, 50), 0) + 10_000, normal(6, 1)
    x[1, 0, 0, 0] = 0
    expected = torch.nn.functional.group_norm(exact(x), 3, exact(weight), exact(weight))
    for (laid_out,) in in_layouts(x):
        assert_close(native(GROUP_NORM, laid_out, weight, weight, groups=3, eps=1e-5), expected)


def test_a_group_that_is_not_finite_spoils_no_other():
    x, ones = normal((2, 4, 21), 0), np.ones(4, np.float32)
    x[0, 1, 20], x[1, 2, 0] = np.nan, np.inf
    for (laid_out,) in in_layouts(x):
        y = native(GROUP_NORM, laid_out, ones, ones, groups=2, eps=1e-5)
        np.testing.assert_array_equal(np.isnan(y).mean(2), [[1, 1, 0, 0], [0, 0, 1, 1]])


@pytest.mark.parametrize(
    ("shape", "rank"), [((3, 5, 67), 1), ((3, 5, 7), 2), ((70, 600), 1)], ids=str
)
def test_the_gradients_of_layer_norm(shape, rank):
    def norm(api, x, weight, bias):
        return api.nn.functional.layer_norm(x, weight.shape, weight, bias)

    own = shape[-rank:]
    assert_passes_match(norm, normal(shape, 0) + 100, normal(own, 1), normal(own, 2))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3, 5, 67), 1), ((3, 5, 67), 2), ((20, 900), 1), ((37, 2), 1), ((5, 3, 7), 2)],
    ids=str,
)
def test_the_gradient_of_softmax(name, shape, axis):
    assert_passes_match(lambda api, x: getattr(x, name)(axis), normal(shape, 0))


def test_one_graph_takes_the_gradients_at_all_sizes():
    def gradient(api, x, weight):
        x, functional = x.detach().requires_grad_(), api.nn.functional
        y = functional.group_norm(x * 2, 3, weight, weight).permute(0, 2, 1)
        y = functional.layer_norm(y, (6,), weight, weight).softmax(1) * 9
        return api.autograd.grad((y.log_softmax(2) * weight).sum(), x)[0]

    inputs = [(normal((2, 6, n), n), normal(6, 0)) for n in (5, 9, 4, 30, 7)]
    assert_serves_all_sizes(
        lambda *each: gradient(wg, *each), lambda *each: gradient(torch, *map(exact, each)), inputs
    )
