import colorsys

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

import wingrad as wg
from wingrad.data import transforms as tf

PIXELS = np.random.default_rng(0).integers(256, size=(10, 15, 3), dtype="u1")
IMAGE = Image.fromarray(PIXELS)
to_tensor = tf.ToTensor()


def padded(mode, **options):
    return np.pad(PIXELS, ((2, 4), (1, 3), (0, 0)), mode, **options)


# A transform, what it should give, and by how many levels a tensor may differ: Pillow rounds.
CASES = [
    (tf.Resize(5), IMAGE.resize((7, 5), Image.BILINEAR), 1),
    (tf.Resize((4, 20), "nearest"), IMAGE.resize((20, 4), Image.NEAREST), 0),
    (tf.Resize(5, tf.InterpolationMode.BICUBIC, max_size=6), IMAGE.resize((6, 4)), 1.5),
    (tf.CenterCrop((4, 6)), PIXELS[3:7, 4:10], 0),
    (tf.CenterCrop(13), np.pad(PIXELS[:, 1:14], ((1, 2), (0, 0), (0, 0))), 0),
    (tf.RandomCrop((16, 19), (1, 2, 3, 4)), padded("constant"), 0),
    *(
        (tf.RandomCrop((16, 19), (1, 2, 3, 4), padding_mode=mode), padded(mode), 0)
        for mode in ("edge", "reflect", "symmetric")
    ),
    (tf.RandomResizedCrop(10, (1, 1), (1, 1)), PIXELS[:, 2:12], 0),
    (tf.RandomHorizontalFlip(1), PIXELS[:, ::-1], 0),
    (tf.RandomVerticalFlip(1), PIXELS[::-1], 0),
    (tf.RandomVerticalFlip(0), PIXELS, 0),
    (tf.RandomRotation((90, 90), expand=True), np.rot90(PIXELS), 0),
    (tf.RandomRotation((30, 30), "bilinear"), IMAGE.rotate(30, Image.BILINEAR), 1),
    (tf.Grayscale(), ImageOps.grayscale(IMAGE), 0.51),
    (tf.Grayscale(3), ImageOps.grayscale(IMAGE).convert("RGB"), 0.51),
    (tf.ColorJitter(), PIXELS, 0),
    (tf.ColorJitter(brightness=(1.5, 1.5)), ImageEnhance.Brightness(IMAGE).enhance(1.5), 1),
    (tf.ColorJitter(contrast=(0.5, 0.5)), ImageEnhance.Contrast(IMAGE).enhance(0.5), 1),
    (tf.ColorJitter(saturation=(0.5, 0.5)), ImageEnhance.Color(IMAGE).enhance(0.5), 1),
]


@pytest.mark.parametrize(("transform", "expected", "levels"), CASES, ids=lambda x: type(x).__name__)
def test_images_tensors_and_batches_give_the_expected_pixels(transform, expected, levels):
    np.testing.assert_array_equal(transform(IMAGE), expected)
    planes = np.atleast_3d(expected).transpose(2, 0, 1)
    floats, batch = to_tensor(IMAGE), wg.tensor(PIXELS).permute(2, 0, 1).expand(2, -1, -1, -1)
    assert (transform(floats).dtype, transform(batch).dtype) == (wg.float32, wg.uint8)
    np.testing.assert_allclose(transform(floats).numpy() * 255, planes, atol=levels + 1e-4)
    np.testing.assert_allclose(transform(batch).numpy() * 1.0, [planes] * 2, atol=np.ceil(levels))


def test_resizing_a_tensor_matches_pytorch():
    tensor = to_tensor(IMAGE)
    expected = torch.nn.functional.interpolate(
        torch.tensor(tensor.numpy())[None], (4, 20), mode="bilinear", antialias=True
    )
    np.testing.assert_allclose(tf.Resize((4, 20))(tensor).numpy(), expected[0], atol=2e-6)


def test_hue_turns_as_colorsys_has_it():
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in PIXELS.reshape(-1, 3) / 255]
    expected = np.reshape(
        [colorsys.hsv_to_rgb((h - 0.2) % 1, s, v) for h, s, v in hsv], (10, 15, 3)
    )
    turn = tf.ColorJitter(hue=(-0.2, -0.2))
    np.testing.assert_allclose(turn(to_tensor(IMAGE)).permute(1, 2, 0), expected, atol=1e-5)
    # One of Pillow's 255 hues spans six levels of a channel.
    np.testing.assert_allclose(turn(IMAGE), expected * 255, atol=7)


def test_a_fill_colours_each_channel():
    fill = (1, 2, 3)
    for transform in (
        tf.RandomCrop((12, 17), 1, fill=fill),
        tf.RandomRotation((45, 45), fill=fill),
    ):
        assert transform(IMAGE).getpixel((0, 0)) == (1, 2, 3)
        assert transform(to_tensor(IMAGE))[:, 0, 0].tolist() == [1, 2, 3]


def test_random_crops_reach_every_place():
    grid = wg.arange(12).reshape(1, 3, 4)
    assert {tf.RandomCrop(2)(grid)[0, 0, 0].item() for _ in range(80)} == {0, 1, 2, 4, 5, 6}
    assert tf.RandomCrop(5, pad_if_needed=True)(grid).shape == (1, 5, 5)


def test_resized_crops_keep_to_their_scale_and_ratio():
    crop = tf.RandomResizedCrop(100, (0.2, 0.5), (1, 2), "nearest")
    grid = wg.arange(10_000.0).reshape(1, 100, 100)
    corners = np.array([crop(grid).numpy()[0, [0, -1], [0, -1]] for _ in range(60)])
    rows, columns = (np.diff(axis)[:, 0] + 1 for axis in np.divmod(corners, 100))
    assert 1950 < min(rows * columns) < 2500 and 4500 < max(rows * columns) < 5100
    assert 1 <= min(columns / rows) < 1.2 and 1.7 < max(columns / rows) < 2.05


def test_flips_come_at_their_rate_and_follow_the_seed():
    def flips():
        wg.manual_seed(3)
        return [tf.RandomHorizontalFlip(0.25)(IMAGE) is not IMAGE for _ in range(400)]

    assert flips() == flips() and 70 < sum(flips()) < 130


def test_a_mask_keeps_its_indices_in_one_channel():
    mask = Image.frombytes("P", (2, 2), bytes([2, 0, 1, 255]))
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    np.testing.assert_allclose(to_tensor(mask).numpy() * 255, [[[2, 0], [1, 255]]], rtol=1e-6)
    steps = [tf.Resize(5), tf.RandomRotation(30, "bilinear"), tf.RandomCrop(9, 2, fill=255)]
    moved = tf.Compose([*steps, to_tensor])(mask)
    assert moved.shape == (1, 9, 9) and set((moved.numpy() * 255).round().flat) == {0, 1, 2, 255}


@pytest.mark.parametrize(
    "mode", ["L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr", "LAB", "HSV"]
)
def test_each_band_of_bytes_is_a_channel_as_in_torchvision(mode):
    bands = Image.getmodebands(mode)
    image = Image.frombytes(mode, (3, 2), bytes(range(6 * bands)))
    expected = torch.arange(6 * bands).view(2, 3, bands).permute(2, 0, 1).div(255)
    np.testing.assert_array_equal(to_tensor(image).numpy(), expected.numpy(), strict=True)


@pytest.mark.parametrize(
    ("mode", "dtype"), [("I", wg.int32), ("I;16", wg.int32), ("I;16B", wg.int32), ("F", wg.float32)]
)
def test_deeper_images_keep_their_values(mode, dtype):
    result = to_tensor(Image.new(mode, (1, 1), 40_000))
    assert (result.tolist(), result.dtype) == ([[[40_000]]], dtype)


def test_normalize_names_the_step_that_an_image_of_16_bits_lacks():
    image, normalize = Image.fromarray(np.full((1, 1), 65535, np.uint16)), tf.Normalize(0.5, 0.25)
    with pytest.raises(wg.DTypeError, match=r"Lambda\(lambda x: x / 65535\)"):
        normalize(to_tensor(image))
    assert tf.Compose([to_tensor, tf.Lambda(lambda x: x / 65535), normalize])(image).item() == 2


def test_to_tensor_and_normalize_by_hand():
    normalize = tf.Compose([to_tensor, tf.Normalize((0.5, 0, 1), (0.5, 0.1, 2))])
    assert normalize(Image.new("RGB", (1, 1), (255, 51, 0))).flatten().tolist() == [1, 2, -0.5]
    assert to_tensor(Image.new("1", (2, 1), 1)).tolist() == [[[1, 1]]]
    assert to_tensor(np.full((1, 1), 7.0)).tolist() == [[[7]]]
    tensor = wg.ones(1, 1, 1)
    assert tf.Normalize(0.5, 0.25, inplace=True)(tensor) is tensor and tensor.item() == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tf.Normalize(0, 1)(IMAGE), "ToTensor"),
        (lambda: tf.Normalize((0, 0, 0), 1)(wg.ones(1, 2, 2)), "3 means"),
        (lambda: tf.Normalize(0, (1, 0)), "must not be 0"),
        (lambda: tf.Compose([tf.ToTensor]), "brackets"),
        (lambda: tf.Resize(0), "at least 1"),
        (lambda: tf.Resize(4)(PIXELS), "not ndarray"),
        (lambda: tf.Resize(4, "cubic"), "none of nearest"),
        (lambda: tf.RandomCrop(12)(IMAGE), "pad_if_needed"),
        (lambda: tf.RandomRotation(-5), "degrees"),
        (lambda: tf.ColorJitter(hue=0.6), "hue"),
        (lambda: tf.ColorJitter(-0.1), "brightness"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(wg.WingradError, match=message):
        call()
