import os
import struct
import tracemalloc
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image

import wingrad as wg
from wingrad import data
from wingrad.data import transforms

RED, BLUE = (255, 0, 0), (0, 0, 255)


def save(root, *names, image=None, **options):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (image or Image.new("RGB", (4, 4), RED)).save(root / name, **options)


def relative(dataset):
    return [os.path.relpath(path, dataset.root) for path, _ in dataset.samples]


@pytest.mark.parametrize("backwards", [False, True])
def test_order_is_by_code_point_however_the_folder_lists(tmp_path, backwards):
    names = ["Z/1.PNG", "a/10.JPG", "a/2.Jpeg", "a/deep/1.webp", "кот/1.bmp", "猫/写真.tif"]
    save(tmp_path, *(names[::-1] if backwards else names))
    dataset = data.ImageFolder(tmp_path)
    assert dataset.class_to_idx == {"Z": 0, "a": 1, "кот": 2, "猫": 3}
    assert (relative(dataset), dataset.targets) == (names, [0, 1, 1, 1, 2, 3])
    assert [image.size for image, _ in dataset] == [(4, 4)] * 6


def test_accents_as_macos_stores_them_give_the_same_classes(tmp_path):
    save(tmp_path, "e\u0301te\u0301/1.png", "fall/1.png")
    assert data.ImageFolder(tmp_path).classes == ["fall", "été"]


@pytest.mark.filterwarnings("error")
def test_hidden_and_other_files_are_passed_over(tmp_path):
    hidden = [".cache/1.png", "__MACOSX/a/1.png", "a/._1.png", "a/.thumbs/1.png", "a/@eaDir/1.png"]
    save(tmp_path, "a/1.png", *hidden)
    for name in ("README.md", "a/Thumbs.db", "a/.DS_Store", "a/notes.txt"):
        (tmp_path / name).write_text("x")
    dataset = data.ImageFolder(tmp_path)
    assert (dataset.classes, relative(dataset)) == (["a"], ["a/1.png"])


def test_links_are_followed_but_not_in_circles(tmp_path):
    save(tmp_path, "root/a/1.png", "elsewhere/2.png")
    (tmp_path / "root/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "root/a/up").symlink_to(tmp_path / "root")
    assert relative(data.ImageFolder(tmp_path / "root")) == ["a/1.png", "b/2.png"]


@pytest.mark.filterwarnings("error")
def test_a_photo_is_known_by_its_content(tmp_path):
    names = ["a/IMG_4", "a/a.jpe", "a/b.jpg_large", "a/c.jpg?w=800", "a/d.HEIC", "a/e_license"]
    save(tmp_path, *names, format="JPEG")
    save(tmp_path, "a/f.tga", "a/g.pcx")
    dataset = data.ImageFolder(tmp_path)
    assert relative(dataset) == [*names, "a/f.tga", "a/g.pcx"]
    np.testing.assert_allclose([image.getpixel((0, 0)) for image, _ in dataset], [RED] * 8, atol=2)


@pytest.mark.filterwarnings("error")
def test_sidecars_and_the_icon_of_a_folder_are_passed_over_unopened(tmp_path, monkeypatch):
    save(tmp_path, "a/1.png", "a/Folder.ico", "folder.ico", image=Image.new("RGB", (16, 16)))
    for name in ("a/1.xml", "a/1.png.json", "a/desktop.ini", "labels.csv"):
        (tmp_path / name).write_text("x")
    opened, original = [], open
    with monkeypatch.context() as patch:
        patch.setattr("builtins.open", lambda *given: opened.append(given) or original(*given))
        dataset = data.ImageFolder(tmp_path)
    assert (relative(dataset), opened) == (["a/1.png"], [])


NO_PHOTOS = {
    "1.HEIC": (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "a HEIC photo"),
    "1.CR3": (b"\0\0\0\x18ftypcrx \0\0\0\x01crx isom", "a camera's RAW file"),
    "1.MOV": (b"\0\0\0\x14ftypqt  \0\0\0\0qt  ", "a video"),
    "1.mpg": (b"\0\0\x01\xb3\x14\0\xf0\x13", "a video"),
    "1.pdf": (b"%PDF-1.7\n", "a PDF document"),
    "1.eps": (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 4 4\n", "a PostScript drawing"),
    "1.svg": (b'<?xml version="1.0"?>\n<svg/>', "an SVG drawing"),
    "1.dcm": (bytes(128) + b"DICM", "a DICOM scan"),
    "download": (b"<!DOCTYPE html><svg/>", "a web page"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
}


@pytest.mark.parametrize("name", NO_PHOTOS)
def test_what_is_no_photo_is_named_for_what_it_is(tmp_path, name):
    content, cause = NO_PHOTOS[name]
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / name).write_bytes(content)
    with pytest.raises(wg.FileError, match=f"(?s)has no images.*{cause}: .*{name}"):
        data.ImageFolder(tmp_path)
    save(tmp_path, "a/2.png")
    with pytest.warns(UserWarning, match=f"{cause}: .*{name}"):
        assert relative(data.ImageFolder(tmp_path)) == ["a/2.png"]
    with pytest.raises(wg.FileError, match=f"it is {cause}"):
        data.read_image((tmp_path / "a" / name).rename(tmp_path / "renamed.jpg"))


def test_the_thumbnail_of_a_raw_file_does_not_pass_for_the_photo(tmp_path):
    save(tmp_path, "a/1.tif", "a/2.NEF", format="TIFF")
    with pytest.warns(UserWarning, match=r"RAW file: .*2\.NEF"):
        assert relative(data.ImageFolder(tmp_path)) == ["a/1.tif"]


def test_loose_photos_and_broken_links_are_named(tmp_path):
    save(tmp_path, "a/1.png", "cover.png")
    (tmp_path / "b").symlink_to(tmp_path / "unmounted")
    (tmp_path / "a/loop").symlink_to("loop")
    (tmp_path / "a/2.png").symlink_to("moved.png")
    os.mkfifo(tmp_path / "a/pipe")
    with pytest.warns(UserWarning, match="left out") as caught:
        dataset = data.ImageFolder(tmp_path)
    others, loose = (str(each.message) for each in caught)
    assert f"nowhere: {tmp_path}/b, {tmp_path}/a/loop" in others and "a/pipe" in others
    assert loose.endswith(f"no class folder are left out: {tmp_path}/cover.png")
    with pytest.raises(wg.FileError, match=r"a link to moved\.png"):
        dataset[1]


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_further_frames_are_not_dropped_without_a_word(tmp_path, suffix):
    more = [Image.new("RGB", (4, 4), BLUE)]
    save(tmp_path, f"1.{suffix}", save_all=True, append_images=more, lossless=True)
    with pytest.warns(UserWarning, match=f"1.{suffix} has several frames"):
        assert data.read_image(tmp_path / f"1.{suffix}").getpixel((0, 0)) == RED


@pytest.mark.parametrize(
    "folders",
    [
        "training_set/cat training_set/dog test_set/cat test_set/dog",
        "2023/cat 2023/dog 2023/fox 2024/cat 2024/dog",
        "seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/a seg_test/seg_test/b pred",
        "train/cat train/dog test",
        "cat dog test/cat test/dog",
        "Cats Dogs test/cat test/dog",
        "train test",
        "Train test1 extra",
        "val2017 test2017",
        "training_set test_images",
        "cat_train cat_test dog_train dog_test",
        "a/Cat a/Dog b/cat b/dog",
        "a/Polar-Bears a/Seals b/polar_bear b/seal",
    ],
)
def test_splits_are_not_taken_for_classes(tmp_path, folders):
    save(tmp_path, *(f"{folder}/1.png" for folder in folders.split()))
    with pytest.raises(wg.FileError, match=r"like (splits|a split), not"):
        data.ImageFolder(tmp_path)
    names = sorted(os.listdir(tmp_path))
    assert data.ImageFolder(tmp_path, classes=names).classes == names


@pytest.mark.parametrize(
    "folders",
    [
        "cat/images dog/images",
        "cat/siamese cat/tabby dog/pug dog/boxer",
        "cat/train cat/test dog/train dog/test",
        "bus train",
        "steam_train test_tube",
        "test1 test2",
        "bus train/steam train/diesel",
        "steam_train/old steam_train/new test_tube",
        "a/day a/night b/day b/night c d e",
    ],
)
def test_classes_with_sub_folders_are_not_taken_for_splits(tmp_path, folders):
    save(tmp_path, *(f"{folder}/1.png" for folder in folders.split()))
    assert data.ImageFolder(tmp_path).classes == sorted(os.listdir(tmp_path))


def test_the_fingerprint_follows_the_bytes_and_not_the_place(tmp_path):
    for root, colours in (("one", (RED, BLUE)), ("moved", (RED, BLUE)), ("swapped", (BLUE, RED))):
        for name, colour in zip("ab", colours, strict=True):
            save(tmp_path / root, f"{name}/1.bmp", image=Image.new("RGB", (4, 4), colour))
    one, swapped = (data.ImageFolder(tmp_path / root) for root in ("one", "swapped"))
    moved = data.ImageFolder(tmp_path / "moved", transforms.ToTensor())
    assert one._fingerprint() == moved._fingerprint() != swapped._fingerprint()


@pytest.mark.filterwarnings("error")
def test_a_phones_photo_of_200_megapixels_is_read_and_cropped(tmp_path):
    limit, stored = Image.MAX_IMAGE_PIXELS, Image.new("L", (16320, 12240), 51)
    stored.save(tmp_path / "1.jpg")
    photo = data.read_image(tmp_path / "1.jpg")
    assert (photo.size, photo.getpixel((16319, 12239))) == ((16320, 12240), (51, 51, 51))
    assert transforms.CenterCrop((12000, 16000))(stored).size == (16000, 12000)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("mode", ["RGB", "P", "I;16", "RGBA"])
def test_large_images_give_the_pixels_of_small_ones(tmp_path, monkeypatch, mode, compression):
    pixels = np.random.default_rng(0).integers(256, size=(9, 12, 4), dtype="u1")
    image = Image.fromarray(pixels.view("u2")[..., 0] if mode == "I;16" else pixels).convert(mode)
    image.save(tmp_path / "1.tif", compression=compression)

    def results():
        photo = data.read_image(tmp_path / "1.tif")
        crops = transforms.CenterCrop((8, 10))(image), transforms.CenterCrop(15)(image)
        return photo, *crops, data.Preprocessing(8)(photo).numpy()

    expected = results()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 60)
    with warnings.catch_warnings(action="error"):
        for found, wanted in zip(results(), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)
    assert Image.MAX_IMAGE_PIXELS == 60
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 50)
    with pytest.raises(wg.FileError, match="12x9 pixels are more than the limit of 100;"):
        data.read_image(tmp_path / "1.tif")


def test_a_photo_above_the_limit_is_refused_from_its_header(tmp_path):
    save(tmp_path, "1.png")
    content = bytearray((tmp_path / "1.png").read_bytes())
    content[16:24] = struct.pack(">II", 25_000, 20_001)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "1.png").write_bytes(content)
    with pytest.raises(
        wg.FileError, match="25000x20001 pixels are more than the limit of 500,000,"
    ):
        data.read_image(tmp_path / "1.png")


def test_every_kind_of_image_batches_as_rgb(tmp_path):
    kinds = {
        "1-grey.png": (Image.new("L", (4, 4), 51), (0.2, 0.2, 0.2)),
        "2-cmyk.tif": (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), (1, 0, 0)),
        "3-clear.png": (Image.new("RGBA", (4, 4), (9, 9, 9, 0)), (1, 1, 1)),
        "4-deep.png": (Image.fromarray(np.full((4, 4), 13107, np.uint16)), (0.2, 0.2, 0.2)),
        "5-web.webp": (Image.new("RGB", (4, 4), BLUE), (0, 0, 1)),
    }
    for name, (image, _) in kinds.items():
        save(tmp_path / "a", name, image=image, lossless=True)
    dataset = data.ImageFolder(tmp_path, data.transforms.ToTensor(), lambda target: target + 7)
    ((images, targets),) = data.DataLoader(dataset, 5)
    expected = [colour for _, colour in kinds.values()]
    np.testing.assert_allclose(images.numpy()[:, :, 0, 0], expected, atol=1e-6)
    assert targets.tolist() == [7] * 5


def test_a_camera_photo_is_set_upright(tmp_path):
    stored, exif = Image.new("RGB", (32, 16), BLUE), Image.Exif()
    stored.paste(RED, (0, 0, 16, 16))
    exif[0x0112] = 6
    save(tmp_path, "a/1.JPG", image=stored, exif=exif)
    image, _ = data.ImageFolder(tmp_path)[0]
    assert image.size == (16, 32)
    np.testing.assert_allclose(np.asarray(image)[[4, 28], 8], [RED, BLUE], atol=4)


def test_a_palette_gives_its_colours(tmp_path):
    stored = Image.frombytes("P", (2, 1), b"\0\1")
    stored.putpalette(RED + BLUE)
    save(tmp_path, "a/1.png", image=stored)
    assert np.asarray(data.ImageFolder(tmp_path)[0][0]).tolist() == [[list(RED), list(BLUE)]]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_damaged_image_is_named(tmp_path, workers):
    save(tmp_path, "a/1.png", "a/2.png")
    damaged = tmp_path / "a/2.png"
    damaged.write_bytes(damaged.read_bytes()[:45])
    dataset = data.ImageFolder(tmp_path, data.transforms.ToTensor())
    with pytest.raises(wg.FileError) as caught:
        list(data.DataLoader(dataset, num_workers=workers))
    assert str(damaged) in str(caught.value)


def test_a_validation_folder_takes_the_training_classes(tmp_path):
    save(tmp_path, "dog/1.png")
    dataset = data.ImageFolder(tmp_path, classes=["cat", "dog"])
    assert (dataset.classes, dataset.targets) == (["cat", "dog"], [1])
    with pytest.raises(wg.FileError, match="dog is none of the classes 'cat', 'cow'"):
        data.ImageFolder(tmp_path, classes=["cat", "cow"])


def test_missing_and_empty_folders_are_explained(tmp_path):
    with pytest.raises(wg.FileError, match=r"cannot read the folder .*absent"):
        data.ImageFolder(tmp_path / "absent")
    save(tmp_path, "a/1.png")
    with pytest.raises(wg.FileError, match="no class folders"):
        data.ImageFolder(tmp_path / "a")
    (tmp_path / "b").mkdir()
    with pytest.raises(wg.FileError, match="b has no images"):
        data.ImageFolder(tmp_path)
    assert data.ImageFolder(tmp_path, allow_empty=True).classes == ["a", "b"]


def test_a_folder_costs_its_names_and_no_more(tmp_path):
    save(tmp_path, "a/0.png", image=Image.new("RGB", (32, 32)))
    for number in range(1, 500):
        os.link(tmp_path / "a/0.png", tmp_path / f"a/{number}.png")
    data.ImageFolder(tmp_path)[0]
    tracemalloc.start()
    dataset = data.ImageFolder(tmp_path)
    assert sum(1 for _ in dataset) == 500
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 500 * (len(str(tmp_path)) + 250)
