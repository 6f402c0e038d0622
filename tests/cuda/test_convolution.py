"""The GPU's convolutions, in all three passes, against PyTorch in float64."""

from functools import partial

import numpy as np
import pytest
import torch
from devices import require_hardware, require_shim
from kernels import convolutions
from kernels.convolutions import any_geometry, assert_spreads_as_in_a_direct_sum, passes
from kernels.harness import norm, normal

import wingrad as wg
from wingrad.backends.cuda.ops.convolution import algorithm, algorithm_for
from wingrad.bench.gpu import LAYERS
from wingrad.core.op import plan
from wingrad.ops.convolution import Geometry
from wingrad.winograd import gpu_cost
from wingrad.winograd.tiles import TILES

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("on_gpu")]

# cuBLAS adds a whole row in one run, where the CPU's kernels add short blocks.
TOLERANCE = 1e-5
assert_accurate = partial(convolutions.assert_accurate, tolerance=TOLERANCE)


@pytest.fixture(params=TILES, ids=str)
def tile(request, monkeypatch):
    monkeypatch.setattr(gpu_cost, "choose_tile", lambda *_, **__: request.param)
    plan.cache_clear()
    yield request.param
    plan.cache_clear()


def odd_shapes(tile, count):
    rng, rank = np.random.default_rng(0), 1 if tile.taps[0] == 1 else 2
    for _ in range(count):
        batch, inputs, outputs = rng.integers([1, 2, 1], [4, 40, 40]).tolist()
        size = rng.integers(tile.taps[1], 16 if rank == 2 else 90, rank).tolist()
        padding = rng.integers(0, 5, rank).tolist()
        yield (batch, inputs, *size), (outputs, inputs, *tile.taps[-rank:]), padding


def test_every_tile_on_odd_shapes(tile):
    for x, weight, padding in odd_shapes(tile, 8):
        assert_accurate(x, weight, padding=padding)


@pytest.mark.parametrize("workspace", [1, 40_000])
def test_every_tile_in_pieces(tile, workspace, monkeypatch):
    monkeypatch.setattr(algorithm, "WORKSPACE_BYTES", workspace)
    for x, weight, padding in odd_shapes(tile, 2):
        assert_accurate(x, weight, padding=padding)


def test_every_tile_on_many_channels(tile):
    size = (14,) if tile.taps[0] == 1 else (5, 4)
    x = np.maximum(normal((1, 512, *size), 0), 0)
    assert_accurate(x.shape, (64, 512, *tile.taps[-len(size) :]), x, padding=1)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("workspace", [algorithm.WORKSPACE_BYTES, 30_000])
def test_any_geometry(transposed, workspace, monkeypatch):
    monkeypatch.setattr(algorithm, "WORKSPACE_BYTES", workspace)
    rng = np.random.default_rng(workspace)
    for _ in range(15):
        x, weight, options = any_geometry(rng, transposed)
        assert_accurate(x, weight, **options)


@pytest.mark.parametrize("transposed", [False, True])
def test_any_volume(transposed):
    rng = np.random.default_rng(0)
    for _ in range(6):
        x, weight, options = convolutions.any_volume(rng, transposed)
        assert_accurate(x, weight, **options)


@pytest.mark.parametrize("name", ["direct", "winograd"])
def test_weight_gradient_error_does_not_grow_with_the_image(name):
    with wg.conv_algorithm(name):
        assert_accurate((1, 4, 400, 300), (5, 4, 3, 3), padding=1)


@pytest.mark.parametrize("name", ["direct", "winograd"])
def test_the_workspace_keeps_under_its_cap(name, monkeypatch):
    cupy = require_shim()
    monkeypatch.setattr(algorithm, "WORKSPACE_BYTES", 100_000)
    x, weight = wg.randn(4, 40, 40, 16).permute(0, 3, 1, 2), wg.randn(16, 16, 3, 3)
    image = x.numel() * 4
    monkeypatch.setattr(cupy, "CAPACITY", wg.cuda.memory_allocated() + image + 150_000)
    with wg.conv_algorithm(name):
        assert wg.nn.functional.conv2d(x, weight, padding=1).shape == x.shape


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("where", ["x", "grad"])
def test_a_non_finite_value_reaches_only_what_it_reaches_directly(tile, value, where):
    assert_spreads_as_in_a_direct_sum(tile, value, where)


def test_values_that_overflow_only_in_the_transform(tile):
    size = (9,) if tile.taps[0] == 1 else (8, 8)
    x = normal((1, 16, *size), 0) * 5e37
    weight = normal((16, 16, *tile.taps[-len(size) :]), 1) * 1e-3
    ours, exact = (passes(api, x, weight)[0] for api in (wg, torch))
    assert norm(ours - exact) < TOLERANCE * norm(exact)


@pytest.mark.usefixtures("tf32")
@pytest.mark.parametrize("name", ["direct", "winograd"])
def test_tf32_costs_no_more_than_its_own_rounding(name):
    with wg.conv_algorithm(name):
        assert_accurate((2, 64, 12, 12), (64, 64, 3, 3), tolerance=1e-3, padding=1)


def test_the_cost_model_takes_winograd_for_wide_layers_and_not_for_a_stem():
    def chosen(x, weight):
        return algorithm_for(x, weight, Geometry((1, 1), ((1, 1),) * 2, (1, 1)), wg.float32).name

    assert chosen((32, 256, 56, 56), (256, 256, 3, 3)) == "F(4x4,3x3)"
    assert not chosen((32, 3, 224, 224), (64, 3, 3, 3)).startswith("F(")


@pytest.mark.parametrize("layer", [layer for group in LAYERS.values() for layer in group], ids=str)
def test_benchmark_layers(layer):
    require_hardware()
    layer = layer._replace(batch=4)  # or the reference takes minutes
    options = {"stride": layer.stride, "padding": layer.padding, "groups": layer.groups}
    assert_accurate(layer.input_shape, layer.weight_shape, **options)
