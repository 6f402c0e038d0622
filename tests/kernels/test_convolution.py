"""The native convolutions, in all three passes, against PyTorch in float64."""

import numpy as np
import pytest
import torch

import wingrad as wg
from kernels.convolutions import (
    TOLERANCE,
    any_geometry,
    assert_accurate,
    assert_spreads_as_in_a_direct_sum,
    passes,
)
from kernels.harness import forget_choices, norm, normal
from wingrad.backends.cpu import _native, correlation
from wingrad.backends.cpu.convolution import algorithm_for
from wingrad.bench.layers import LAYERS
from wingrad.winograd.tiles import TILES


@pytest.fixture(params=TILES, ids=str)
def tile(request, monkeypatch):
    monkeypatch.setattr(correlation, "choose_tile", lambda *_, **__: request.param)
    forget_choices()
    yield request.param
    forget_choices()


@pytest.mark.usefixtures("each_instruction_set")
def test_every_tile_on_odd_shapes(tile, threads):
    rng = np.random.default_rng(0)
    rank = 1 if tile.taps[0] == 1 else 2
    for _ in range(12):
        threads(int(rng.integers(1, 6)))
        batch, inputs, outputs = rng.integers(1, [4, 150, 150]).tolist()
        size = rng.integers(tile.taps[1], 20 if rank == 2 else 200, rank).tolist()
        padding = rng.integers(0, 5, rank).tolist()
        weight = (outputs, inputs, *tile.taps[-rank:])
        assert_accurate((batch, inputs, *size), weight, padding=padding)


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize("taps", [3, 4, 5])
@pytest.mark.parametrize("value", [0.5, np.nan])
def test_a_column_is_tiled_as_a_row(taps, value):
    x, weight = normal((2, 18, 41, 1), 0), normal((20, 18, taps, 1), 1)
    x[1, 17, 5] = value
    added = normal((2, 20, 46 - taps, 1), 3)

    def layer(api, x, weight, added):
        return (api.nn.functional.conv2d(x, weight, padding=(2, 0)) + added).relu()

    with wg.conv_algorithm("winograd"):
        fused, given = wg.function(layer), (wg, *map(wg.tensor, (x, weight, added)))
        assert f",{taps})]" in str(fused.graph(*given))
        ours = [*passes(wg, x, weight, padding=(2, 0)), fused(*given).numpy()]
    exact = layer(torch, *map(torch.tensor, (x, weight, added))).numpy()
    for result, expected in zip(
        ours, [*passes(torch, x, weight, padding=(2, 0)), exact], strict=True
    ):
        np.testing.assert_allclose(result, expected, atol=2e-4)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_transposed_column(stride):
    options = {"name": "conv_transpose2d", "stride": (stride, 1), "padding": (1, 0)}
    with wg.conv_algorithm("winograd"):
        assert_accurate((2, 20, 33, 1), (20, 18, 5, 1), **options)


@pytest.mark.parametrize("channels", [128, 512])
@pytest.mark.parametrize("rectified", [False, True])
def test_every_tile_on_many_channels(tile, channels, rectified):
    size = (54,) if tile.taps[0] == 1 else (8, 8)
    x = normal((4, channels, *size), 0)
    weight = (channels, channels, *tile.taps[-len(size) :])
    assert_accurate(x.shape, weight, np.maximum(x, 0) if rectified else x, padding=1)


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize("transposed", [False, True])
def test_any_geometry(transposed, threads):
    rng = np.random.default_rng(1)
    for _ in range(80):
        threads(int(rng.integers(1, 6)))
        x, weight, options = any_geometry(rng, transposed)
        assert_accurate(x, weight, **options)


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize("count", [20, pytest.param(400, marks=pytest.mark.slow)])
@pytest.mark.parametrize("transposed", [False, True])
def test_any_geometry_in_tiles(transposed, count, threads):
    rng = np.random.default_rng(count)
    for _ in range(count):
        threads(int(rng.integers(1, 6)))
        x, weight, options = any_geometry(rng, transposed)
        with wg.conv_algorithm("winograd"):
            assert_accurate(x, weight, **options)


@pytest.mark.parametrize(
    ("taps", "dilation", "groups"), [(7, 12, 1), (11, 5, 1), (31, 1, 2), (128, 1, 3), (513, 1, 1)]
)
def test_long_kernels(taps, dilation, groups):
    x, weight = (2, 48 * groups, 301), (40 * groups, 48, taps)
    padding = taps // 2 * dilation
    assert algorithm_for(x, weight, (1,), ((padding, padding),), (dilation,), groups) != "direct"
    assert_accurate(x, weight, padding=padding, dilation=dilation, groups=groups)


@pytest.mark.parametrize("dilation", [13, 20, 40])
@pytest.mark.parametrize("corner", [0.5, np.inf])
def test_taps_that_meet_only_padding_count_unless_they_are_finite(dilation, corner):
    x, weight = normal((1, 140, 26, 25), 0), normal((9, 140, 3, 3), 1)
    weight[4, 7, 0, 0] = corner
    with wg.conv_algorithm("direct"):
        ours = wg.nn.functional.conv2d(*map(wg.tensor, (x, weight)), None, 1, dilation, dilation)
    padded = torch.nn.functional.pad(torch.tensor(x).double(), [dilation] * 4)
    exact = torch.conv2d(padded, torch.tensor(weight).double(), dilation=dilation)
    np.testing.assert_allclose(ours.numpy(), exact.numpy(), atol=2e-4)


@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel"), [(700, 300, 1), (300, 260, 3), (40, 20, 9)]
)
@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_sums_longer_than_a_block(inputs, outputs, kernel, algorithm):
    with wg.conv_algorithm(algorithm):
        assert_accurate((2, inputs, 11, 10), (outputs, inputs, kernel, kernel), padding=kernel // 2)


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_weight_gradient_error_does_not_grow_with_the_image(algorithm):
    with wg.conv_algorithm(algorithm):
        assert_accurate((1, 4, 700, 600), (5, 4, 3, 3), padding=1)


@pytest.mark.slow
@pytest.mark.parametrize("layer", [layer for group in LAYERS.values() for layer in group], ids=str)
@pytest.mark.parametrize("rectified", [False, True])
def test_benchmark_layers(layer, rectified):
    x = np.maximum(normal(layer.input_shape, 0), 0) if rectified else None
    options = {"stride": layer.stride, "padding": layer.padding, "groups": layer.groups}
    assert_accurate(layer.input_shape, layer.weight_shape, x, **options)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("where", ["x", "grad"])
def test_a_non_finite_value_reaches_only_what_it_reaches_directly(tile, value, where):
    assert_spreads_as_in_a_direct_sum(tile, value, where)


@pytest.mark.parametrize("value", [1.0, np.nan, np.inf])
@pytest.mark.parametrize("size", [(14, 14), (13, 16)])
def test_the_data_gradient_of_a_strided_layer_with_three_channels(value, size):
    x, weight, grad = normal((2, 3, *size), 0), normal((8, 3, 7, 7), 1), normal((2, 8, 7, 8), 2)
    grad = grad[..., : (size[1] + 1) // 2].copy()
    grad[1, 5, 3, 3] = value
    ours, exact = (passes(api, x, weight, grad, stride=2, padding=3)[1] for api in (wg, torch))
    np.testing.assert_allclose(ours, exact, atol=1e-4)


@pytest.mark.usefixtures("each_instruction_set")
def test_the_phases_of_a_strided_convolution(threads):
    rng, decomposed = np.random.default_rng(2), 0
    for _ in range(60):
        threads(int(rng.integers(1, 4)))
        kernel = [[3, 3], [7, 7], [5, 5], [4, 4], rng.integers(1, 9, 2).tolist()][rng.integers(5)]
        stride = [(2, 2), (2, 2), (1, 2), (2, 1), (1, 3)][rng.integers(5)]
        inputs, outputs = int(rng.choice([1, 3, 15, 16, 70])), int(rng.integers(2, 80))
        padding, size = rng.integers(0, 4, 2).tolist(), (kernel + rng.integers(0, 20, 2)).tolist()
        shapes = (2, inputs, *size), (outputs, inputs, *kernel)
        with wg.conv_algorithm("winograd"):
            assert_accurate(*shapes, stride=stride, padding=padding)
            chosen = algorithm_for(*shapes, stride, tuple((p, p) for p in padding), (1, 1), 1)
        decomposed += chosen.startswith("phases")
    assert decomposed > 25


@pytest.mark.parametrize(("inputs", "kernel"), [(3, 7), (18, 3)])
@pytest.mark.parametrize("value", [0.5, np.nan, np.inf])
def test_phases_with_an_epilogue_and_a_non_finite_value(inputs, kernel, value):
    x, weight = normal((2, inputs, 19, 16), 0), normal((20, inputs, kernel, kernel), 1)
    x[1, 2, 8, 8] = value
    options, added = {"stride": 2, "padding": kernel // 2}, normal((2, 20, 10, 8), 3)

    def layer(api, x, weight, added):
        return (api.nn.functional.conv2d(x, weight, **options) + added * 2).relu()

    with wg.conv_algorithm("winograd"):
        fused, given = wg.function(layer), (wg, *map(wg.tensor, (x, weight, added)))
        assert "[phases" in str(fused.graph(*given))
        ours = [*passes(wg, x, weight, **options), fused(*given).numpy()]
    exact = layer(torch, *map(torch.tensor, (x, weight, added))).numpy()
    for result, expected in zip(ours, [*passes(torch, x, weight, **options), exact], strict=True):
        np.testing.assert_allclose(result, expected, atol=2e-4)


def test_values_that_overflow_only_in_the_transform():
    x, weight = normal((1, 16, 8, 8), 0) * 5e37, normal((16, 16, 3, 3), 1) * 1e-3
    with wg.conv_algorithm("winograd"):
        ours = wg.nn.functional.conv2d(wg.tensor(x), wg.tensor(weight)).numpy()
    exact = torch.conv2d(torch.tensor(x).double(), torch.tensor(weight).double()).numpy()
    assert norm(ours - exact) < TOLERANCE * norm(exact)


@pytest.mark.parametrize("side", [512, pytest.param(4096, marks=pytest.mark.slow)])
def test_scratch_does_not_grow_with_the_image(side):
    weight = wg.ones(64, 64, 3, 3, requires_grad=True)

    def scratch_bytes(side):
        x = wg.ones(1, side, side, 64).permute(0, 3, 1, 2)
        _native.take_scratch_peak_bytes()
        y = wg.nn.functional.conv2d(x, weight, padding=1)
        assert y[0, 0, 1, 1].item() == pytest.approx(576)
        y.backward(x)
        return _native.take_scratch_peak_bytes()

    assert 0 < scratch_bytes(side) <= scratch_bytes(256) < 8 << 20


def test_packed_weights_follow_a_changed_weight():
    x, weight = wg.ones(1, 16, 8, 8), wg.ones(16, 16, 3, 3)
    for scale in (1, 2, 4):
        for _ in range(3):
            assert wg.nn.functional.conv2d(x, weight).mean().item() == pytest.approx(144 * scale)
        weight *= 2


@pytest.mark.parametrize("direction", ["imported", "exported"])
def test_packed_weights_follow_a_write_by_another_library(direction):
    x, weight = wg.ones(1, 16, 8, 8), wg.ones(16, 16, 3, 3)
    for _ in range(3):
        wg.nn.functional.conv2d(x, weight)
    theirs = torch.ones(16, 16, 3, 3) if direction == "imported" else torch.from_dlpack(weight)
    if direction == "imported":
        weight = wg.from_dlpack(theirs)
    for _ in range(3):
        theirs.mul_(2)
        expected = 144 * theirs.mean().item()
        assert wg.nn.functional.conv2d(x, weight).mean().item() == pytest.approx(expected)
