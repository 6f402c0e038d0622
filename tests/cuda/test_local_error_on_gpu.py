"""On a GPU too, an output's error comes from its own window."""

import numpy as np
import pytest
from kernels import local_error
from kernels.harness import normal
from kernels.local_error import TOLERANCE, WAYS, Case

import wingrad as wg
from wingrad.backends.cuda.ops.convolution.winograd import Winograd
from wingrad.core.tensor import from_array

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("on_gpu", "tiles")]


@pytest.fixture
def tiles():
    """The cost model would not choose them for layers this small."""
    with wg.conv_algorithm("winograd"):
        yield


@pytest.mark.parametrize("run", WAYS)
def test_a_blank_window_gives_exactly_zero(run):
    local_error.assert_blank_windows_are_zero(run)


@pytest.mark.parametrize("run", WAYS)
def test_a_sentinel_spares_its_neighbours(run):
    local_error.assert_a_sentinel_spares_its_neighbours(run)


def test_a_masked_input_changes_no_bit():
    for seed in range(12):
        local_error.assert_masked_inputs_change_nothing(seed)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(("where", "factor"), local_error.TINY_WEIGHTS)
def test_tiny_weights_get_no_error_from_the_others(where, factor, is_transposed):
    local_error.assert_tiny_weights_are_accurate(where, factor, is_transposed)


@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 500), marks=pytest.mark.slow)], ids=str
)
def test_any_output_is_accurate_within_its_window(seeds):
    for seed in seeds:
        assert local_error.worst_error_of(seed, most_channels=32) <= TOLERANCE, seed


@pytest.mark.parametrize(("value", "tiles_near"), [(0.5, 0), (1e9, 4), (np.nan, 4)])
def test_only_the_tiles_around_an_outlier_are_direct(value, tiles_near, monkeypatch):
    counts, test = [], Winograd._transform_and_test

    def counting(*arguments):
        inputs, doubtful = test(*arguments)
        counts.append(from_array(doubtful).sum().item())
        return inputs, doubtful

    monkeypatch.setattr(Winograd, "_transform_and_test", counting)
    x = np.maximum(normal((2, 32, 14, 14), 0), 0)
    x[0], x[1, 5, 8, 8] = 0, value
    local_error.eager(Case(x, normal((32, 32, 3, 3), 1), None, False, {"padding": 1}))
    assert counts == [tiles_near]
