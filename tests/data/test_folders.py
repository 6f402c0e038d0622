import os
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import wingrad as wg
from wingrad import data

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


def test_hidden_and_other_files_are_passed_over(tmp_path):
    hidden = [".cache/1.png", "__MACOSX/a/1.png", "a/._1.png", "a/.thumbs/1.png", "a/@eaDir/1.png"]
    save(tmp_path, "a/1.png", "cover.png", *hidden)
    for name in ("README.md", "a/Thumbs.db", "a/.DS_Store", "a/notes.txt"):
        (tmp_path / name).write_text("x")
    dataset = data.ImageFolder(tmp_path)
    assert (dataset.classes, relative(dataset)) == (["a"], ["a/1.png"])


def test_links_are_followed_but_not_in_circles(tmp_path):
    save(tmp_path, "root/a/1.png", "elsewhere/2.png")
    (tmp_path / "root/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "root/a/up").symlink_to(tmp_path / "root")
    assert relative(data.ImageFolder(tmp_path / "root")) == ["a/1.png", "b/2.png"]


def test_heic_photos_are_not_left_out_silently(tmp_path):
    save(tmp_path, "a/1.png")
    (tmp_path / "a/2.HEIC").touch()
    with pytest.warns(UserWarning, match="1 HEIC photos"):
        assert len(data.ImageFolder(tmp_path)) == 1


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
