"""`wingrad train TABLE --model ENCODER`, and what takes the folder that it writes."""

import json
import random
import signal
from itertools import count

import numpy as np
import onnxruntime
import pytest
from models import tiny_transformers
from models.tiny_texts import ENCODERS, write_encoder
from safetensors.numpy import load_file

import wingrad as wg
from wingrad import recipes
from wingrad.train import Trainer

LIMIT = 10
TEXTS = ["a d D", "b " + "e " * 30, "c " * (LIMIT - 2) + "a", "c " * (LIMIT - 2) + "b", ""]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Each class has words of its own. With the two special tokens, 6 texts are over the limit."""
    draw, path = random.Random(0), tmp_path_factory.mktemp("table") / "texts.csv"
    lengths = [LIMIT - 2] * 6 + [LIMIT - 3] * 20 + [5] * 60
    rows = [
        f"{'ab'[n % 2]} {' '.join(draw.choices(('ad', 'be')[n % 2], k=length))},{'AB'[n % 2]}"
        for n, length in enumerate(lengths)
    ]
    path.write_text("\n".join(["text,label", *rows]))
    return path


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """It has a prompt, a length and a lower-casing of its own, and no head."""
    return write_encoder(tmp_path_factory.mktemp("encoder"), *ENCODERS["settings"])


@pytest.fixture(scope="module")
def tuned(table, encoder, tmp_path_factory):
    out, lines = tmp_path_factory.mktemp("tuned"), []
    settings = recipes.Settings(model=str(encoder), max_length=LIMIT, epochs=6, lr=0.01)
    report = recipes.train(table, out, settings, announce=lines.append)
    return out, report, lines


def expected_logits(out):
    """From the export, and token ids that are written out."""
    ids = [[2, 5, 8, 8, 3], [2, 6, *[9] * 7, 3], *[[2, *[7] * 8, 3]] * 2, [2, 3]]
    tokens = np.array([row + [0] * (LIMIT - len(row)) for row in ids])
    feeds = {"input_ids": tokens, "attention_mask": (tokens > 0).astype(np.int64)}
    return onnxruntime.InferenceSession(out / "model.onnx").run(["logits"], feeds)[0]


def probabilities(wingrad, model):
    status, output, notes = wingrad("run", model, *TEXTS[:-1], "--json")
    assert status == 0, notes
    rows = (each["predictions"] for each in json.loads(output)["sentences"])
    return np.array([[p["probability"] for p in sorted(x, key=lambda p: p["label"])] for x in rows])


def test_it_learns_and_says_how_many_texts_were_cut(tuned):
    _, report, lines = tuned
    assert report.val_accuracy == 1
    assert "6 of the 86 texts were cut short, to 10 tokens (--max-length)" in lines


def test_the_folder_and_its_export_cut_where_training_did(wingrad, tuned):
    out = tuned[0]
    expected = wg.tensor(expected_logits(out)[:-1]).softmax(1).numpy()
    for model in (out, out / "model.onnx"):
        np.testing.assert_allclose(probabilities(wingrad, model), expected, atol=1e-5)


@pytest.mark.slow
def test_its_int8_file_cuts_there_too(wingrad, tuned, table, tmp_path):
    status, _, notes = wingrad("quantize", tuned[0], "--data", table, "-o", tmp_path / "int8.onnx")
    assert status == 0, notes
    found = probabilities(wingrad, tmp_path / "int8.onnx")
    assert found[:2].argmax(1).tolist() == [0, 1] and found[2].tolist() == found[3].tolist()


def test_transformers_loads_the_folder(tuned):
    transformers, out = pytest.importorskip("transformers"), tuned[0]
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    inputs = tokenizer(TEXTS, truncation=True, padding=True, return_tensors="pt")
    model = tiny_transformers.in_transformers(out, "bert")
    np.testing.assert_allclose(model(**inputs).logits.detach(), expected_logits(out), atol=1e-4)
    assert model.config.id2label == {0: "A", 1: "B"}


@pytest.mark.slow
def test_a_run_stopped_within_an_epoch_ends_with_the_same_bits(
    wingrad, table, encoder, tuned, tmp_path, monkeypatch
):
    steps, train_on = count(), Trainer._train_on

    def interrupted(*arguments):
        if next(steps) == 11:
            signal.raise_signal(signal.SIGINT)
        return train_on(*arguments)

    monkeypatch.setattr(Trainer, "_train_on", interrupted)
    options = "--model", encoder, "--max-length", LIMIT, "--epochs", 6, "--lr", 0.01
    assert wingrad("train", table, "-o", tmp_path, *options)[0] == 130
    assert "resuming" in wingrad("train", table, "-o", tmp_path, "--resume")[2]
    resumed, unbroken = (load_file(x / "model.safetensors") for x in (tmp_path, tuned[0]))
    assert all(resumed[name].tobytes() == each.tobytes() for name, each in unbroken.items())


def test_a_textcnn_cuts_at_the_chosen_length_too(table, tmp_path):
    lines, settings = [], recipes.Settings(max_length=LIMIT - 2, epochs=1)
    recipes.train(table, tmp_path, settings, announce=lines.append)
    assert "6 of the 86 texts were cut short, to 8 tokens (--max-length)" in lines
    assert wg.models.Pretrained(tmp_path).tokenizer().max_length == 8


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("vit", (), "takes photos"),
        ("roberta", ("--max-length", 139), "at most 138 tokens"),
        ("bert", ("--max-length", 2), "at least 3"),
        ("bert", ("--size", 32), "--size does not apply"),
    ],
)
def test_bad_choices_write_nothing(wingrad, table, tmp_path, family, options, message):
    model, out = tiny_transformers.write(tmp_path / family, family), tmp_path / "out"
    status, _, notes = wingrad("train", table, "-o", out, "--model", model, *options)
    assert status == 2 and message in " ".join(notes.split()) and not out.exists()
