import numpy as np
import pytest

import wingrad as wg
from kernels.harness import assert_passes_match, in_layouts, native, normal
from wingrad.ops.taking import PUT, Lookup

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
