"""Imported quantised operators."""

import numpy as np
import pytest
from exchange.one_node import agree, normal, run

import wingrad as wg


def levels(rng, dtype, *shape):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(rng, *shape):
    return rng.uniform(0.01, 0.02, shape).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((), {}), ((5,), {}), ((3,), {"axis": -1}), ((2, 3, 3), {"block_size": 2})],
)
def test_there_and_back(dtype, shape, attributes):
    rng = np.random.default_rng(0)
    settings = scales(rng, *shape), levels(rng, dtype, *shape)
    agree("QuantizeLinear", 21, normal(rng, 2, 5, 3), *settings, **attributes)
    agree("DequantizeLinear", 21, levels(rng, dtype, 2, 5, 3), *settings, **attributes)


def test_halves_round_to_even_before_the_zero_point_is_added():
    x = np.float32([0.5, 1.5, 2.5, -9, np.inf])
    assert run("QuantizeLinear", 10, x, np.float32(1), np.uint8(1))[0].tolist() == [1, 3, 3, 0, 255]


def test_long_sums_are_exact():
    a, b = np.full((1, 3001), 255, np.uint8), np.full((3001, 1), 251, np.uint8)
    assert run("MatMulInteger", 10, a, b)[0].item() == 255 * 251 * 3001


def test_matrix_products():
    rng = np.random.default_rng(0)
    a, b = levels(rng, np.uint8, 2, 3, 9), levels(rng, np.uint8, 9, 4)
    a_zero, b_zero = np.uint8(120), levels(rng, np.uint8, 4)
    agree("MatMulInteger", 10, a, b, a_zero, b_zero)
    operands = a, scales(rng), a_zero, b, scales(rng, 4), b_zero
    agree("QLinearMatMul", 10, *operands, np.float32(0.1), np.uint8(100))


def test_convolutions_pad_with_the_zero_point():
    rng = np.random.default_rng(0)
    x, weight = levels(rng, np.uint8, 2, 4, 6, 5), levels(rng, np.uint8, 6, 2, 3, 3)
    zero, attributes = np.uint8(120), {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1]}
    agree("ConvInteger", 10, x, weight, zero, zero, **attributes)
    operands = x, scales(rng), zero, weight, scales(rng, 6), zero, np.float32(0.1), zero
    agree("QLinearConv", 10, *operands, levels(rng, np.int16, 6).astype(np.int32), **attributes)


def test_scales_must_fit_the_axis():
    with pytest.raises(wg.ShapeError, match=r"needs scales and zero points \(3,\)"):
        run("DequantizeLinear", 13, np.zeros((2, 3), np.int8), np.ones(2, np.float32))
