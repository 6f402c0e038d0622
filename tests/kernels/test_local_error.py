"""An output's error comes from its own window."""

import numpy as np
import pytest

import wingrad as wg
from kernels import local_error
from kernels.harness import channels_last, forget_choices, launch, normal
from kernels.local_error import FURTHER_LAYERS, LAYERS, TOLERANCE, WAYS, Case
from wingrad.backends.cpu import _native, correlation
from wingrad.backends.cpu.convolution import _method
from wingrad.backends.cpu.forms import packed_for
from wingrad.backends.cpu.formulas import Epilogue
from wingrad.ops.convolution import Geometry
from wingrad.winograd import cost


@pytest.mark.usefixtures("each_build")
@pytest.mark.parametrize("run", WAYS)
def test_a_blank_window_gives_exactly_zero(run):
    local_error.assert_blank_windows_are_zero(run)


@pytest.mark.usefixtures("each_build")
@pytest.mark.parametrize("run", WAYS)
def test_a_sentinel_spares_its_neighbours(run):
    local_error.assert_a_sentinel_spares_its_neighbours(run)


@pytest.mark.usefixtures("each_build")
def test_a_masked_input_changes_no_bit():
    for seed in range(100):
        local_error.assert_masked_inputs_change_nothing(seed)


def test_a_masked_input_changes_no_bit_where_zeros_could_be_skipped():
    x, weight = np.maximum(normal((1, 256, 9, 15), 0) - 1, 0), normal((256, 256, 3, 3), 1)
    weight[:, :, 2] = 0
    case = Case(x, weight, None, False, {"padding": 1})
    future = np.where(np.arange(9)[:, None] > 4, np.float32(1), x)
    before, after = (local_error.eager(case._replace(x=each))[:, :, :5] for each in (x, future))
    np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(("where", "factor"), local_error.TINY_WEIGHTS)
def test_tiny_weights_get_no_error_from_the_others(where, factor, is_transposed):
    local_error.assert_tiny_weights_are_accurate(where, factor, is_transposed)


@pytest.mark.usefixtures("each_build")
@pytest.mark.parametrize(
    "seeds", [range(400), pytest.param(range(400, 10_000), marks=pytest.mark.slow)], ids=str
)
def test_any_output_is_accurate_within_its_window(seeds):
    for seed in seeds:
        assert local_error.worst_error_of(seed) <= TOLERANCE, seed


@pytest.mark.usefixtures("each_build")
@pytest.mark.parametrize(
    "seeds", [range(200), pytest.param(range(200, 4000), marks=pytest.mark.slow)], ids=str
)
def test_so_it_is_beside_dead_channels(seeds):
    for seed in seeds:
        case = local_error.any_case(rng := np.random.default_rng(seed))
        filters = case.weight.swapaxes(0, int(case.is_transposed))
        filters[rng.random(len(filters)) < rng.uniform(0.1, 1.1)] = 0
        with wg.conv_algorithm("winograd"):
            assert local_error.worst_error(case, local_error.eager(case)) <= TOLERANCE, seed


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 900), marks=pytest.mark.slow)])
def test_dilated_grouped_long_and_deep_kernels(seeds):
    for seed in seeds:
        assert local_error.worst_error_of(seed, 48, FURTHER_LAYERS) <= TOLERANCE, seed
        if seed % 4 == 0:
            local_error.assert_masked_inputs_change_nothing(seed, FURTHER_LAYERS)


def test_weights_that_are_transformed_late(monkeypatch):
    monkeypatch.setattr(cost, "_UNCACHED_FLOATS", 0)
    monkeypatch.setattr(cost, "_BLOCK_TILES", 10**6)
    forget_choices()
    try:
        assert max(map(local_error.worst_error_of, range(200))) <= TOLERANCE
    finally:
        forget_choices()


@pytest.fixture
def direct_pixels(monkeypatch):
    """How many pixels each convolution by tiles has left to the direct sum, if any."""
    counts, fill_in = [], correlation.Correlation.fill_in

    def count(doubts):
        counts.extend([[], [doubts[1:].sum()], [doubts.size - 1]][doubts[0]])

    def counting(self, launches, *arguments):
        launches.call(count, arguments[-1])
        fill_in(self, launches, *arguments)

    monkeypatch.setattr(correlation.Correlation, "fill_in", counting)
    forget_choices()
    yield counts
    forget_choices()


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize("size", [0, 1e-10, 1, 1e15])
def test_ordinary_inputs_need_no_direct_sum(size, direct_pixels):
    stem = (3, (7, 7), 2)
    for inputs, kernel, stride in [stem, *((64, *each) for each in LAYERS if each[1] == 1)]:
        x = normal((2, inputs, *[22] * len(kernel)), 0) * np.float32(size)
        weight, padding = normal((64, inputs, *kernel), 1), [taps // 2 for taps in kernel]
        options = {"stride": stride, "padding": padding}
        with wg.conv_algorithm("winograd"):
            local_error.eager(Case(x if inputs == 3 else x.clip(0), weight, None, False, options))
        assert not direct_pixels, kernel


@pytest.mark.parametrize(("kernel", "stride", "dilation", "groups"), FURTHER_LAYERS)
def test_nor_do_they_with_further_kernels(kernel, stride, dilation, groups, direct_pixels):
    x = normal((1, 64 * groups, *[taps * dilation + 4 for taps in kernel]), 0)
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    with wg.conv_algorithm("winograd"):
        local_error.eager(Case(x, normal((32 * groups, 64, *kernel), 1), None, False, options))
    assert not direct_pixels


def test_an_outlier_leaves_the_other_groups_to_their_tiles(direct_pixels):
    x = normal((1, 96, 32, 32), 0)
    x[0, 40, 8, 8] = np.nan
    local_error.eager(Case(x, normal((96, 32, 3, 3), 1), None, False, {"padding": 1, "groups": 3}))
    assert direct_pixels == [4 * 16]


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize("dead", [1, 30, 60, 61])
@pytest.mark.parametrize(("inputs", "kernel"), [(64, 3), (3, 7)])
def test_dead_channels_are_exact_and_need_no_direct_sum(inputs, kernel, dead, direct_pixels):
    x, weight = normal((2, inputs, 22, 22), 0), normal((61, inputs, kernel, kernel), 1)
    chosen = np.random.default_rng(dead).permutation(61)[:dead]
    weight[chosen] = 0
    case = Case(x, weight, None, False, {"padding": kernel // 2, "stride": kernel // 3})
    with wg.conv_algorithm("winograd"):
        result = local_error.eager(case)
    exact = local_error.eager(case._replace(x=x.astype(float), weight=weight.astype(float)))
    assert not direct_pixels and not result[:, chosen].any()
    np.testing.assert_allclose(result, exact, atol=5e-4)


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize("filler", [0, 1e-45])
@pytest.mark.parametrize(("inputs", "kernel"), [(64, 3), (3, 7)])
def test_dead_channels_do_not_hide_a_mask(inputs, kernel, filler, direct_pixels):
    x, weight = normal((1, inputs, 24, 24), 0), normal((32, inputs, kernel, kernel), 1)
    weight[1:], weight[0, 1, 0, 0] = filler, 0
    options = {"padding": kernel // 2, "stride": kernel // 3}
    with wg.conv_algorithm("winograd"):
        result = local_error.eager(Case(x, weight, None, False, options))
    assert direct_pixels == [result[0, 0].size]


@pytest.mark.parametrize("value", [1e9, np.inf, np.nan])
def test_only_the_tiles_around_an_outlier_are_direct(value, direct_pixels):
    x = normal((2, 64, 32, 32), 0)
    x[1, 5, 8, 8] = value
    local_error.eager(Case(x, normal((64, 64, 3, 3), 1), None, False, {"padding": 1}))
    assert direct_pixels == [4 * 16]


@pytest.mark.parametrize(("inputs", "kernel", "stride"), [(32, 3, 1), (32, 3, 2), (3, 7, 2)])
def test_a_direct_tile_still_finds_the_residual_that_it_overwrites(inputs, kernel, stride):
    x, weight = normal((2, inputs, 24, 24), 0), normal((32, inputs, kernel, kernel), 1)
    x[..., 11:] = 0
    geometry = Geometry((stride,) * 2, ((kernel // 2,) * 2,) * 2, (1, 1), algorithm="winograd")
    layer = _method(x.shape, weight.shape, geometry, True, _native.lanes())
    residual = channels_last(normal((2, 32, 24 // stride, 24 // stride), 2))
    apart, in_place = np.empty_like(residual), residual.copy("K")

    def record(launches, x, weight, y, added):
        packed = packed_for(launches, layer, weight)
        layer.run(launches, x, weight, *packed, y, Epilogue(residual=added))

    launch(record, x, weight, apart, residual)
    launch(record, x, weight, in_place, in_place)
    np.testing.assert_array_equal(in_place, apart)
    np.testing.assert_array_equal(in_place[..., -5:], residual[..., -5:])
