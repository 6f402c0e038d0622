import re
from itertools import product

import numpy as np
import pytest

from wingrad.winograd import codegen
from wingrad.winograd.cook_toom import cook_toom, transposed
from wingrad.winograd.tiles import COMPILED_TILES


def matrix_of(statements, rows, columns):
    """Run the C++ as Python, on all basis vectors at once."""
    scope = {"x": np.eye(columns), "y": np.full((rows, columns), np.nan)}
    for statement in statements:
        exec(re.sub(r"(?<=\d)f\b", "", statement.removeprefix("const T ")).replace(",", ";"), scope)
    return scope["y"]


@pytest.mark.parametrize(("outputs", "taps"), list(product(range(1, 9), range(1, 6))))
def test_statements_compute_their_matrix(outputs, taps):
    filtering = cook_toom(outputs, taps)
    forward = filtering.input_transform, filtering.weight_transform, filtering.output_transform
    for matrix in (*forward, *map(transposed, forward)):
        expected = np.array(matrix, float)
        computed = matrix_of(codegen.statements(matrix), *expected.shape)
        np.testing.assert_allclose(computed, expected, rtol=1e-14)


def test_paired_points_save_arithmetic():
    matrix = cook_toom(4, 3).output_transform
    additions = len(re.findall(" [-+] ", "".join(codegen.statements(matrix))))
    assert additions == 10 < np.count_nonzero(matrix) - len(matrix)


def test_the_header_defines_each_tile_under_its_index():
    header = codegen.header()
    for index, tile in enumerate(COMPILED_TILES):
        height, width = (f"F{m}_{r}" for m, r in zip(tile.outputs, tile.taps, strict=True))
        assert f"X({index}, {height}, {width})" in header
        assert header.count(f"struct {height} ") == header.count(f"struct {width} ") == 1
