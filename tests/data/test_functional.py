"""The transforms as functions: against Pillow, fixed facts and, if it is installed, torchvision."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

import wingrad as wg
from wingrad.data import transforms as tf
from wingrad.data.transforms import functional as F

PIXELS = np.random.default_rng(0).integers(20, 220, size=(30, 41, 3), dtype="u1")
IMAGE = Image.fromarray(PIXELS)
CORNERS = [[0, 0], [40, 0], [40, 29], [0, 29]]

# A function, its arguments, and what it should give.
FACTS = [
    ("crop", (-1, 38, 3, 5), np.pad(PIXELS[:2, 38:], ((1, 0), (0, 2), (0, 0)))),
    ("pad", ([2, -3],), np.pad(PIXELS[3:-3], ((0, 0), (2, 2), (0, 0)))),
    ("affine", (0, [2, 1], 1, 0), np.pad(PIXELS[:-1, :-2], ((1, 0), (2, 0), (0, 0)))),
    ("affine", (180, [0, 0], 1, 0), PIXELS[::-1, ::-1]),
    ("affine", (25, [0, 0], 1, 0, "bilinear"), IMAGE.rotate(-25, Image.BILINEAR)),
    (
        "perspective",
        (CORNERS, np.add(CORNERS, [0, 2]).tolist(), "nearest"),
        np.pad(PIXELS[:-2], ((2, 0), (0, 0), (0, 0))),
    ),
    ("adjust_sharpness", (0.5,), ImageEnhance.Sharpness(IMAGE).enhance(0.5)),
    ("adjust_gamma", (2,), (255.999 * (PIXELS / 255) ** 2).astype("u1")),
    ("invert", (), 255 - PIXELS),
    ("posterize", (3,), PIXELS & 0b11100000),
    ("autocontrast", (), ImageOps.autocontrast(IMAGE)),
    ("equalize", (), ImageOps.equalize(IMAGE)),
    ("erase", (0, 0, 30, 2, 0), np.pad(PIXELS[:, 2:], ((0, 0), (2, 0), (0, 0)))),
]


@pytest.mark.parametrize(("name", "arguments", "expected"), FACTS, ids=[x[0] for x in FACTS])
def test_images_and_tensors_give_the_expected_pixels(name, arguments, expected):
    function, planes = getattr(F, name), np.array(expected, float).transpose(2, 0, 1)
    np.testing.assert_array_equal(function(IMAGE, *arguments), expected)
    np.testing.assert_allclose(function(F.pil_to_tensor(IMAGE), *arguments), planes, atol=1)
    np.testing.assert_allclose(function(F.to_tensor(IMAGE), *arguments) * 255, planes, atol=1.5)


def test_a_blurred_point_is_the_kernel():
    point = wg.zeros(1, 7, 9)
    point[0, 3, 4] = 1
    along_x, along_y = np.exp(-np.array([4, 1, 0, 1, 4]) / 8), np.exp(-np.array([1, 0, 1]) / 2)
    kernel = np.outer(along_y / along_y.sum(), along_x / along_x.sum())
    np.testing.assert_allclose(F.gaussian_blur(point, (5, 3), (2, 1))[0], np.pad(kernel, 2), 1e-6)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_resizing_without_antialiasing_matches_pytorch(mode):
    image = F.to_tensor(IMAGE)
    expected = torch.nn.functional.interpolate(
        torch.tensor(image.numpy())[None], (9, 12), mode=mode
    )
    np.testing.assert_allclose(F.resize(image, 9, mode, antialias=False), expected[0], atol=1e-5)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "HSV", "1", "I"])
def test_an_image_comes_back_from_its_tensor(mode):
    image = IMAGE.convert(mode)
    assert F.to_pil_image(F.pil_to_tensor(image), mode).tobytes() == image.tobytes()


@pytest.mark.parametrize("dtype", [wg.float16, wg.float32, wg.float64, wg.int32, wg.int64])
def test_every_byte_survives_another_dtype(dtype):
    levels = wg.arange(256).to(wg.uint8).reshape(1, 16, 16)
    assert wg.equal(F.convert_image_dtype(F.convert_image_dtype(levels, dtype), wg.uint8), levels)


GEOMETRIC = [
    tf.Resize((17, 60), "nearest"),
    tf.RandomResize(9, 50, "nearest"),
    tf.CenterCrop(35),
    tf.Pad(3, padding_mode="reflect"),
    tf.RandomCrop(36, 2, pad_if_needed=True),
    tf.RandomResizedCrop(20, interpolation="nearest"),
    tf.RandomOrder([tf.RandomHorizontalFlip(), tf.RandomVerticalFlip(), tf.RandomRotation(90)]),
    tf.RandomChoice([tf.RandomAffine(30, (0.2, 0.2), (0.5, 2), (-9, 9, -5, 5)), tf.Identity()]),
    tf.RandomApply([tf.RandomPerspective(p=1, interpolation="nearest")], 0.9),
]


@pytest.mark.parametrize("transform", GEOMETRIC, ids=lambda x: type(x).__name__)
@pytest.mark.parametrize("image", [IMAGE, F.pil_to_tensor(IMAGE)], ids=["pillow", "tensor"])
def test_a_mask_moves_with_its_image(transform, image):
    mask = tf.Mask(PIXELS[..., 0].astype(np.int64) * (2**40 + 1))
    for _ in range(4):
        moved, target = transform(image, {"mask": mask, "label": wg.tensor([3]), "name": "cat"})
        assert type(target["mask"]) is tf.Mask and (target["label"], target["name"]) == (3, "cat")
        assert wg.equal(F.to_image(moved)[0].long() * (2**40 + 1), target["mask"])


def test_a_mask_is_never_blended_and_has_its_own_fill():
    mask = tf.Mask(Image.fromarray((PIXELS[..., 0] > 99).astype("u1") * 7))
    turn = tf.RandomRotation((45, 45), "bilinear", fill={tf.Mask: 255, "others": (1, 2, 3)})
    steps = [tf.Resize(50, "bicubic"), turn, tf.ToImage()]
    dtypes = {tf.tv_tensors.Image: wg.float32, tf.Mask: wg.int64}
    image, mask = tf.Compose([*steps, tf.ToDtype(dtypes, scale=True), tf.ToPureTensor()])(
        IMAGE, mask
    )
    assert (
        set(mask.numpy().flat) == {0, 7, 255} and mask.dtype == wg.int64 and type(mask) is wg.Tensor
    )
    assert (image[:, 0, 0] * 255).round().tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "transform",
    [
        tf.ColorJitter(0.5, 0.5, 0.5, 0.3),
        tf.RandomGrayscale(1),
        tf.GaussianBlur(3, 1),
        tf.RandomErasing(1, value="random"),
        tf.RandomSolarize(0.5, 1),
        tf.Normalize(0.5, 2),
    ],
    ids=lambda x: type(x).__name__,
)
def test_colours_change_alike_in_all_images_and_in_no_mask(transform):
    image, mask = tf.tv_tensors.Image(F.to_tensor(IMAGE)), tf.Mask(wg.ones(5, 30, 41))
    kept, first, second = transform(mask, image, image)
    assert kept is mask and wg.equal(first, second) and not wg.equal(first, image)


@pytest.mark.parametrize("augment", [tf.RandAugment(3), tf.TrivialAugmentWide()], ids=repr)
def test_automatic_augmentations_vary_and_keep_the_kind(augment):
    wg.manual_seed(0)
    for image in (IMAGE, F.pil_to_tensor(IMAGE), F.to_tensor(IMAGE)):
        results = [augment(image) for _ in range(30)]
        assert {type(x) for x in results} == {type(image)}
        assert len({np.asarray(x).tobytes() for x in results}) > 15


def test_marked_tensors_make_plain_batches_in_workers():
    class Pairs(wg.data.Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return tf.Compose([tf.RandomCrop(8), tf.ToTensor()])(IMAGE, tf.Mask(PIXELS[..., 0]))

    for batch_size in (2, None):
        images, masks = next(iter(wg.data.DataLoader(Pairs(), batch_size, num_workers=1)))
        assert wg.equal((images[..., 0, :, :] * 255).round().byte(), masks)


def test_the_second_versions_path_leads_to_the_same():
    from wingrad.data.transforms.v2.functional import resize

    from wingrad.data.transforms import v2

    assert v2.Resize is tf.Resize and resize is F.resize


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tf.RandomCrop(2)(IMAGE, tf.Mask(wg.ones(4, 4))), "same size"),
        (lambda: tf.Resize(2)("photo.png", 3), "not str"),
        (lambda: F.gaussian_blur(IMAGE, 4), "odd"),
        (lambda: F.five_crop(IMAGE, 35), "does not fit"),
        (lambda: F.to_pil_image(wg.ones(2, 3, 4, 4)), "one image"),
        (lambda: F.adjust_contrast(IMAGE, -1), "at least 0"),
        (lambda: tf.ToDtype(wg.float32)(IMAGE), "ToImage"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(wg.WingradError, match=message):
        call()


# With the largest difference on a float tensor. None is where only Pillow's images are compared:
# torchvision resamples a tensor with other edges and ties than an image.
CALLS = [
    ("resize", ([11, 50],), 1e-5),
    ("resize", (20, 3, 25), 1e-5),
    ("center_crop", ([33, 20],), 0),
    ("center_crop", ([27, 46],), 0),
    ("resized_crop", (-2, 5, 20, 21, [9, 9]), 1e-5),
    ("pad", ([1, 2, 3, 4], 0, "symmetric"), 0),
    ("rotate", (33, 2, True), None),
    ("affine", (20, [3, -2], 1.2, [10, -5], 2), None),
    ("perspective", (CORNERS, [[3, 1], [35, 4], [38, 25], [1, 26]]), None),
    *((f"adjust_{x}", (1.4,), 1e-4) for x in ("brightness", "contrast", "saturation", "sharpness")),
    ("adjust_hue", (0.2,), 1e-5),
    ("adjust_gamma", (0.6, 0.9), 1e-6),
    ("gaussian_blur", ([5, 3],), 1e-6),
    ("rgb_to_grayscale", (3,), 1e-4),
    ("autocontrast", (), 1e-6),
    ("solarize", (0.5,), 0),
]


@pytest.mark.parametrize(("name", "arguments", "tolerance"), CALLS, ids=[x[0] for x in CALLS])
def test_functions_match_torchvision(name, arguments, tolerance):
    theirs = pytest.importorskip("torchvision.transforms.functional")
    ours, peer = getattr(F, name), getattr(theirs, name)
    # torchvision takes Pillow's hues modulo 256, so those that pass red differ by one of them.
    levels = 7 if name == "adjust_hue" else 1
    found, expected = (np.array(x(IMAGE, *arguments), int) for x in (ours, peer))
    np.testing.assert_allclose(found, expected, atol=levels)
    if tolerance is not None:
        expected = peer(theirs.to_tensor(IMAGE), *arguments)
        np.testing.assert_allclose(ours(F.to_tensor(IMAGE), *arguments), expected, atol=tolerance)
