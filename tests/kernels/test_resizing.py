"""Padding and resizing."""

import numpy as np
import pytest
import torch

import wingrad as wg
from kernels.harness import assert_close, assert_passes_match, exact, normal
from kernels.recorded import assert_serves_all_sizes, launched, scattered
from wingrad.ops.padding import PAD, PAD_GRAD
from wingrad.ops.resize import RESIZE, RESIZE_GRAD, Sampling

pytestmark = pytest.mark.usefixtures("each_build")

BORDERS = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@pytest.mark.parametrize("mode", BORDERS)
def test_padding_agrees_with_numpy_and_its_gradient_is_the_adjoint(mode):
    rng = np.random.default_rng(0)
    for dtype in ("f4", "f4", "f4", "f8", "i8", "i2", "u1", "?"):
        x = scattered(
            rng.integers(3, size=rng.integers(1, 9, rng.integers(1, 5))).astype(dtype), rng
        )
        attrs = {
            "padding": tuple((*rng.integers(n, size=2).tolist(),) for n in x.shape),
            "mode": mode,
        }
        padded = launched(PAD, x, **attrs, value=2.0)
        fill = {"constant_values": 2} if mode == "constant" else {}
        expected = np.pad(x, attrs["padding"], BORDERS[mode], **fill)
        np.testing.assert_array_equal(padded, expected, strict=True)
        if dtype == "f4":
            grad = scattered(rng.integers(9, size=padded.shape).astype(dtype), rng)
            product = (launched(PAD_GRAD, grad, **attrs) * x).sum()
            assert product == (np.pad(x, attrs["padding"], BORDERS[mode]) * grad).sum()


def test_a_new_size_that_is_too_small_to_reflect_is_refused():
    traced = wg.function(lambda x: wg.nn.functional.pad(x, (4, 1), "reflect"))
    for length in (9, 7, 5):
        traced(wg.ones(2, 3, length))
    with pytest.raises(wg.ShapeError, match="at least 5"):
        traced(wg.ones(2, 3, 4))


RESIZINGS = [
    {"mode": "nearest", "scale_factor": 2},
    {"mode": "nearest-exact", "scale_factor": (0.7, 1.05)},
    {"mode": "bilinear", "size": (17, 5)},
    {"mode": "bilinear", "size": (1, 40), "align_corners": True},
    {"mode": "bilinear", "scale_factor": 0.3, "antialias": True},
    {"mode": "bicubic", "scale_factor": (1.05, 2.5)},
    {"mode": "area", "size": (4, 20)},
]


@pytest.mark.parametrize("options", RESIZINGS, ids=str)
def test_resizing_agrees_with_pytorch(options):
    def resize(api, x):
        return api.nn.functional.interpolate(x, **options)

    assert_passes_match(resize, normal((2, 19, 9, 13), 0))


def test_any_sampling_agrees_with_the_reference():
    rng = np.random.default_rng(0)
    for _ in range(80):
        mode, rank = (
            rng.choice(["nearest", "nearest-exact", "linear", "cubic", "area"]),
            rng.integers(1, 4),
        )
        old, scales = (
            rng.choice([1, 2, 7, 20], rank),
            rng.choice([0.31, 0.5, 1, 1.04, 2, 3.3], rank),
        )
        new = (old * scales).astype(int).clip(1)
        is_scaled = mode != "area" and (old * scales >= 1).all() and rng.random() < 0.5
        flags = (rng.random(2) < 0.3 * (mode in ("linear", "cubic"))).tolist()
        sampling = Sampling(str(mode), (*scales.tolist(),) if is_scaled else None, *flags)
        for op, start, size in [(RESIZE, old, new), (RESIZE_GRAD, new, old)]:
            x = scattered(normal((2, rng.choice([1, 3, 18]), *start), 0), rng)
            attrs = {"size": (*size.tolist(),), "sampling": sampling}
            assert_close(
                launched(op, x, **attrs), op.reference(x.astype("f8"), **attrs), 3e-6, attrs
            )


def test_an_infinity_reaches_only_the_outputs_that_weigh_it():
    x = np.array([[[1, np.inf, 3]]], np.float32)
    y = launched(RESIZE, x, size=(5,), sampling=Sampling("linear", align_corners=True))
    assert y.ravel().tolist() == [1, np.inf, np.inf, np.inf, 3]


@pytest.mark.parametrize("mode", BORDERS)
def test_one_graph_pads_and_resizes_all_sizes(mode):
    def function(api, x):
        pad, resize = api.nn.functional.pad, api.nn.functional.interpolate
        y = resize(pad(x, (2, 1, 0, 3), mode), scale_factor=1.5, mode="bilinear")
        return api.cat([resize(x, y.shape[2:], mode="bicubic"), y, resize(y, y.shape[2:])], 1)

    inputs = [(np.moveaxis(normal((1, n, 2 * n + 1, 5), n), 3, 1),) for n in (6, 9, 4, 21, 7)]
    assert_serves_all_sizes(lambda x: function(wg, x), lambda x: function(torch, exact(x)), inputs)
