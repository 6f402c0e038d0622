"""Imported activations and normalisations."""

import numpy as np
import pytest
from exchange.one_node import agree, check_gradients, normal, run

FIRST_OPSETS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Elu", "Selu"], 7),
    "Softplus": 7,
    "Softsign": 7,
    "Shrink": 9,
    "ThresholdedRelu": 10,
    "Celu": 12,
    "HardSwish": 14,
    "Mish": 18,
    "Gelu": 20,
    "Dropout": 7,
}


@pytest.mark.parametrize(("operator", "first"), FIRST_OPSETS.items())
def test_activations_from_their_first_opset(operator, first):
    x = np.float32([-200, -20, *np.linspace(-4, 4, 17), 20, 200])
    for opset in (first, 21):
        agree(operator, opset, x)
    check_gradients(operator, first, x.astype(np.float64) * 5 + 0.01)


def test_softmax_before_opset_11_may_flatten_no_axis():
    assert run("Softmax", 10, np.float32([3, 4]))[0].tolist() == [1, 1]
    assert run("LogSoftmax", 10, np.float32([[3, 4]]), axis=2)[0].tolist() == [[0, 0]]


def test_softmax_flattens_before_opset_13():
    x = np.zeros((1, 2, 3), np.float32)
    np.testing.assert_allclose(run("Softmax", 11, x, axis=1)[0], 1 / 6)
    np.testing.assert_allclose(run("Softmax", 13, x, axis=1)[0], 1 / 2)


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [None, 0, -2, 2])
def test_softmax_family(operator, opset, axis):
    agree(operator, opset, normal(np.random.default_rng(0), 2, 3, 4), axis=axis)


def test_log_softmax_keeps_digits_near_zero():
    (y,) = run("LogSoftmax", 13, np.float64([0, -40]))
    np.testing.assert_allclose(y, [-np.exp(-40), -40], 1e-12)


def test_slopes_broadcast_from_the_last_axis():
    rng = np.random.default_rng(0)
    for shape in [(1,), (3,), (3, 1, 1)]:
        agree("PRelu", 9, normal(rng, 2, 3, 3, 3), normal(rng, *shape))


def test_dropout_in_training():
    y, mask = run("Dropout", 13, np.ones(4000, np.float32), np.float32(0.75), np.True_, outputs=2)
    np.testing.assert_array_equal(y, 4 * mask)
    assert 0.22 < mask.mean() < 0.28


def test_batch_normalization():
    rng = np.random.default_rng(0)
    x, statistics = normal(rng, 4, 3, 5), np.abs(normal(rng, 4, 3))
    for opset in (7, 9, 15):
        agree("BatchNormalization", opset, x, *statistics, epsilon=0.1)
    agree("BatchNormalization", 7, x, *np.abs(normal(rng, 4, 3, 5)), spatial=0)
    agree("BatchNormalization", 15, x, *statistics, training_mode=1, momentum=0.7, outputs=3)


def test_group_and_rms_normalization():
    rng = np.random.default_rng(0)
    x = normal(rng, 2, 6, 5)
    agree("GroupNormalization", 21, x, *normal(rng, 2, 6), num_groups=3, epsilon=0.1)
    agree("RMSNormalization", 23, x, normal(rng, 6, 5), axis=1, epsilon=0.1)
    agree("RMSNormalization", 23, x, normal(rng, 5), axis=1)
    weight, bias = normal(rng, 2, 3)
    by_group = run("GroupNormalization", 18, x, weight, bias, num_groups=3)
    by_channel = run("GroupNormalization", 21, x, weight.repeat(2), bias.repeat(2), num_groups=3)
    np.testing.assert_array_equal(by_group, by_channel)


def test_other_normalizations():
    rng = np.random.default_rng(0)
    x = normal(rng, 2, 6, 4, 5)
    agree("InstanceNormalization", 7, x, normal(rng, 6), normal(rng, 6))
    agree("LayerNormalization", 17, x, normal(rng, 4, 5), axis=2, outputs=3)
    agree("LayerNormalization", 17, x, normal(rng, 5), normal(rng, 5), axis=-2)
    agree("LRN", 7, x, size=3, alpha=0.5, beta=0.6, bias=2.0)
    agree("LpNormalization", 7, x * (x > 0.5), axis=1, p=1)
    agree("LpNormalization", 7, x * (x > 0.5))
    check_gradients("LRN", 13, x.astype(np.float64), size=4, alpha=0.5)
