"""Winograd's inner product, switched on whatever the processor."""

import numpy as np
import pytest
import torch

import wingrad as wg
import wingrad.nn.functional as F
from kernels.harness import exact, norm, normal
from kernels.products import convolved, eager, packed
from wingrad.backends.cpu import _native, runtime

ROWS, DEPTH = 150, 330


@pytest.fixture(autouse=True)
def _paired(each_instruction_set, threads):
    threads(2)
    with runtime.use_inner_product(True):
        yield


each_product = pytest.mark.parametrize("product", [eager, packed, convolved])


def operands(seed=0, rows=ROWS, depth=DEPTH):
    return normal((rows, depth), seed), normal((33 * _native.panel() + 5, depth), seed + 1)


def plainly(product, x, weight):
    with runtime.use_inner_product(False):
        return product(x, weight)


def paired_share(product, x, weight):
    """Most sums round otherwise in pairs."""
    return np.mean(product(x, weight) != plainly(product, x, weight))


def assert_accurate(actual, x, weight):
    """Each row as a whole, and each result against the size of its own terms."""
    expected = (exact(x) @ exact(weight).T).numpy()
    error = np.abs(actual - expected)
    assert (np.square(error).sum(1) <= 2e-6**2 * np.square(expected).sum(1)).all()
    assert (error <= 1e-5 * (exact(x).abs() @ exact(weight).abs().T).numpy()).all()


@each_product
@pytest.mark.parametrize(("rows", "depth"), [(149, 64), (150, 95), (151, 257), (301, 530)])
def test_sizes_beside_the_edges_of_blocks(product, rows, depth):
    x, weight = operands(rows, rows, depth)
    assert paired_share(product, x, weight) > 0.5
    assert_accurate(product(x, weight), x, weight)


def _scaled(axis, of_x, of_weight, share=1.0):
    """Some rows, or some terms, times powers of ten."""

    def spoil(x, weight, rng):
        length = x.shape[axis] if of_x else weight.shape[axis]
        factors = 10 ** (rng.uniform(-1, 1, length) * (rng.random(length) < share))
        factors = factors[:, None] if axis == 0 else factors
        return (
            x * factors**of_x if of_x else x,
            weight * factors**of_weight if of_weight else weight,
        )

    return spoil


def _outliers_on_small_weights(x, weight, rng):
    x[:, [8, 200]] *= 60
    weight[:, [8, 200]] /= 60
    return x, weight


def _hidden_from_some_outputs(x, weight, rng):
    x[:, :20] = 1e9
    weight[::7, :20] *= 1e-12
    return x, weight


SPOILT = {
    "rows of any size": _scaled(0, 15, 0),
    "columns of any size": _scaled(0, 0, 3),
    "columns of unlike sizes": _scaled(0, 0, 0.45),
    "features in other units": _scaled(1, 3, -3),
    "features in slightly other units": _scaled(1, 0.7, -0.7),
    "a few features in other units": _scaled(1, 2, -2, share=0.05),
    "outliers on small weights": _outliers_on_small_weights,
    "hidden from some outputs": _hidden_from_some_outputs,
    "positive": lambda x, weight, rng: (np.abs(x) + 3, np.abs(weight)),
    "heavy tails": lambda x, w, rng: (rng.standard_t(2, x.shape), rng.standard_t(4, w.shape)),
    "nearly the identity": lambda x, w, rng: (x, np.eye(*w.shape) + w * 1e-5),
    "tiny weights": lambda x, weight, rng: (x * 1e20, weight * 1e-30),
    "huge weights": lambda x, weight, rng: (x * 1e-3, weight * 1e30),
}


@pytest.mark.parametrize("product", [eager, packed])
@pytest.mark.parametrize("kind", SPOILT)
def test_uneven_operands_are_as_accurate(product, kind):
    x, weight = map(np.float32, SPOILT[kind](*operands(), np.random.default_rng(0)))
    assert_accurate(product(x, weight), x, weight)


@pytest.mark.parametrize("factor", [1e-5, 1e-3, 3e-3, 1e-2, 1e-1])
@pytest.mark.parametrize("terms", [12, 20, 60])
def test_an_input_that_meets_only_small_weights_keeps_the_local_bound(factor, terms):
    x, weight = operands()
    x[:, :terms], x[:, terms:] = np.sign(x[:, :terms]), 0
    weight[::9, :terms] = factor * np.sign(weight[::9, :terms])
    error = np.abs(packed(x, weight) - (exact(x) @ exact(weight).T).numpy())
    assert (error <= 1e-4 * (exact(x).abs() @ exact(weight).abs().T).numpy()).all()


@each_product
def test_odd_rows_get_the_plain_sum_and_change_no_other(product):
    x, weight = operands()
    before = product(x, weight)
    x[[1, 2, 3]] = 0
    x[2, 5], x[6, 0], x[9, 300], x[40, 1], x[149] = 1, np.nan, np.inf, -np.inf, 1e35
    odd = np.isin(np.arange(ROWS), [1, 2, 3, 6, 9, 40, 149])
    after = product(x, weight)
    assert np.array_equal(after[~odd], before[~odd])
    assert np.array_equal(after[odd], plainly(product, x, weight)[odd], equal_nan=True)
    assert not after[1].any()
    assert np.array_equal(after[2], weight[:, 5])


@each_product
def test_weights_that_are_zero_or_not_finite_act_as_in_the_plain_sum(product):
    x, weight = operands()
    step = 3 * _native.panel()
    weight[step], weight[2 * step, 4], weight[3 * step, 1] = 0, np.inf, np.nan
    weight[4 * step, :3] = 0
    actual, expected = product(x, weight), plainly(product, x, weight)
    for column in (step, 2 * step, 3 * step):
        assert np.array_equal(actual[:, column], expected[:, column], equal_nan=True)
    assert np.array_equal(np.isfinite(actual), np.isfinite(expected))
    x[:, :3] *= -2
    assert np.array_equal(product(x, weight)[:, 4 * step], actual[:, 4 * step])


@each_product
def test_a_run_of_tiny_weights_may_meet_all_of_a_row(product):
    """As where one tap of a filter has died, and the window's other pixels are zero."""
    x, weight = operands()
    weight[5, :16] = 1e-6
    x[::8, :16], x[::8, 16:] = 1 + np.abs(x[::8, :16]), 0
    assert_accurate(product(x, weight), x, weight)


@each_product
def test_small_integers_stay_exact(product):
    rng = np.random.default_rng(0)
    x, weight = (np.float32(rng.integers(1, 30, each.shape)) for each in operands())
    assert np.array_equal(product(x, weight), exact(x) @ exact(weight).T)


@each_product
def test_direct_means_the_plain_sum(product):
    x, weight = operands()
    with wg.conv_algorithm("direct"):
        assert paired_share(product, x, weight) == 0


def test_gradients_follow_the_block_in_which_the_product_was_taken():
    def gradients(algorithm):
        x, weight = (wg.tensor(each, requires_grad=True) for each in operands(depth=1100))
        with wg.conv_algorithm(algorithm):
            y = F.linear(x, weight)
        y.backward(wg.tensor(normal(tuple(y.shape), 3)))
        return x.grad.numpy(), weight.grad.numpy()

    with runtime.use_inner_product(False):
        expected = gradients("auto")
    for plain, direct, paired in zip(expected, gradients("direct"), gradients("auto"), strict=True):
        assert np.array_equal(direct, plain)
        assert 0 < norm(paired - plain) < 1e-6 * norm(plain)


def test_the_weight_gradient_of_a_wide_pointwise_layer():
    x, grad = np.maximum(normal((3, 261, 9, 11), 0), -1), normal((3, 1050, 9, 11), 1)

    def gradient():
        weight = wg.zeros(1050, 261, 1, 1, requires_grad=True)
        F.conv2d(wg.tensor(x), weight).backward(wg.tensor(grad))
        return weight.grad.numpy()[..., 0, 0]

    expected = torch.einsum("nohw,nihw->oi", exact(grad), exact(x)).numpy()
    assert norm(gradient() - expected) < 1e-6 * norm(expected)
    with runtime.use_inner_product(False):
        plain = gradient()
    assert not np.array_equal(gradient(), plain)


@pytest.mark.parametrize(("channels", "groups", "stride"), [(19, 1, 3), (280, 1, 3), (48, 2, 3)])
def test_convolutions_with_epilogues_and_gradients(channels, groups, stride):
    outputs = 16 * _native.panel() * groups
    arrays = (
        normal((2, channels, 26, 23), 0),
        normal((outputs, channels // groups, 3, 2), 1) / 30,
        normal((outputs,), 2),
        normal((2, outputs, 9, 8), 3),
    )

    def passes(api, x, weight, bias, residual):
        y = api.nn.functional.conv2d(x, weight, bias, stride, 1, groups=groups) + residual
        y = y.clamp(-50, 50)
        return y, *api.autograd.grad(y.square().sum(), (x, weight))

    expected = passes(torch, *(exact(each).requires_grad_() for each in arrays))
    traced = wg.function(lambda *tensors: passes(wg, *tensors))
    actual = traced(*(wg.tensor(each, requires_grad=True) for each in arrays))
    for own, theirs in zip(actual, expected, strict=True):
        theirs = theirs.detach().numpy()
        assert norm(own.detach().numpy() - theirs) < 2e-6 * norm(theirs)
