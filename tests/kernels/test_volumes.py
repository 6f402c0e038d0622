"""3-D convolution and pooling, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from exchange.exported import runner

import wingrad as wg
from kernels.convolutions import any_volume, assert_accurate, passes
from kernels.harness import normal
from wingrad import nn
from wingrad.backends.cpu import _native


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize("count", [10, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_any_geometry(algorithm, transposed, count, threads):
    rng = np.random.default_rng([count, algorithm == "direct"])
    for _ in range(count):
        threads(int(rng.integers(1, 5)))
        x, weight, options = any_volume(rng, transposed)
        with wg.conv_algorithm(algorithm):
            assert_accurate(x, weight, **options)


@pytest.mark.parametrize("where", ["x", "grad", "weight"])
@pytest.mark.parametrize("stride", [1, 2])
def test_an_infinity_spreads_as_in_a_direct_sum(where, stride):
    arrays = {"x": normal((2, 18, 4, 9, 8), 0), "weight": normal((20, 18, 3, 3, 3), 1)}
    arrays["grad"] = normal((2, 20, *[-(-size // stride) for size in (4, 9, 8)]), 2)
    arrays[where][1, 17, 0, 2, 2] = np.inf
    with wg.conv_algorithm("winograd"):
        ours, exact = (passes(api, **arrays, padding=1, stride=stride) for api in (wg, torch))
    for result, expected in zip(ours, exact, strict=True):
        np.testing.assert_allclose(result, expected, atol=5e-4)


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 3), (2, 3), (3, 2), (1, 9)])
def test_volumes_of_several_slabs(stride, dilation):
    options = {"stride": (stride, 1, 1), "dilation": (dilation, 1, 1), "padding": (3, 1, 1)}
    with wg.conv_algorithm("winograd"):
        assert_accurate((2, 20, 41, 6, 9), (18, 20, 4, 3, 3), **options)


def test_scratch_does_not_grow_with_the_volume():
    weight = wg.ones(16, 16, 3, 3, 3, requires_grad=True)

    def scratch_bytes(depth, side):
        x = wg.ones(1, depth, side, side, 16).permute(0, 4, 1, 2, 3)
        _native.take_scratch_peak_bytes()
        nn.functional.conv3d(x, weight, padding=1).backward(x)
        return _native.take_scratch_peak_bytes()

    assert 0 < scratch_bytes(48, 96) <= scratch_bytes(16, 48) < 8 << 20


class Mixed(nn.Module):
    """Each way in which the CPU runs a 3-D convolution, with a norm and an epilogue to take in."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv3d(3, 24, (3, 7, 7), (1, 2, 2), (1, 3, 3))
        shapes = [(3, 1), ((1, 3, 3), 1), ((3, 1, 1), 1), (3, 24)]
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv3d(24, 24, size, padding="same", groups=groups), nn.BatchNorm3d(24)
            )
            for size, groups in shapes
        )
        self.up = nn.ConvTranspose3d(48, 8, 3, 2, 1)

    def forward(self, x):
        x = first = self.stem(x).relu()
        for block in self.blocks:
            x = nn.functional.silu(block(x) + x) * first.mean((2, 3, 4), keepdim=True)
        return self.up(nn.functional.max_pool3d(wg.cat([first, x], 1), 2, ceil_mode=True)).tanh()


@wg.no_grad()
def test_one_exported_program_serves_volumes_of_any_size(tmp_path):
    model, axes = Mixed(), {"x": {0: "n", 2: "d", 3: "h", 4: "w"}}
    model(example := wg.randn(2, 3, 4, 16, 16))  # moves the statistics
    wg.onnx.export(model, (example,), tmp_path / "m.onnx", input_names=["x"], dynamic_axes=axes)
    run = runner(tmp_path / "m.onnx")
    with wg.conv_algorithm("winograd"):
        loaded = wg.onnx.load(tmp_path / "m.onnx")
        for shape in [(2, 3, 4, 16, 16), (1, 3, 9, 21, 14), (3, 3, 5, 16, 18), (2, 3, 1, 9, 9)]:
            x = wg.randn(*shape)
            for ours in (model.eval()(x), loaded(x)):
                np.testing.assert_allclose(ours.numpy(), run(x)[0], atol=1e-5)
    listing = str(wg.function(model).graph(example))
    assert "fused_conv" in listing and "batch_norm" not in listing and "fused_affine" not in listing


@pytest.mark.parametrize("name", ["max_pool3d", "avg_pool3d"])
def test_pooling(name):
    rng = np.random.default_rng(0)
    for _ in range(25):
        kernel = rng.integers(1, 4, 3).tolist()
        options = {
            "stride": rng.integers(1, 4, 3).tolist(),
            "padding": [int(rng.integers(taps // 2 + 1)) for taps in kernel],
            "ceil_mode": bool(rng.integers(2)),
        }
        if name == "max_pool3d":
            options["dilation"] = rng.integers(1, 3, 3).tolist()
        else:
            options["count_include_pad"] = bool(rng.integers(2))
        shape = rng.integers([1, 1, 5, 5, 5], [4, 20, 9, 9, 9])
        x, found = np.rint(normal(tuple(shape), 0)), []  # with ties, of which the first wins
        for api in (wg, torch):
            given = api.tensor(x, requires_grad=True)
            y = getattr(api.nn.functional, name)(given, kernel, **options)
            y.backward(api.tensor(normal(tuple(y.shape), 1)))
            found.append([y.detach().numpy(), given.grad.numpy()])
        for ours, expected in zip(*found, strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-5, err_msg=str((kernel, options)))
