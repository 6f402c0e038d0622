import numpy as np
import pytest
from PIL import Image

from wingrad.data.preprocessing import Preprocessing, crop_pct_of

AS_STORED = {"interpolation": "nearest", "mean": (0.2, 0.4, 0.6), "std": (1, 1, 1)}


def levels(pixels, *arguments, **options):
    planes = Preprocessing(*arguments, **AS_STORED, **options)(Image.fromarray(pixels)).numpy()
    return ((planes.transpose(1, 2, 0) + AS_STORED["mean"]) * 255).round()


def noise(height, width):
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype="u1")


def test_squash_keeps_the_whole_photo():
    pixels = noise(4, 4)
    wide = pixels.repeat(3, axis=1)
    np.testing.assert_array_equal(levels(wide, 4, 1.0, crop_mode="squash"), pixels)


def test_border_pads_with_the_mean_colour():
    pixels, expected = noise(1, 4), np.full((4, 4, 3), (51, 102, 153))
    expected[1] = pixels[0]
    np.testing.assert_array_equal(levels(pixels, 4, 1.0, crop_mode="border"), expected)


@pytest.mark.parametrize(("rounding", "left"), [("even", 2), ("down", 1)])
def test_a_crop_between_two_pixels_is_rounded_as_asked(rounding, left):
    pixels = noise(4, 7)
    result = levels(pixels, 4, 1.0, crop_rounding=rounding)
    np.testing.assert_array_equal(result, pixels[:, left : left + 4])


def test_crop_pct_of_gives_the_side_back_exactly():
    pairs = [(size, resized) for size in range(1, 300) for resized in range(size, 320)]
    assert all(int(size / crop_pct_of(size, resized)) == resized for size, resized in pairs)
