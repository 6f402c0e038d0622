"""Result dtypes, against PyTorch's for every pair of operands."""

import operator
from itertools import product

import numpy as np
import pytest
import torch

import wingrad as wg

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
ARRAYS = [np.full(shape, 3).astype(dtype) for dtype in DTYPES for shape in ((), (2,))]
NUMBERS = [True, 2, 2.5]


@pytest.mark.parametrize("function", [operator.add, operator.mul, operator.truediv, operator.lt])
def test_every_pair_of_operands(function):
    for pair in [*product(ARRAYS, ARRAYS + NUMBERS), *product(NUMBERS, ARRAYS)]:
        ours, theirs = (
            function(*(m.tensor(x) if isinstance(x, np.ndarray) else x for x in pair)).numpy()
            for m in (wg, torch)
        )
        assert ours.dtype == theirs.dtype, pair
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, err_msg=str(pair))


def test_numpy_scalars_are_numbers_and_arrays_are_tensors():
    x = wg.ones(2, requires_grad=True)
    assert (np.float64(2) * x).dtype is (x * np.int64(2)).dtype is wg.float32
    assert (x * np.array(2.0)).dtype is wg.float32
    array = np.array([2.0, 3.0])
    y = array * x
    array[:] = 0
    y.sum().backward()
    assert (y.dtype, x.grad.dtype, x.grad.tolist()) == (wg.float64, wg.float32, [2, 3])


def test_comparisons_with_numbers_outside_the_dtype_are_true_to_mathematics():
    x = wg.tensor([0, 44, 255], dtype=wg.uint8)
    assert ((x < 300) & (x > -1) & (x != 300) & (x < 2**70)).all()


def test_a_float_too_large_for_the_dtype_is_infinite():
    assert (wg.ones(1) * 1e300).item() == np.inf


def test_equality_with_unrelated_objects():
    assert wg.ones(2) not in [None, "text"]


@pytest.mark.parametrize("layout", ["C", "F"])
def test_float32_sums_stay_accurate_along_any_axis(layout):
    array = np.random.default_rng(0).random((500_000, 2), np.float32).copy(order=layout)
    x, exact = wg.tensor(array), array.astype(np.float64)
    np.testing.assert_allclose(x.sum(0), exact.sum(0), 1e-7)
    np.testing.assert_allclose(x.mean(0), exact.mean(0), 2e-7)
    np.testing.assert_allclose(x.var(0), exact.var(0, ddof=1), 3e-7)
    np.testing.assert_allclose(x.cumsum(0)[-1], exact.sum(0), 1e-7)
