"""Imported operators of detectors and spatial transformers."""

import numpy as np
import pytest
from exchange.one_node import agree, check_gradients, normal


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding_mode, align_corners):
    rng = np.random.default_rng(0)
    x, grid = normal(rng, 2, 3, 4, 5), 2 * normal(rng, 2, 6, 3, 2)
    attributes = {"padding_mode": padding_mode, "align_corners": align_corners}
    agree("GridSample", 20, x, grid, mode=mode, **attributes)
    agree("GridSample", 16, x, grid, mode=mode if mode == "nearest" else f"bi{mode}", **attributes)


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("count", [0, 9])
def test_roi_align(opset, mode, sampling_ratio, count):
    rng = np.random.default_rng(0)
    boxes = np.sort(rng.uniform(-5, 25, (count, 2, 2)), 1).reshape(count, 4).astype(np.float32)
    inputs = normal(rng, 2, 3, 8, 10), boxes, rng.integers(0, 2, count)
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    agree("RoiAlign", opset, *inputs, mode=mode, sampling_ratio=sampling_ratio, **attributes)


@pytest.mark.parametrize("centres", [0, 1])
@pytest.mark.parametrize("least", [None, 0.4, 2])
def test_non_max_suppression(centres, least):
    rng = np.random.default_rng(0)
    boxes, scores = rng.random((2, 60, 4), np.float32), rng.random((2, 3, 60), np.float32)
    settings = np.array([20]), np.float32([0.3]), least and np.float32([least])
    agree("NonMaxSuppression", 11, boxes, scores, *settings, center_point_box=centres)


def test_deformable_convolution():
    rng = np.random.default_rng(0)
    shapes = (2, 4, 6, 5), (6, 2, 3, 2), (2, 24, 3, 4), (6,), (2, 12, 3, 4)
    inputs = [normal(rng, *shape) for shape in shapes]
    attributes = {
        "group": 2,
        "offset_group": 2,
        "pads": [1, 0, 1, 1],
        "strides": [2, 1],
        "dilations": [1, 2],
    }
    agree("DeformConv", 19, *inputs, **attributes)
    check_gradients("DeformConv", 19, *(x.astype(np.float64) for x in inputs), **attributes)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_gradients_reach_the_grid(mode):
    random = np.random.default_rng(0).standard_normal
    check_gradients("GridSample", 20, random((2, 3, 4, 5)), random((2, 3, 3, 2)), mode=mode)
