"""Transforms inside a model: with gradients and in traces, they give what a dataset gets."""

import numpy as np
import pytest

import wingrad as wg
from wingrad.data import transforms as tf
from wingrad.data.transforms import functional as F

CORNERS = [[0, 0], [9, 0], [9, 9], [0, 9]]
CHANGES = {
    "shrink": lambda x: F.resize(x, 5),
    "enlarge": lambda x: F.resize(x, (13, 17), "bicubic"),
    "nearest": lambda x: F.resize(x, (7, 19), "nearest"),
    "crop": lambda x: F.center_crop(x, (4, 15)),
    "pad": lambda x: F.pad(F.pad(x, (1, 2), (0.1, 0.2, 0.3)), 2, padding_mode="symmetric"),
    "rotate": lambda x: F.rotate(x, 25, expand=True, fill=0.5),
    "affine": lambda x: F.affine(x, 10, (1, 2), 1.2, 5, "bilinear", (0.1, 0.2, 0.3)),
    "perspective": lambda x: F.perspective(x, CORNERS, [[1, 0], [9, 2], [8, 9], [0, 7]]),
    "blur": lambda x: F.gaussian_blur(x, (5, 3)),
    "grey": lambda x: F.rgb_to_grayscale(x, 3),
    "colours": lambda x: F.adjust_sharpness(F.adjust_contrast(F.adjust_saturation(x, 0.5), 0.7), 0),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_values_and_gradients_are_those_of_the_plain_change(change):
    x, step = wg.rand(2, 3, 10, 12) * 0.8, wg.rand(2, 3, 10, 12) * 0.2
    weights = wg.rand(change(x).shape)
    y = change(leaf := x.clone().requires_grad_())
    np.testing.assert_allclose(y.detach(), change(x), atol=1e-5)
    (y * weights).sum().backward()
    rise = ((change(x + step) - change(x)) * weights).sum()  # each of them is affine
    np.testing.assert_allclose((leaf.grad * step).sum(), rise, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_trace_follows_sizes(change):
    traced = wg.function(change)
    for side in 10, 10, 11, 14, 16, 19:
        x = wg.rand(3, side, side + 2)
        np.testing.assert_allclose(traced(x), change(x), atol=1e-5)


def test_what_has_no_gradient_says_so():
    with pytest.raises(wg.ArgumentError, match="adjust_hue has no gradient"):
        F.adjust_hue(wg.rand(3, 4, 4, requires_grad=True), 0.1)


def test_a_mask_that_is_cast_or_copied_still_moves_with_its_image():
    mask = tf.Mask([[1, 2]]).to(wg.uint8).clone().detach()
    assert tf.RandomHorizontalFlip(1)(wg.rand(3, 1, 2), mask)[1].tolist() == [[2, 1]]
