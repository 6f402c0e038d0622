"""`wingrad train` on images and masks, and the commands that take the folder it writes."""

import csv
import json
import shutil
import signal
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import wingrad as wg
from wingrad import recipes
from wingrad.recipes import Settings, masks
from wingrad.recipes.splitting import Split

PALETTE = [0, 0, 0, 200, 0, 0, 0, 0, 0, 0, 90, 255]
NAMES = ["ground", "$\\a$ [red]", "_blue"]


def write(root, sizes, line=None):
    """Two boxes with a void row, in colours that tell their values."""
    random = np.random.default_rng(0)
    for name in ("images", "masks"):
        (root / name).mkdir(parents=True)
    for number, (height, width) in enumerate(sizes):
        values = np.zeros((height, width), np.uint8)
        for value in (1, 3):
            top, left = random.integers(height // 2), random.integers(width // 2)
            values[top : top + height // 2, left : left + (line or width // 3)] = value
        pixels = np.reshape(PALETTE, (4, 3))[values] * 0.9 + random.uniform(
            0, 20, (height, width, 3)
        )
        Image.fromarray(pixels.astype(np.uint8)).save(root / "images" / f"{number}.png")
        values[-1] = 255
        mask = Image.fromarray(values)
        mask.putpalette(PALETTE + [224] * (768 - len(PALETTE)))
        mask.save(root / "masks" / f"{number}_mask.png")
    (root / "labels.txt").write_text("\n".join(NAMES))
    return root


def prepared(root, **settings):
    settings = Settings(**settings)
    return masks.prepare(masks.read(root, settings), Split([0], []), settings)


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    """With the shares of the classes forgotten, it predicts all of them."""
    root = tmp_path_factory.mktemp("masks")
    task = prepared(write(root / "data", [(18, 22)] * 8 + [(25, 17)] * 2))
    (root / "out").mkdir()
    wg.save(task.model.state_dict() | {"head.bias": wg.zeros(3)}, root / "out/model.safetensors")
    (root / "out/config.json").write_text(task.files["config.json"])
    return root / "data", root / "out"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("masks")
    data, said = write(root / "data", [(18, 22)] * 8 + [(25, 17)] * 2), []
    settings = Settings(epochs=3, validation_split=0.2)
    recipes.train(data, root / "out", settings, workers=0, announce=said.append)
    return data, root / "out", "\n".join(said)


@pytest.mark.slow
def test_training_says_what_it_understood_and_draws_predictions(trained):
    _, out, said = trained
    assert "on 8 photos" in said
    assert all(name in said for name in [*NAMES, "255  (void)"])
    config = json.loads((out / "config.json").read_text())
    assert (config["masks"]["values"], config["masks"]["void"]) == ([0, 1, 3], [255])
    assert Image.open(out / "predictions.png").width > 1000


@pytest.mark.slow
def test_masks_are_written_in_the_users_palette_and_shares_agree(trained, wingrad, tmp_path):
    data, out, _ = trained
    for model, folder in ((out, "a"), (out, "a"), (out / "model.onnx", "b")):
        assert wingrad("run", model, data, "-o", tmp_path / folder)[0] == 0
    assert wingrad("run", out, data / "images", "-o", tmp_path / "shares.csv")[0] == 0
    with (tmp_path / "shares.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(list((tmp_path / "a").iterdir())) == 10
    for row in rows:
        mask, exported = (Image.open(tmp_path / x / Path(row["file"]).name) for x in "ab")
        assert mask.size == Image.open(row["file"]).size
        assert mask.getpalette()[:12] == PALETTE
        assert np.mean(np.asarray(mask) != np.asarray(exported)) < 0.01  # ties
        for value, name in zip((0, 1, 3), NAMES, strict=True):
            share = np.mean(np.asarray(mask) == value)
            assert float(row[f"share_{name}"]) == pytest.approx(share, abs=1e-5)


def test_no_photo_true_mask_or_corrected_mask_is_replaced(untrained, wingrad, tmp_path):
    data, out = shutil.copytree(untrained[0], tmp_path / "data"), untrained[1]
    assert wingrad("run", out, data / "images/0.png", "-o", tmp_path / "fixed")[0] == 0
    with Image.open(tmp_path / "fixed/0.png") as mask:
        notes = PngInfo()
        notes.add_text(*next(iter(mask.text.items())))
        mask.putpixel((0, 0), 2)
        mask.save(tmp_path / "fixed/0.png", pnginfo=notes)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.png")}
    for target in (data / "images", data / "masks", data / "masks/0_mask.png", tmp_path / "fixed"):
        status, _, errors = wingrad("run", out, data / "images/0.png", "-o", target)
        assert (status, "will not" in errors) == (2, True)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.png")}


def test_a_run_goes_on_past_a_damaged_photo_and_keeps_names_apart(untrained, wingrad, tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ("a.png", "a.jpg", "deep/a.png"):
        Image.open(untrained[0] / "images/0.png").save(tmp_path / name)
    (tmp_path / "0.jpg").write_bytes(b"")
    for _ in range(2):
        status, _, errors = wingrad("run", untrained[1], tmp_path, "-o", tmp_path / "out")
        assert (status, "0.jpg" in errors) == (2, True)
        found = {str(x.relative_to(tmp_path / "out")) for x in (tmp_path / "out").rglob("*.png")}
        assert found == {"a.png.png", "a.jpg.png", "deep/a.png"}


def test_eval_counts_the_pixels_as_numpy_does(untrained, wingrad, tmp_path):
    data = write(tmp_path, [(30, 21), (12, 40)])
    status, output, _ = wingrad("eval", untrained[1], data, "--json")
    segment = wg.models.Segmenter(untrained[1])
    predicted, true = (
        np.concatenate([np.asarray(read(number))[:-1].ravel() for number in range(2)])
        for read in (
            lambda number: segment.to_image(segment(data / f"images/{number}.png")),
            lambda number: Image.open(data / f"masks/{number}_mask.png"),
        )
    )
    ious = [
        ((predicted == x) & (true == x)).sum() / ((predicted == x) | (true == x)).sum()
        for x in (0, 1, 3)
    ]
    assert status == 0
    assert [each["iou"] for each in json.loads(output)["classes"]] == pytest.approx(ious)


@pytest.mark.slow
def test_a_trained_folder_is_gone_on_from_and_another_model_is_refused(trained, tmp_path):
    data, out, _ = trained
    saved = wg.load(out / "model.safetensors")
    for name, weight in prepared(data, model=str(out)).model.state_dict().items():
        np.testing.assert_array_equal(weight, saved[name])
    other = prepared(data, model=str(out), void="3,255").model
    assert other.head.out_channels == 2
    np.testing.assert_array_equal(other.ups[0].weight.detach(), saved["ups.0.weight"])
    (tmp_path / "config.json").write_text('{"architecture": "resnet18"}')
    with pytest.raises(wg.WingradError, match=r"resnet18.*masks need a U-Net"):
        prepared(data, model=str(tmp_path))


@pytest.mark.parametrize("flip", [None, True])
def test_augmentation_keeps_photo_and_mask_together(tmp_path, flip):
    wg.manual_seed(0)
    task, agree = prepared(write(tmp_path, [(90, 200), (40, 50), (200, 170)]), flip=flip), []
    for index in list(range(len(task.training))) * 10:
        (red, _, blue), classes = (each.numpy() for each in task.training[index])
        seen = np.where(red > -0.6, 1, np.where(blue > -0.2, 2, 0))
        agree.append((seen == classes)[classes >= 0].mean())
    assert np.mean(agree) > 0.99


def test_validation_sees_each_pixel_once(tmp_path):
    task = prepared(write(tmp_path, [(401, 803), (20, 20)]), size=2048)
    seen = np.concatenate([classes.numpy().ravel() for _, classes in task.validation])
    true = task.judged[1][0]
    np.testing.assert_array_equal(np.bincount(seen[seen >= 0]), np.bincount(true[true >= 0]))


@pytest.mark.parametrize(("line", "shrinks"), [(None, True), (2, False)])
def test_photos_are_shrunk_only_as_far_as_their_regions_allow(tmp_path, line, shrinks):
    config = json.loads(prepared(write(tmp_path, [(400, 450)] * 3, line)).files["config.json"])
    assert (config["masks"]["shrinks"], config["size"]) == (shrinks, 128 if shrinks else 400)


@pytest.mark.slow
def test_the_int8_file_gives_the_folders_masks_at_any_size(trained, wingrad, tmp_path):
    data, int8 = write(tmp_path / "data", [(18, 22)] * 47 + [(41, 23)]), tmp_path / "int8.onnx"
    assert wingrad("quantize", trained[1], "--data", data, "-o", int8)[0] == 0
    ours, floats = (wg.models.Segmenter(x)(data / "images/47.png") for x in (int8, trained[1]))
    assert np.mean(ours == floats) > 0.95


@pytest.mark.slow
def test_an_interrupted_run_ends_with_the_same_weights(trained, tmp_path, monkeypatch):
    def interrupt(self, trainer, logs):
        if trainer.step == 3:
            signal.raise_signal(signal.SIGINT)

    settings = Settings(epochs=3, validation_split=0.2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(wg.train.SaveBest, "on_batch_end", interrupt)
        recipes.train(trained[0], tmp_path, settings, workers=0)
    recipes.train(trained[0], tmp_path, Settings(), resume=True, workers=1)
    ours, whole = (
        wg.load(out / "checkpoint.safetensors")["model"] for out in (tmp_path, trained[1])
    )
    for name, weight in whole.items():
        np.testing.assert_allclose(ours[name], weight, atol=1e-5)


@pytest.mark.slow
def test_shapes_on_photos_are_learnt(wingrad, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples")
    import_module("segmentation").main([str(tmp_path / "shapes"), "--size", "50", "37"])
    capsys.readouterr()
    status, output, _ = wingrad(
        "train", tmp_path / "shapes", "-o", tmp_path / "out", "--epochs", 12, "--json"
    )
    assert status == 0
    assert min(each["iou"] for each in json.loads(output)["evaluation"]["classes"]) > 0.5
