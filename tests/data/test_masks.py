"""Masks as people save and name them."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

import wingrad as wg
from wingrad.data.masks.coding import MaskCoding
from wingrad.data.masks.files import read_mask, tally
from wingrad.recipes import Settings, masks

COLOURS = np.array([[0, 0, 0], [200, 0, 0], [0, 90, 255]], np.uint8)


def truth(number, classes=3):
    """Without symmetry, and with the last class only in every other mask."""
    labels = np.zeros((20, 30), np.int64)
    labels[2 + number : 12, 3:14] = 1
    if classes > 2 and number % 2:
        labels[13:19, 18:28] = 2
    return labels


def grey(*levels, dtype=np.uint8):
    return lambda labels: Image.fromarray(np.array(levels, dtype)[labels])


def palette(labels):
    image = Image.fromarray(labels.astype(np.uint8))
    image.putpalette(COLOURS.tobytes())
    return image


def coloured(labels):
    return Image.fromarray(COLOURS[labels])


def on_a_layer(labels):
    return Image.fromarray(np.array([[9, 9, 9, 0], [0, 0, 0, 255]], np.uint8)[labels])


def optimised(labels):
    """With a palette of just its own colours, in the order of their counts."""
    return coloured(labels).quantize()


def write(root, save=palette, classes=3, count=4, photo="{}.jpg", mask="{}.png"):
    for number in range(count):
        for folder, name, image in (
            ("images", photo, Image.new("RGB", (30, 20), (40 * number, 0, 0))),
            ("masks", mask, save(truth(number, classes))),
        ):
            path = root / folder / name.format(number)
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path)
    return root


def read(root, **settings):
    return masks.read(root, Settings(**settings)).data


def assert_right(data, classes=3):
    assert len(data.classes) == classes
    for number, found in enumerate(data):
        np.testing.assert_array_equal(found, truth(number, classes))


@pytest.mark.parametrize(
    ("save", "values"),
    [
        (palette, (0, 1, 2)),
        (grey(0, 1, 2), (0, 1, 2)),
        (grey(1, 2, 3), (1, 2, 3)),
        (grey(0, 128, 255), (0, 128, 255)),
        (lambda labels: grey(0, 128, 255)(labels).convert("P"), (0, 128, 255)),
        (grey(0, 300, 65535, dtype="<u2"), (0, 300, 65535)),
        (lambda labels: grey(0, 7, 9)(labels).convert("RGB"), (0, 7, 9)),
        (lambda labels: grey(0, 7, 9)(labels).convert("RGBA"), (0, 7, 9)),
        (lambda labels: coloured(labels * 2 % 3), (0, 0x005AFF, 0xC80000)),
        (grey(0, 255), (0, 255)),
        (grey(0, 1), (0, 1)),
        (grey(False, True, dtype=bool), (0, 255)),
        (on_a_layer, (-1, 0)),
    ],
)
def test_masks_are_read_and_predictions_are_written_alike(tmp_path, save, values):
    data = read(write(tmp_path, save, len(values)))
    assert (data.coding.values, data.coding.void) == (values, ())
    assert_right(data, len(values))

    coding = MaskCoding.from_json(data.coding.as_json())
    coding.image_of(data[1]).save(tmp_path / "again.png")
    np.testing.assert_array_equal(coding.classes_of(read_mask(tmp_path / "again.png")), data[1])
    with Image.open(tmp_path / "again.png") as ours, Image.open(data.pairs[1].mask) as theirs:
        if values[0] >= 0:
            assert ours.convert("RGB").tobytes() == theirs.convert("RGB").tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_tiff_of_whole_numbers_is_read(tmp_path, dtype):
    assert_right(read(write(tmp_path, grey(0, 1, 2, dtype=dtype), mask="{}.tif")))


@pytest.mark.parametrize(
    ("save", "other", "classes"),
    [
        (grey(0, 255), grey(False, True, dtype=bool), 2),
        (grey(0, 1), grey(False, True, dtype=bool), 2),
        (grey(0, 128, 255), lambda labels: grey(0, 128, 255)(labels).quantize(), 3),
        (palette, grey(0, 1, 2), 3),
    ],
)
def test_a_file_that_was_saved_in_another_way_means_the_same(tmp_path, save, other, classes):
    write(tmp_path, save, classes)
    other(truth(3, classes)).save(tmp_path / "masks/3.png")
    assert_right(read(tmp_path), classes)


def test_palettes_that_differ_are_read_by_colour(tmp_path):
    data = read(write(tmp_path, lambda labels: optimised(labels * 2 % 3)))
    assert data.coding.kind == "colour"
    assert_right(data)


@pytest.mark.parametrize(
    ("levels", "void", "expected"),
    [
        ((0, 1, 255), None, [0, 1, -1]),
        ((0, 15, 255), None, [0, 1, -1]),
        ((0, 1, 255), "none", [0, 1, 2]),
        ((0, 1, 2), "0", [-1, 0, 1]),
        ((0, 128, 255), "128", [0, -1, 1]),
    ],
)
def test_void(tmp_path, levels, void, expected):
    data = read(write(tmp_path, grey(*levels)), void=void)
    np.testing.assert_array_equal(data[1], np.array(expected)[truth(1)])


@pytest.mark.parametrize(
    ("save", "void"),
    [
        (palette, "#005AFF"),
        (grey(0, 128, 255), "#ffffff"),
        (lambda labels: Image.fromarray(np.uint8([[0] * 3, [9, 0, 0], [255] * 3])[labels]), "255"),
    ],
)
def test_void_goes_by_number_or_by_colour(tmp_path, save, void):
    expected = np.array([0, 1, -1])[truth(1)]
    np.testing.assert_array_equal(read(write(tmp_path, save), void=void)[1], expected)
    np.testing.assert_array_equal(masks.judged(tmp_path, read(tmp_path).coding, void)[1], expected)


def test_a_void_that_no_mask_has_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="the 25 of --void; they have 0, 1, 255"):
        read(write(tmp_path, grey(0, 1, 255)), void="25")


def test_a_class_is_left_out_of_a_judgement_beside_the_void_of_training(tmp_path):
    judged = masks.judged(tmp_path, read(write(tmp_path, grey(0, 1, 255))).coding, void="0")
    np.testing.assert_array_equal(judged[1], np.array([-1, 1, -1])[truth(1)])


def test_class_numbers_with_void_are_not_taken_for_blurred_white_on_black(tmp_path):
    judged = masks.judged(write(tmp_path, grey(0, 1, 255)), MaskCoding("grey", (0, 255)))
    with pytest.raises(wg.WingradError, match=r"1\.png: it has 1,"):
        judged[1]


def test_a_mask_that_is_void_throughout_is_left_out(tmp_path):
    for split, count in (("train", 4), ("val", 2)):
        write(tmp_path / split, grey(0, 1, 255), count=count)
    Image.new("L", (30, 20), 255).save(tmp_path / "val/masks/0.png")
    with pytest.warns(UserWarning, match=r"void throughout: \S*0\.png"):
        (judged,) = masks.read(tmp_path, Settings()).validation
    np.testing.assert_array_equal(judged, np.array([0, 1, -1])[truth(1)])
    Image.new("L", (30, 20), 255).save(tmp_path / "val/masks/1.png")
    with pytest.raises(wg.WingradError, match="void throughout"):
        read(tmp_path)


def test_two_spellings_of_the_object_are_not_taken_for_void(tmp_path):
    write(tmp_path, grey(0, 1), 2)
    grey(0, 255)(truth(3, 2)).save(tmp_path / "masks/3.png")
    with pytest.raises(wg.WingradError, match=r"0\.png.*others 255 \(.*3\.png.*--void 255"):
        read(tmp_path)


def as_jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=80)
    return Image.open(file)


def blurred(image):
    return image.filter(ImageFilter.GaussianBlur(0.6))


def test_black_and_white_survives_jpeg(tmp_path):
    data = read(write(tmp_path, grey(0, 255), 2, mask="{}.jpg"))
    assert data.is_thresholded
    assert_right(data, 2)


@pytest.mark.parametrize("spoil", [as_jpeg, blurred])
def test_black_and_white_survives_blurring(tmp_path, spoil):
    assert_right(read(write(tmp_path, lambda labels: spoil(grey(0, 255)(labels)), 2)), 2)


@pytest.mark.parametrize(
    ("save", "name"),
    [
        (grey(0, 128, 255), "{}.jpg"),
        (grey(0, 1, 2), "{}.jpg"),
        (coloured, "{}.jpg"),
        (lambda labels: blurred(grey(0, 128, 255)(labels)), "{}.png"),
        (lambda labels: blurred(coloured(labels)), "{}.png"),
    ],
)
def test_blended_classes_are_refused_by_name(tmp_path, save, name):
    with pytest.raises(wg.WingradError, match=r"masks/\d\.(jpg|png).*without smoothing"):
        read(write(tmp_path, save, mask=name))


def test_thin_classes_are_not_taken_for_blur(tmp_path):
    def outlined(labels):
        image = grey(0, 255)(labels)
        ImageDraw.Draw(image).rectangle((1, 1, 20, 15), outline=128)
        return image

    assert read(write(tmp_path, outlined, 2)).coding.values == (0, 128, 255)


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{}.png", "{}.png"),
        ("IMG_00{}.JPG", "img_00{}_mask.png"),
        ("image{}.jpeg", "mask_0{}.PNG"),
        ("a {}.jpg", "a {}.jpg.png"),
        ("caf\u00e9/{}.jpg", "cafe\u0301/{}-seg.png"),
        ("{}/scan.jpg", "{}/scan_gt.png"),
        ("2024/{}.jpg", "{}.png"),
        ("x_{}_leftImg8bit.png", "x_{}_gtFine_labelIds.png"),
    ],
)
def test_files_are_paired_as_people_name_them(tmp_path, photo, mask):
    write(tmp_path, photo=photo, mask=mask)
    for stray in ("images/Thumbs.db", "masks/._0.png", "masks/0.json", "images/notes"):
        (tmp_path / stray).write_text("stray")
    assert_right(read(tmp_path))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "masks/2.png").unlink(), r"no mask, or several, for: \S*2\.jpg"),
        (lambda root: (root / "images/2.jpg").unlink(), r"no photo, or several, for: \S*2\.png"),
        (lambda root: palette(truth(2)).save(root / "masks/2.gif"), r"2\.gif, \S*2\.png"),
        (lambda root: palette(truth(2)[1:]).save(root / "masks/2.png"), r"2\.png is 30x19.*30x20"),
        (lambda root: (root / "masks/2.png").write_bytes(b"\x89PNG"), r"the mask \S*2\.png"),
        (lambda root: (root / "labels.txt").write_text("one"), r"labels\.txt.*0, 1, 2"),
    ],
)
def test_a_fault_is_named(tmp_path, spoil, message):
    spoil(write(tmp_path))
    with pytest.raises(wg.WingradError, match=message):
        read(tmp_path)


def store_turned(path, orientation):
    """As a camera does: the pixels lie on their side, and a tag says so."""
    back = {3: Image.Transpose.ROTATE_180, 6: Image.Transpose.ROTATE_90}[orientation]
    with Image.open(path) as image:
        turned, tags = image.transpose(back), Image.Exif()
    tags[0x0112] = orientation
    turned.save(path, exif=tags)
    return back


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
@pytest.mark.parametrize("drawn", ["upright", "on the stored pixels", "with the same tag"])
def test_masks_follow_photos_that_a_tag_turns(tmp_path, drawn, suffix):
    write(tmp_path, photo=f"{{}}.{suffix}")
    for number, orientation in ((0, 6), (1, 3)):
        back = store_turned(tmp_path / f"images/{number}.{suffix}", orientation)
        if drawn == "on the stored pixels":
            palette(truth(number)).transpose(back).save(tmp_path / f"masks/{number}.png")
        elif drawn == "with the same tag":
            store_turned(tmp_path / f"masks/{number}.png", orientation)
    assert_right(read(tmp_path))


def test_a_turn_that_nothing_settles_is_refused(tmp_path):
    store_turned(write(tmp_path) / "images/1.jpg", 3)
    with pytest.raises(wg.WingradError, match=r"EXIF tag turns \S*1\.jpg"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("save", "text"),
    [
        (palette, "\ufeffbackground\r\ncat\r\n2nd dog\r\n\r\n"),
        (palette, "cat\n2nd dog"),
        (palette, "__ignore__\nbackground\ncat\n2nd dog\nunused"),
        (palette, "id,name\n0,background\n1,cat\n2,2nd dog"),
        (palette, "0 90 255 2nd dog\n200 0 0 cat\n1 2 3 unused"),
        (grey(1, 2, 3), "background\ncat\n2nd dog"),
        (grey(0, 2, 4), "background\nant\ncat\nbee\n2nd dog"),
        (grey(0, 128, 255), "255: 2nd dog\n128, cat"),
        (lambda labels: coloured(labels * 2 % 3), "200 0 0 2nd dog\n0 90 255\tcat"),
        (lambda labels: coloured(labels * 2 % 3), "#C80000 2nd dog\n#005aff cat"),
    ],
)
def test_names(tmp_path, save, text):
    (write(tmp_path, save) / "Classes.txt").write_text(text, "utf-8")
    assert read(tmp_path).classes == ["background", "cat", "2nd dog"]


@pytest.mark.parametrize("inner", [False, True])
def test_splits_lie_around_or_within_the_two_folders(tmp_path, inner):
    for split, count in (("train", 4), ("val", 2)):
        names = {"photo": f"{split}/{{}}.jpg", "mask": f"{split}/{{}}.png"} if inner else {}
        write(tmp_path if inner else tmp_path / split, count=count, **names)
    samples = masks.read(tmp_path, Settings())
    assert (len(samples.data), len(samples.validation)) == (4, 2)
    assert masks.judged(tmp_path, samples.data.coding).pairs == samples.validation.pairs


def test_photos_of_the_classes_images_and_masks_have_a_way_out(tmp_path):
    write(tmp_path, mask="other {}.png")
    with pytest.raises(wg.WingradError, match="--nested"):
        read(tmp_path)
    assert not masks.is_for(tmp_path, Settings(nested=True))


def test_a_value_that_the_model_does_not_know_is_refused(tmp_path):
    judged = masks.judged(write(tmp_path, grey(0, 1, 7)), MaskCoding("grey", (0, 1)))
    with pytest.raises(wg.WingradError, match=r"1\.png: it has 7"):
        judged[1]
    assert masks.judged(tmp_path, judged.coding, void="7")[1].min() == -1


def test_tally_agrees_with_numpy():
    random = np.random.default_rng(0)
    for _ in range(20):
        values = random.integers(-2, 4, random.integers(1, 9, 2)).repeat(2, 1)
        assert tally(values) == dict(zip(*np.unique(values, return_counts=True), strict=True))
