"""The ops that work along one axis: sorting, argmax and running sums. Also nonzero."""

import numpy as np
import pytest
import torch

import wingrad as wg
from kernels.harness import normal
from kernels.recorded import assert_serves_all_sizes, launched, scattered
from wingrad.ops.pooling import ADAPTIVE_MAX_INDICES
from wingrad.ops.reductions import ARGMAX, ARGMIN, PROD
from wingrad.ops.scans import CUMPROD, CUMSUM
from wingrad.ops.sorting import ARGSORT
from wingrad.ops.taking import NONZERO

pytestmark = pytest.mark.usefixtures("each_build")

SHAPES = [(1,), (7,), (3000,), (70, 300), (3, 37, 21), (2, 1, 5, 40)]


def cases(*dtypes):
    """Arrays with many ties, each with an axis."""
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        for dtype in ("f4", "f4", *dtypes):
            x = (
                (rng.integers(-40, 40, shape) * rng.choice([1, -1.0], shape))
                .astype(int)
                .astype(dtype)
            )
            if x.dtype.kind == "f":
                odd = rng.random(shape) < rng.choice([0.002, 0.1])
                x[odd] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0], odd.sum())
            for axis in range(x.ndim):
                yield x if rng.random() < 0.5 else scattered(x, rng), axis


def test_sorting_is_stable_and_top_k_is_its_start():
    for number, (x, axis) in enumerate(cases("f8", "i8", "i4", "u1", "?")):
        descending, size = number % 2 == 0, x.shape[axis]
        expected = torch.tensor(x.copy()).argsort(dim=axis, descending=descending, stable=True)
        for count in {size, size // 9}:
            actual = launched(ARGSORT, x, axis=axis, descending=descending, count=count)
            np.testing.assert_array_equal(actual, expected.narrow(axis, 0, count))


@pytest.mark.parametrize(("op", "oracle"), [(ARGMAX, np.argmax), (ARGMIN, np.argmin)])
def test_the_first_extreme_is_found(op, oracle):
    for number, (x, axis) in enumerate(cases("f8", "i8", "u1")):
        attrs = {"axis": axis, "keepdims": number % 2 == 0}
        np.testing.assert_array_equal(launched(op, x, **attrs), oracle(x, **attrs), strict=True)


@pytest.mark.parametrize("op", [CUMSUM, CUMPROD])
def test_running_totals_are_those_of_double_precision(op):
    for x, axis in cases("f8", "i8", "i4"):
        x = x / 16 if x.dtype.kind == "f" else x
        expected = op.reference(x, axis=axis)
        np.testing.assert_array_equal(launched(op, x, axis=axis), expected, strict=True)


@pytest.mark.parametrize("axes", [(0,), (2,), (0, 2), (0, 1, 2)], ids=str)
def test_a_product_of_integers(axes):
    x = np.arange(1, 25).reshape(2, 3, 4)
    np.testing.assert_array_equal(launched(PROD, x, axes=axes, keepdims=False), x.prod(axes))


@pytest.mark.parametrize("size", [(4,), (50,), (3, 5), (11, 2)], ids=str)
def test_adaptive_maxima(size):
    rng = np.random.default_rng(0)
    x = rng.integers(20, size=(2, 7, *(9, 37)[-len(size) :])).astype(np.float32)
    x[0, 0], x[1, 1].flat[5] = -np.inf, np.nan
    pool = getattr(torch.nn.functional, f"adaptive_max_pool{len(size)}d")
    _, expected = pool(torch.tensor(x), size, return_indices=True)
    actual = launched(ADAPTIVE_MAX_INDICES, scattered(x, rng), size=size)
    np.testing.assert_array_equal(actual, expected)


def test_nonzero():
    for x, _ in cases("i8", "?"):
        rows = launched(NONZERO, x, count=int(np.count_nonzero(x)))
        np.testing.assert_array_equal(rows, np.argwhere(x), strict=True)


def test_one_graph_ranks_all_sizes():
    def function(x):
        return x.topk(3).values.cumsum(0) + x.argmax(1, True) + x.argsort(0)[:, :3]

    inputs = [(normal((n, 3 * n + 1), n),) for n in (5, 9, 4, 30, 7)]
    assert_serves_all_sizes(function, lambda x: function(torch.tensor(x)), inputs)


def test_a_new_size_below_k_is_refused():
    traced = wg.function(lambda x: x.topk(4).values)
    for length in (9, 7, 4):
        traced(wg.ones(length))
    with pytest.raises(wg.ArgumentError, match="k must be from 0 to 3"):
        traced(wg.ones(3))
