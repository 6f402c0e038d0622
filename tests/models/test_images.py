import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

import wingrad as wg
from wingrad.data import Preprocessing, read_image
from wingrad.errors import ArgumentError, DTypeError, FileError

RED, BLUE, WHITE = [255, 0, 0], [0, 0, 255], [255, 255, 255]


def reread(image, path, **options):
    image.save(path, **options)
    result = read_image(path)
    assert result.mode == "RGB"
    return np.asarray(result)


def test_a_photo_is_turned_as_its_exif_says(tmp_path):
    stored = Image.new("RGB", (32, 16), "blue")
    stored.paste("red", (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = reread(stored, tmp_path / "camera.jpg", exif=exif, quality=100, subsampling=0)
    assert pixels.shape == (32, 16, 3)
    np.testing.assert_allclose(pixels[:16], np.broadcast_to(RED, (16, 16, 3)), atol=2)
    np.testing.assert_allclose(pixels[16:], np.broadcast_to(BLUE, (16, 16, 3)), atol=2)


PIXELS = np.arange(18, dtype="u1").reshape(2, 3, 3)


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_applied_once(tmp_path, orientation, suffix):
    path, exif = tmp_path / f"photo.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    pixels = reread(Image.fromarray(PIXELS), path, exif=exif, lossless=True)
    with Image.open(path) as stored:
        np.testing.assert_array_equal(pixels, ImageOps.exif_transpose(stored))
    np.testing.assert_array_equal(pixels, ImageOps.exif_transpose(read_image(path)))


def test_a_faulty_tag_beside_the_orientation_does_no_harm(tmp_path):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation + resolution_as_text + bytes(4)
    assert reread(Image.new("RGB", (32, 16)), tmp_path / "a.jpg", exif=exif).shape == (32, 16, 3)


@pytest.mark.parametrize("exif", [b"not a TIFF header", b"II*\0"])
def test_unreadable_exif_leaves_the_photo_as_it_is_stored(tmp_path, exif):
    pixels = reread(Image.fromarray(PIXELS), tmp_path / "a.png", exif=b"Exif\0\0" + exif)
    np.testing.assert_array_equal(pixels, PIXELS)


def test_a_wrong_type_is_refused_with_the_remedy():
    with pytest.raises(DTypeError, match=r"a photo is a path.* not int"):
        read_image(3)
    with pytest.raises(DTypeError, match=r"not str; use wg\.data\.read_image"):
        Preprocessing()("photo.jpg")


@pytest.mark.parametrize(("options", "second"), [({}, BLUE), ({"transparency": 1}, WHITE)])
def test_a_palette_gives_its_colours(tmp_path, options, second):
    image = Image.frombytes("P", (2, 1), bytes([0, 1]))
    image.putpalette(RED + BLUE)
    assert reread(image, tmp_path / "palette.png", **options).tolist() == [[RED, second]]


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("1", 1, "png", WHITE),
        ("L", 100, "jpg", [100] * 3),
        ("LA", (0, 0), "png", WHITE),
        ("RGBA", (255, 0, 0, 255), "png", RED),
        ("RGBA", (255, 0, 0, 128), "png", [255, 127, 127]),
        ("RGBA", (0, 0, 0, 0), "webp", WHITE),
        ("CMYK", (0, 255, 255, 0), "jpg", RED),
        ("I;16", 100 * 257, "png", [100] * 3),
        ("I;16", 100 * 257, "pgm", [100] * 3),
        ("I;16B", 0x6400, "tiff", [100] * 3),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, mode, colour, suffix, expected):
    pixels = reread(Image.new(mode, (8, 8), colour), tmp_path / f"photo.{suffix}")
    np.testing.assert_allclose(pixels[0, 0], expected, atol=1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "gif", "bmp"])
def test_a_cut_off_photo_is_named(tmp_path, suffix):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype="u1")).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(FileError, match=f"cut.{suffix}: .*copy it again"):
        read_image(path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "no such file; check the path"),
        (lambda path: path.mkdir(), "a folder; name the photos"),
        (lambda path: path.touch(), "not an image"),
        (lambda path: path.write_text("<html>"), "not an image"),
        (lambda path: Image.new("F", (2, 2), 0.5).save(path, "TIFF"), "floating-point"),
        (lambda path: Image.new("I", (2, 2), 200).save(path, "TIFF"), "32-bit.*scale them"),
    ],
)
def test_an_unreadable_photo_is_named(tmp_path, make, message):
    make(tmp_path / "bad.jpg")
    with pytest.raises(FileError, match=f"bad.jpg: .*{message}"):
        read_image(tmp_path / "bad.jpg")


def test_preprocessing_crops_the_centre_and_normalises():
    pixels = np.random.default_rng(0).integers(256, size=(8, 12, 3), dtype="u1")
    mean, std = (0.1, 0.2, 0.3), (0.5, 1.0, 2.0)
    result = Preprocessing(4, 0.5, "bicubic", mean, std)(Image.fromarray(pixels))
    assert result.dtype is wg.float32
    expected = ((pixels[2:6, 4:8] / 255 - mean) / std).transpose(2, 0, 1)
    np.testing.assert_allclose(result.numpy(), expected, atol=1e-6)


@pytest.mark.parametrize("size", [(1, 1), (1, 200_000), (200_000, 1), (500, 333)])
def test_preprocessing_takes_any_size(size):
    assert Preprocessing()(Image.new("L", size)).shape == (3, 224, 224)


@pytest.mark.parametrize(
    "option", [{"size": 0}, {"crop_pct": 2}, {"interpolation": "cubic"}, {"std": (1, 0, 1)}]
)
def test_preprocessing_refuses_bad_settings(option):
    with pytest.raises(ArgumentError, match=next(iter(option))):
        Preprocessing(**option)
