import numpy as np
import pytest
import torch

import wingrad as wg
from kernels.harness import assert_passes_match, in_layouts, native, normal
from kernels.recorded import assert_serves_all_sizes, launched, scattered
from wingrad.ops.taking import PUT, TAKE, Lookup

pytestmark = pytest.mark.usefixtures("each_build")

ROWS = {"lookup": Lookup((0,), 0, from_end=True), "reduce": "sum"}


@pytest.mark.parametrize("row", [(), (1,), (37,), (5, 16)])
def test_rows_are_added_in_order_on_any_number_of_threads(row, threads):
    index = np.random.default_rng(0).integers(-100, 100, (20, 35)).astype(np.int8)
    table, values = normal((200, *row), 0), normal((*index.shape, *row), 1)
    expected = table.copy()
    np.add.at(expected, index, values)
    for count in (1, 3):
        threads(count)
        for arrays in in_layouts(table, values):
            np.testing.assert_array_equal(native(PUT, *arrays, index, **ROWS), expected)


def test_one_row_of_values_serves_every_index():
    result = native(PUT, np.zeros((3, 2), "f"), np.array([1, 2], "f"), np.array([2, 0, 2]), **ROWS)
    assert result.tolist() == [[1, 2], [0, 0], [2, 4]]


def test_the_gradient_of_an_embedding():
    tokens = np.random.default_rng(0).integers(300, size=(9, 50))

    def embed(api, weight):
        return api.nn.functional.embedding(api.tensor(tokens), weight, padding_idx=3)

    assert_passes_match(embed, normal((300, 45), 0))


@pytest.mark.parametrize("row", [-1, 3])
def test_a_row_outside_the_table_is_refused(row):
    with pytest.raises(wg.IndexingError, match=str(row)):
        wg.zeros(3, 2).index_add(0, wg.tensor([row]), wg.ones(1, 2))


def any_index(rng, shape, size):
    """Stretched along some axes. Some count evenly along one, which the kernels make a stride."""
    own = [length if rng.random() < 0.6 else 1 for length in shape]
    index = rng.integers(-size, size, own)
    if shape and shape[axis := rng.integers(len(shape))] <= size and rng.random() < 0.5:
        steps = np.arange(shape[axis])[:: rng.choice([1, -1])] * rng.choice([0, 1, 1])
        index = steps.reshape(-1, *[1] * (len(shape) - 1 - axis))
    return scattered(index.astype(rng.choice(["i8", "i8", "i4", "i1"])), rng)


def any_lookup(rng):
    dtype = rng.choice(["f4", "f4", "f8", "i8", "i4", "i2", "u1"])
    x = rng.integers(100, size=rng.choice([1, 2, 5, 9, 33], rng.integers(1, 5))).astype(dtype)
    axes = np.sort(rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)]).tolist()
    shape = rng.choice([0, 1, 2, 2, 3, 3, 5, 5, 8], rng.integers(4)).tolist()
    lookup = Lookup(tuple(axes), int(rng.integers(x.ndim - len(axes) + 1)), from_end=True)
    return scattered(x, rng), [any_index(rng, shape, x.shape[axis]) for axis in axes], lookup


def test_any_lookup_agrees_with_numpy():
    rng = np.random.default_rng(0)
    for _ in range(120):
        x, indices, lookup = any_lookup(rng)
        part = launched(TAKE, x, *indices, lookup=lookup)
        np.testing.assert_array_equal(part, TAKE.reference(x, *indices, lookup=lookup), strict=True)
        values = scattered(rng.integers(100, size=part.shape).astype(x.dtype), rng)
        for reduce in (None, "sum"):
            arrays, attrs = (x, values, *indices), {"lookup": lookup, "reduce": reduce}
            expected = PUT.reference(*arrays, **attrs)
            np.testing.assert_array_equal(launched(PUT, *arrays, **attrs), expected, strict=True)


@pytest.mark.parametrize("width", [1, 70])
def test_the_last_write_in_row_major_order_stays(width):
    rows = np.random.default_rng(0).integers(30, size=(20, 25))
    values, expected = normal((20, 25, width), 0), np.zeros((30, width), np.float32)
    for position in np.ndindex(rows.shape):
        expected[rows[position]] = values[position]
    for (laid_out,) in in_layouts(values):
        arrays = np.zeros_like(expected), laid_out, rows.copy(order="F")
        result = launched(PUT, *arrays, lookup=Lookup((0,), 0), reduce=None)
        np.testing.assert_array_equal(result, expected)


def test_one_graph_gathers_and_scatters_at_all_sizes():
    def function(x, index):
        return x.scatter_add(1, index, x.gather(1, index)) + x[index[:, 0]].sum()

    rng = np.random.default_rng(0)
    inputs = [(normal((n, n + 3), n), rng.integers(n, size=(n, n - 1))) for n in (5, 9, 4, 30, 7)]
    assert_serves_all_sizes(function, lambda *each: function(*map(torch.tensor, each)), inputs)


@pytest.mark.parametrize("rows", [[4], [0, 2, 4], [1, 0, 2, -5], [[0, 1], [2**40, 1]]], ids=str)
def test_a_graph_names_an_index_that_is_out_of_range(rows):
    with pytest.raises(wg.IndexingError, match=r"index \S+ .* size 4"):
        wg.function(lambda x, rows: x[rows] + 1)(wg.zeros(4, 3), wg.tensor(rows))
