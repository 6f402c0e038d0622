import numpy as np
import pytest

from kernels.harness import LAYOUTS, assert_close, exact, native, normal
from wingrad.backends.cpu import runtime
from wingrad.ops.linalg import MATMUL

pytestmark = pytest.mark.usefixtures("each_build")


def assert_product(a, b):
    context = [(x.shape, x.strides) for x in (a, b)]
    assert_close(native(MATMUL, a, b), exact(a) @ exact(b), 3e-6, context)


def transposed(x):
    return x.swapaxes(-1, -2).copy().swapaxes(-1, -2)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (1, 301, 67),
        (67, 301, 1),
        (131, 1, 133),
        (7, 513, 65),
        (385, 17, 5),
        (769, 257, 19),
        (5, 3, 2003),
    ],
)
def test_sizes_beside_the_edges_of_blocks(rows, depth, columns, threads):
    a, b = normal((rows, depth), 0), normal((depth, columns), 1)
    for count in (1, 5):
        threads(count)
        for left in (a, transposed(a)):
            for right in (b, transposed(b)):
                assert_product(left, right)


def test_every_remainder_of_the_register_block():
    for columns in range(1, 66):
        assert_product(normal((60 + columns % 7, 275), columns), normal((275, columns), 0))


def test_every_pair_of_layouts():
    a, b = normal((2, 13, 37), 0), normal((2, 37, 21), 1)
    for left in (*LAYOUTS, transposed):
        for right in (*LAYOUTS, transposed):
            assert_product(left(a), right(b))


@pytest.mark.parametrize(
    ("left", "right"),
    [((5,), ()), ((), (5,)), ((3, 1), (1, 4)), ((2, 1, 3), (4, 1)), ((1, 1), (1,))],
    ids=str,
)
def test_batches_broadcast(left, right):
    assert_product(normal((*left, 23, 41), 0), transposed(normal((*right, 41, 19), 1)))


@pytest.mark.parametrize("stored", [(1, 29), (29, 1), (1, 1)], ids=str)
def test_an_operand_that_repeats_a_row_or_a_column(stored):
    repeating, whole = np.broadcast_to(normal(stored, 0), (29, 29)), normal((29, 29), 1)
    assert_product(repeating, whole)
    assert_product(whole, repeating)


def test_a_long_sum_stays_accurate():
    assert_product(np.abs(normal((3, 100_003), 0)), np.abs(normal((100_003, 5), 1)))


def test_a_non_finite_value_stays_in_its_row_or_column():
    a, b = normal((19, 300), 0), normal((300, 21), 1)
    a[18, 299], b[0, 20] = np.nan, np.inf
    assert_product(a, b)


@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize(("depth", "columns"), [(17, 3), (275, 203)])
def test_many_rows_share_one_packing(depth, columns, pairs):
    a, b = normal((2, 301, depth), 0), normal((depth, columns), 1)
    rows = a.reshape(-1, depth)
    with runtime.use_inner_product(pairs):
        for left, right in [(a, b), (rows, transposed(b)), (transposed(rows), b)]:
            assert_product(left, right)
