"""Imported Resize and Upsample."""

import numpy as np
import pytest
from exchange.one_node import agree, check_gradients, normal, pick, run, sizes

import wingrad as wg

COORDINATES = (
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_modes(mode, coordinates):
    rng = np.random.default_rng(0)
    for _ in range(12):
        x, roi = normal(rng, 2, 3, *sizes(rng, 4, 9, 2)), None
        if coordinates == "tf_crop_and_resize":
            roi = np.float32([0, 0, *rng.uniform(-0.2, 0.4, 2), 1, 1, *rng.uniform(0.6, 1.2, 2)])
        scales = np.float32([1, 1, *rng.choice([0.5, 0.7, 1.5, 2, 3], 2)])
        # ONNX Runtime does not crop an axis that keeps its size, so none does.
        size = np.array(x.shape) + np.array([0, 0, *rng.choice([-2, -1, 1, 4, 7], 2)])
        target = pick(rng, [scales], [None, size])
        attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
        if mode == "nearest":
            attributes["nearest_mode"] = pick(rng, *ROUNDINGS)
        if mode == "cubic":
            attributes |= pick(rng, {}, {"exclude_outside": 1, "cubic_coeff_a": -0.5})
        agree("Resize", 19, x, roi, *target, extrapolation_value=7.0, **attributes)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing(mode):
    x = normal(np.random.default_rng(0), 1, 2, 13, 9)
    target = np.array([1, 2, 4, 5])
    agree("Resize", 18, x, None, None, target, mode=mode, antialias=1, exclude_outside=1)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [(1, 1, 2, 2), (1, 1, 1.5, 3), (1, 2, 2, 1)])
def test_old_opsets(mode, scales):
    x, scales = normal(np.random.default_rng(0), 1, 4, 5, 10), np.float32(scales)
    agree("Upsample", 7, x, scales=scales.tolist(), mode=mode)
    agree("Upsample", 9, x, scales, mode=mode)
    agree("Resize", 10, x, scales, mode=mode)
    agree("Resize", 10, x, 1 / scales, mode=mode)
    agree("Resize", 11, x, np.float32([]), scales, mode=mode)


def test_one_output_lies_in_the_middle():
    x, size = np.float32([[[0, 2, 4, 6]]]), np.array([1, 1, 1])
    assert run("Resize", 13, x, None, None, size, mode="linear")[0].item() == 3
    at_the_start = {"coordinate_transformation_mode": "pytorch_half_pixel"}
    assert run("Resize", 13, x, None, None, size, mode="linear", **at_the_start)[0].item() == 0


def test_integers_are_rounded_and_saturate():
    x, scales = np.uint8([[[0, 255, 255, 0]]]), np.float32([1, 1, 2])
    (y,) = run("Resize", 13, x, None, scales, mode="linear")
    assert (y.dtype, y.tolist()) == (np.uint8, [[[0, 64, 191, 255, 255, 191, 64, 0]]])
    assert run("Resize", 13, x, None, scales, mode="cubic")[0][0, 0, [0, 3]].tolist() == [0, 255]


def test_a_crop_applies_to_an_axis_that_keeps_its_size():
    attributes = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
    (y,) = run(
        "Resize", 13, np.float32([0, 2, 4]), np.float32([0, 0.5]), np.float32([1]), **attributes
    )
    assert y.tolist() == [0, 1, 2]


@pytest.mark.parametrize("scales", [[1, 2], [1, 1, 0], [1, 1, np.nan], [1, 1, 1e12], []])
def test_bad_scales(scales):
    with pytest.raises(wg.WingradError, match=r"scale|GiB"):
        run("Resize", 13, np.ones((1, 1, 4), np.float32), None, np.float32(scales))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric"])
def test_gradients(mode, coordinates):
    x, scales = np.random.default_rng(0).random((1, 2, 5, 4)), np.float32([1, 1, 0.7, 2])
    check_gradients(
        "Resize", 19, x, None, scales, mode=mode, coordinate_transformation_mode=coordinates
    )
