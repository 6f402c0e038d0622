"""`wingrad train` on classes of very different sizes."""

import json

import numpy as np
import pytest
from cli.test_train import DEBIAN_FASHION_MNIST
from models.published import RESNET18, hub_file
from PIL import Image
from sklearn.metrics import balanced_accuracy_score

import wingrad as wg
from wingrad import data
from wingrad.recipes.balancing import _chances, soft_accuracy


def test_a_word_counts_for_the_class_in_which_it_is_most_frequent(tmp_path, wingrad):
    """The word marks all of 20 rare rows and 60 of 400 common ones, so it is 7 times as telling."""
    rows = [f"odd {'!' * (n % 5)} {n},rare" for n in range(20)]
    rows += [f"{'odd' if n < 60 else 'plain'} {'!' * (n % 5)} {n + 20},common" for n in range(400)]
    (table := tmp_path / "rows.csv").write_text("\n".join(["text,label", *rows]))
    verdicts = {}
    for name, options in (("balanced", []), ("plain", ["--no-balance"])):
        settings = ["--max-length", 1, "--epochs", 3, "--validation-split", 0, "--threads", 1]
        run = wingrad("train", table, "-o", tmp_path / name, *settings, *options)
        assert run.status == 0 and ("are balanced" in run.err) == (name == "balanced")
        classify = wg.models.SentenceClassifier(tmp_path / name)
        verdicts[name] = [classify(text)[0].name for text in ("odd", "plain")]
    assert verdicts == {"balanced": ["rare", "common"], "plain": ["common", "common"]}

    changed = wingrad("train", table, "-o", tmp_path / "balanced", "--resume", "--no-balance")
    assert changed.status == 2 and "without --no-balance" in changed.err


@pytest.mark.slow
def test_an_epochs_line_has_the_measure_that_decides(tmp_path, wingrad):
    rows = [f"row {n},{'rare' if n < 10 else 'common'}" for n in range(40)]
    (table := tmp_path / "rows.csv").write_text("\n".join(["text,label", *rows]))
    run = wingrad("train", table, "-o", tmp_path / "out", "--epochs", 1, "--threads", 1)
    (line,) = (each for each in run.err.splitlines() if each.startswith("epoch 1/1  loss"))
    assert line.split()[::2] == ["epoch", "loss", "val_loss", "val_soft_accuracy", "in"]


def test_soft_accuracy_is_balanced_accuracy_for_a_model_that_is_sure():
    random = np.random.default_rng(0)
    logits, targets = random.standard_normal((50, 4)), random.choice(3, 50, p=[0.8, 0.1, 0.1])
    totals = (each.numpy() for each in _chances(wg.tensor(1e6 * logits), wg.tensor(targets)))
    with pytest.warns(UserWarning, match="classes not in y_true"):
        expected = balanced_accuracy_score(targets, logits.argmax(1))
    assert soft_accuracy(*totals) == pytest.approx(expected)


@pytest.mark.slow
def test_rare_garments_are_learnt(tmp_path, wingrad):
    if not DEBIAN_FASHION_MNIST.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    hub_file(RESNET18)
    for part, counts in (("train", (600, 200, 60, 20, 8)), ("test", (100,) * 5)):
        garments = data.FashionMNIST(DEBIAN_FASHION_MNIST, train=part == "train")
        for label, count in zip((0, 2, 4, 6, 8), counts, strict=True):
            (folder := tmp_path / f"{part}-photos" / str(label)).mkdir(parents=True)
            for number, pixels in enumerate(garments.data[garments.targets == label][:count]):
                Image.fromarray(np.asarray(pixels)).save(folder / f"{number}.png")
    out = tmp_path / "out"
    run = wingrad("train", tmp_path / "train-photos", "-o", out, "--size", 64, "--json")
    report = json.loads(run.out)
    assert report["best_epoch"] == 1 + np.argmax(report["history"]["val_soft_accuracy"])

    test, classify = data.ImageFolder(tmp_path / "test-photos"), wg.models.Classifier(out)
    predicted = [each[0].label for each in classify([path for path, _ in test.samples])]
    assert len(set(predicted)) == 5 and balanced_accuracy_score(test.targets, predicted) >= 0.65
