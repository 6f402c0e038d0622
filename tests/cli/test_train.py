"""`wingrad train`, and the commands and runtimes that take the folder it writes."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tokenizers
from models.published import RESNET18, hub_file, write_model
from PIL import Image
from safetensors.numpy import load_file

import wingrad as wg
from wingrad import data, recipes
from wingrad.data.preprocessing import Preprocessing
from wingrad.recipes.photos import _augmented

CLASSES = ["$\\a$ :smile:", "[red]x", "猫"]
DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
QUICK = ("--epochs", 1, "--threads", 1)


def write_photos(root, classes=CLASSES, count=2):
    random = np.random.default_rng(0)
    for name in classes:
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = random.integers(0, 256, (32, 32, 3), np.uint8)
            Image.fromarray(pixels).save(root / name / f"{number}.PNG")
    return root


def write_table(path, repeats=4):
    rows = [
        f"the {thing} was {word};{label}"
        for thing in ("film", "plot", "café")
        for word, label in (("great", "好"), ("dull", "[bad]"))
    ]
    path.write_text("\r\n".join(["Text;LABEL", "", *rows * repeats]), "utf-8-sig")
    return path


def runtime_probabilities(out, inputs):
    session = onnxruntime.InferenceSession(out / "model.onnx")
    logits = np.concatenate([session.run(None, each)[0] for each in inputs])
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def prepared(out, paths):
    """Square photos as the folder's config.json asks for them, with Pillow alone."""
    recipe = json.loads((out / "config.json").read_text())["pretrained_cfg"]
    method = Image.Resampling[recipe["interpolation"].upper()]
    for path in paths:
        photo = Image.open(path).convert("RGB").resize(recipe["input_size"][1:], method)
        pixels = (np.asarray(photo) / 255 - recipe["mean"]) / recipe["std"]
        yield {"images": pixels.transpose(2, 0, 1)[None].astype("float32")}


def bits(out):
    """Tensor by tensor, as the safetensors library writes a header's entries in any order."""
    weights = {name: each.tobytes() for name, each in load_file(out / "model.safetensors").items()}
    return weights, (out / "model.onnx").read_bytes()


def probabilities(results):
    by_label = (sorted(each["predictions"], key=lambda p: p["label"]) for each in results)
    return np.array([[p["probability"] for p in row] for row in by_label])


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    recipe = {"input_size": [3, 32, 32], "mean": [0.2, 0.5, 0.7], "std": [0.5, 0.4, 0.3]}
    return write_model(tmp_path_factory.mktemp("start"), pretrained_cfg=recipe)


@pytest.fixture(scope="module")
def sentiment(tmp_path_factory):
    root = tmp_path_factory.mktemp("sentences")
    recipes.train(write_table(root / "reviews.csv"), root / "out", recipes.Settings(epochs=4))
    return root / "out"


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "reviews.csv")


def test_photos_become_a_model_that_predicts_alike_everywhere(wingrad, start, tmp_path):
    root, out = write_photos(tmp_path / "photos"), tmp_path / "out"
    status, report, _ = wingrad(
        "train", f"{root}/", "-o", f"{out}/", "--model", start, *QUICK, "--json"
    )
    assert (status, json.loads(report)["classes"]) == (0, CLASSES)
    assert (out / "labels.txt").read_text("utf-8").splitlines() == CLASSES
    assert Image.open(out / "training.png").format == "PNG" and any((out / "logs").iterdir())
    paths = sorted(root.glob("*/0.PNG"))
    expected = runtime_probabilities(out, prepared(out, paths))
    for model in (out, out / "model.onnx"):
        results = json.loads(wingrad("run", model, *paths, "--json")[1])["photos"]
        np.testing.assert_allclose(probabilities(results), expected, atol=1e-4)
        assert sorted(each["name"] for each in results[0]["predictions"]) == CLASSES


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_training_sees_the_part_of_a_wide_photo_that_predicting_does(mode):
    plain = Preprocessing(32, 1.0, mean=(0.0,) * 3, std=(1.0,) * 3, crop_mode=mode)
    photo = Image.new("RGB", (160, 40), "red")
    photo.paste("blue", (50, 0, 110, 40))
    wg.manual_seed(0)
    colours = wg.stack([_augmented(plain, False)(photo) for _ in range(20)]).mean((0, 2, 3))
    np.testing.assert_allclose(colours, plain(photo).mean((1, 2)), atol=0.1)


@pytest.mark.slow
def test_a_model_keeps_its_crop_when_it_is_quantised_at_another_size(wingrad, tmp_path):
    model = write_model(tmp_path, pretrained_cfg={"input_size": [3, 16, 16], "crop_pct": 0.8})
    own, out = wg.models.Pretrained(model).preprocessing, tmp_path / "int8.onnx"
    photos = write_photos(tmp_path / "photos", count=16)
    options = "--size", 2 * own.size, "--metric", "similarity"
    assert wingrad("quantize", model, "--data", photos, "-o", out, *options).status == 0
    assert wg.models.Classifier(out).preprocessing == replace(own, size=2 * own.size)


def test_sentences_become_a_model_that_predicts_alike_everywhere(wingrad, sentiment):
    sentences = ["The CAFÉ was great!", "dull " * 200, "unheard of"]
    results = json.loads(wingrad("run", sentiment, *sentences, "--json")[1])["sentences"]
    assert [each["predictions"][0]["name"] for each in results[:2]] == ["好", "[bad]"]
    tokenizer = tokenizers.Tokenizer.from_file(str(sentiment / "tokenizer.json"))
    if not tokenizers.__version__.startswith("0."):
        tokenizer = tokenizer.compile()
    tokens = np.array([each.ids for each in tokenizer.encode_batch(sentences)], np.int64)
    expected = runtime_probabilities(sentiment, [{"tokens": tokens}])
    np.testing.assert_allclose(probabilities(results), expected, atol=1e-4)


def test_other_commands_know_a_model_for_sentences(wingrad, sentiment):
    status, listing, _ = wingrad("graph", sentiment, "--size", 48, "--batch", 3)
    assert status == 0 and "(3, 48)" in listing and "conv" in listing
    status, out, _ = wingrad("run", sentiment / "model.onnx", "the film was great", "--top", 1)
    assert status == 0 and "好" in out


@pytest.mark.parametrize(
    "given",
    [
        *("reviews.csv", "mistyped.txt", "Reviews.XLSX", "my reviews.txt", "*.txt", "photo.jpg"),
        *("data/reviews", "./reviews", "~/reviews", "/no/such/file", "absent/", "comments.cvs"),
        *("old data/reviews.csv", "absent/reviews", "absent\\reviews", "2024/reviews"),
        *("data/my reviews", "./my reviews", "data/all that we have had.json"),
    ],
)
def test_a_mistyped_path_is_not_classified(wingrad, sentiment, tmp_path, monkeypatch, given):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("comments.csv").touch()
    Path("data/my review").touch()
    status, out, error = wingrad("run", sentiment, "a fine film", given)
    assert (status, out) == (2, "") and "no such file" in error


def test_sentences_with_dots_and_slashes_are_classified(wingrad, sentiment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s1").mkdir()
    sentences = [
        "10/10",
        *("N/A", "4.5/5", "100/100!", "good/bad?", "good/bad at once"),
        *("/r/movies is awful", "s1/s2 were the best seasons", "s1/s2 rock"),
        "Great.",
        "amazon.com",
        "dull...really",
        "/s",
        "4.5",
        "long " * 999,
    ]
    sentences += [
        "I could not open my notes.txt",
        "w/ or w/o it, fine.",
        "https://example.org/film",
    ]
    results = json.loads(wingrad("run", sentiment, *sentences, "--json")[1])["sentences"]
    assert [each["text"] for each in results] == sentences
    (tmp_path / "empty.txt").touch()
    assert "is a folder" in wingrad("run", sentiment, tmp_path)[2]
    assert "is empty" in wingrad("run", sentiment, tmp_path / "empty.txt")[2]


def test_all_damaged_photos_are_named_before_anything_is_written(wingrad, start, tmp_path):
    first = write_photos(tmp_path / "photos/train") / CLASSES[0] / "0.PNG"
    last = write_photos(tmp_path / "photos/val") / CLASSES[-1] / "1.PNG"
    for path in (first, last):
        path.write_bytes(path.read_bytes()[:200])
    status, _, error = wingrad(
        "train", tmp_path / "photos", "-o", tmp_path / "out", "--model", start
    )
    assert status == 2 and str(first) in error and str(last) in error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("one -o out", "only the class"),
        ("one -o one/out", "inside the data"),
        ("reviews.csv -o one", "not empty"),
        ("reviews.csv -o latin.csv", "is a file"),
        ("latin.csv -o out", "--encoding"),
        ("reviews.csv -o out --flip", "does not apply"),
        ("reviews.csv -o out --class NA", "--class names 'NA', but"),
        ("one -o out --class NA", "--class does not apply"),
        ("reviews.csv -o out --lr nan", "above 0"),
        ("reviews.csv -o out --patience 1 --validation-split 0", "--patience needs"),
    ],
)
def test_bad_input_writes_nothing(wingrad, table, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "one", ["only"])
    Path("latin.csv").write_text("text,label\ncafé,a\nthé,b\n", "cp1252")
    before = set(tmp_path.rglob("*"))
    status, _, error = wingrad("train", *arguments.split())
    assert status == 2 and message in error
    assert set(tmp_path.rglob("*")) == before


def test_an_earlier_run_is_never_overwritten(wingrad, sentiment, table, tmp_path):
    out = shutil.copytree(sentiment, tmp_path / "out")
    weights = bits(out)

    def refusal(*arguments):
        status, _, error = wingrad("train", *arguments, "-o", out)
        assert status == 2
        return error

    assert "--resume" in refusal(table)
    assert "began with --epochs 4" in refusal(table, "--resume", "--epochs", 9)
    assert "not the data" in refusal(write_table(tmp_path / "more.csv", 5), "--resume")
    assert wingrad("train", table, "-o", out, "--resume")[0] == 0
    (out / "checkpoint.safetensors").unlink()
    assert "finished model" in refusal(table, "--resume")
    assert bits(out) == weights


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("resume", [[], ["--resume"]])
@pytest.mark.parametrize(
    "record",
    [
        "",
        "[1]",
        "not JSON",
        '{"format": 7}',
        '{"format": 1, "settings": {}, "used": {}, "data": null}',
    ],
)
def test_someone_elses_folder_is_left_alone(wingrad, table, tmp_path, record, resume):
    (out := tmp_path / "proj").mkdir()
    for name, text in {"run.json": record, "labels.txt": "a", "model.onnx": "b"}.items():
        (out / name).write_text(text)
    before = contents(out)
    status, _, error = wingrad("train", table, "-o", out, *resume)
    assert status == 2 and "holds no run of wingrad train" in error
    assert contents(out) == before


def test_hidden_files_stay_as_they_are(wingrad, table, tmp_path):
    (out := tmp_path / "out").mkdir()
    hidden = {".lock": b"1234", ".gitignore": b"*"}
    for name, content in hidden.items():
        (out / name).write_bytes(content)
    assert wingrad("train", table, "-o", out, *QUICK)[0] == 0
    assert hidden.items() <= contents(out).items()


def test_resuming_a_finished_run_keeps_edits_and_writes_what_is_missing(
    wingrad, sentiment, table, tmp_path
):
    out = shutil.copytree(sentiment, tmp_path / "out")
    for name in ("labels.txt", "config.json", "training.png", "model.onnx"):
        (out / name).write_text("edited")
    before = contents(out)
    (out / "tokenizer.json").unlink()
    status, _, notes = wingrad("train", table, "-o", out, "--resume")
    assert status == 0 and "stay as they are" in notes
    assert contents(out) == before
    weights = out / "model.safetensors"
    wg.save({name: 2 * each for name, each in wg.load(weights).items()}, weights)
    before = contents(out)
    status, _, error = wingrad("train", table, "-o", out, "--resume")
    assert status == 2 and "no longer holds the weights" in error
    assert contents(out) == before


@pytest.mark.parametrize("resume", [[], ["--resume"]])
def test_files_put_beside_an_unfinished_run_are_refused(wingrad, table, tmp_path, resume):
    out = tmp_path / "out"
    assert wingrad("train", table, "-o", out, *QUICK, "--lr", 1e30)[0] == 1
    (out / "labels.txt").write_text("mine")
    before = contents(out)
    status, _, error = wingrad("train", table, "-o", out, *resume)
    assert status == 2 and "will not replace labels.txt" in error
    assert contents(out) == before


def test_resuming_notices_other_validation_data(wingrad, table, tmp_path):
    held_out = write_table(tmp_path / "held_out.csv", 1)
    command = ("train", table, "-o", tmp_path / "out", "--validation", held_out, "--resume", *QUICK)
    assert wingrad(*command)[0] == 0
    write_table(held_out, 2)
    assert "not the data" in wingrad(*command)[2]


@pytest.mark.parametrize(
    "options", [[], ["--batch-size", 99], ["--batch-size", 99, "--validation-split", 0]]
)
def test_a_run_that_diverges_ships_no_model(wingrad, table, tmp_path, options):
    status, _, error = wingrad(
        "train", table, "-o", tmp_path / "out", "--lr", 1e30, *QUICK, *options
    )
    assert status == 1 and "diverged" in error
    assert not list(tmp_path.glob("out/model.*"))


def test_a_run_that_saved_nothing_gives_way_and_the_extras_are_optional(
    wingrad, table, tmp_path, monkeypatch
):
    command = ("train", table, "-o", tmp_path / "out", *QUICK)
    assert wingrad(*command, "--lr", 1e30)[0] == 1
    for module in ("tensorboardX", "matplotlib.figure"):
        monkeypatch.setitem(sys.modules, module, None)
    status, _, notes = wingrad(*command)
    assert status == 0 and notes.count("pip install") == 2
    assert (tmp_path / "out/model.onnx").is_file()


def test_patience_stops_a_run_that_no_longer_improves(wingrad, table, tmp_path):
    options = ("--epochs", 50, "--patience", 2, "--lr", 1e-20, "--json")
    report = json.loads(wingrad("train", table, "-o", tmp_path / "out", *options)[1])
    assert len(report["history"]["loss"]) == 3


# Pauses after one more epoch, however busy the machine is.
PAUSING = """
import itertools, signal, sys
from wingrad.cli import main
from wingrad.train import SaveBest
begun = itertools.count()
SaveBest.on_epoch_begin = lambda *_: next(begun) == 1 and signal.raise_signal(signal.SIGSTOP)
main(sys.argv[1:])
"""


def test_a_stopped_run_keeps_its_folder_and_ends_with_the_same_bits(wingrad, table, tmp_path):
    options = ("--epochs", 20, "--threads", 1)
    broken, unbroken = tmp_path / "broken", tmp_path / "unbroken"
    for stop, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9), (signal.SIGTERM, 143)):
        arguments = ["train", table, "-o", broken, "--resume", *options]
        command = [sys.executable, "-c", PAUSING, *map(str, arguments)]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            try:
                assert "another run is writing" in wingrad(*arguments)[2]
            finally:
                process.send_signal(stop)
                process.send_signal(signal.SIGCONT)
            assert process.wait(600) == status
    assert "has not finished" in wingrad("run", broken, "a film")[2]
    assert "resuming" in wingrad("train", table, "-o", broken, "--resume", "--threads", 1)[2]
    assert wingrad("train", table, "-o", unbroken, *options)[0] == 0
    assert bits(broken) == bits(unbroken)


@pytest.mark.slow
def test_resnet18_learns_fashion_mnist_from_folders(wingrad, tmp_path):
    if not DEBIAN_FASHION_MNIST.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    for filename in ("config.json", "model.safetensors"):
        hub_file(RESNET18, filename)
    for part, count in (("train", 2000), ("val", 1000)):
        source = data.FashionMNIST(DEBIAN_FASHION_MNIST, train=part == "train")
        for index in range(count):
            image, label = source[index]
            path = tmp_path / "photos" / part / str(label) / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path)
    out, paths = tmp_path / "out", sorted(tmp_path.glob("photos/val/*/*.png"))
    assert wingrad("train", tmp_path / "photos", "-o", out)[0] == 0
    results = json.loads(wingrad("run", out, *paths, "--top", 10, "--json")[1])["photos"]
    predicted = probabilities(results).argmax(1)
    assert (predicted == [int(path.parent.name) for path in paths]).mean() >= 0.85
    assert (runtime_probabilities(out, prepared(out, paths)).argmax(1) == predicted).all()
