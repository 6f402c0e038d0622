"""Models of transformers, from a published backbone to a quantised classifier."""

import csv
import json

import numpy as np
import pytest
from models.tiny_transformers import takes_texts, write
from PIL import Image

import wingrad as wg


def write_data(folder, case):
    """The data, and one input of each class."""
    random = np.random.default_rng(0)
    if takes_texts(case):
        texts = [" ".join(random.choice(list(("ab", "de")[n % 2]), 4 + n % 5)) for n in range(80)]
        rows = [f"{text},{('dark', 'light')[n % 2]}" for n, text in enumerate(texts)]
        (table := folder / "texts.csv").write_text("\n".join(["text,label", *rows]))
        return table, texts[:2]
    for name, least in (("dark", 0), ("light", 156)):
        (folder / "photos" / name).mkdir(parents=True)
        for n in range(32):
            pixels = random.integers(least, least + 100, (20, 26, 3), np.uint8)
            Image.fromarray(pixels).save(folder / "photos" / name / f"{n}.png")
    return folder / "photos", sorted(folder.glob("photos/*/0.png"))


@pytest.mark.slow
@pytest.mark.parametrize("case", ["mpnet", "resnet", "registers"])
def test_train_quantise_and_run(wingrad, tmp_path, case):
    backbone = write(tmp_path / "backbone", case, architectures=None)
    (data, samples), tuned, int8 = write_data(tmp_path, case), tmp_path / "out", tmp_path / "8.onnx"
    options = "--epochs", 6, "--lr", 0.01, *(() if takes_texts(case) else ("--size", 16))
    assert wingrad("train", data, "--model", backbone, "-o", tuned, *options)[0] == 0
    assert wingrad("quantize", tuned, "--data", data, "-o", int8)[0] == 0
    for model in (tuned, tuned / "model.onnx", int8):
        lines = wingrad("run", model, *samples, "--top", 1)[1].splitlines()
        assert [line.split()[-1] for line in lines if "%" in line] == ["dark", "light"]
    assert "attention" in wingrad("graph", tuned)[1] or case == "resnet"


@pytest.mark.parametrize(
    ("names", "problem"), [(["rude", "long", "true"], "multi_label_classification"), ([], None)]
)
@pytest.mark.parametrize("is_int8", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_scores_are_given_raw(wingrad, tmp_path, names, problem, is_int8):
    labels = dict(enumerate(names or ["LABEL_0"]))

    def narrowed(weights):
        return {k: x[: len(labels)] if "classifier" in k else x for k, x in weights.items()}

    model = write(tmp_path / "model", "bert", narrowed, problem_type=problem, id2label=labels)
    (data, texts), out = write_data(tmp_path, "bert"), tmp_path / "out.csv"
    inputs = map(wg.tensor, wg.models.Pretrained(model).tokenizer()(texts))
    expected = wg.models.from_pretrained(model)(*inputs).detach().numpy()
    if is_int8:
        status, _, notes = wingrad("quantize", model, "--data", data, "-o", tmp_path / "8.onnx")
        assert status < 2 and "similarity" in notes
        model = tmp_path / "8.onnx"
    for _ in range(2):  # it replaces a table of its own
        assert wingrad("run", model, *texts, "-o", out)[0] == 0
    header, *rows = csv.reader(out.read_text("utf-8-sig").splitlines())
    assert header[1:-1] == [f"score_{name}" for name in names or ["0"]]
    scores = np.array([row[1:-1] for row in rows], float)
    np.testing.assert_allclose(scores, expected, atol=0.1 if is_int8 else 1e-5)
    listed = json.loads(wingrad("run", model, texts[0], "--json")[1])["sentences"][0]["scores"]
    np.testing.assert_allclose([each["score"] for each in listed], scores[0], atol=1e-5)
    assert "%" not in wingrad("run", model, texts[0])[1]
    assert wingrad("eval", model, data)[0] == 2


def test_a_cross_encoder_is_not_given_single_texts(wingrad, tmp_path):
    write(tmp_path, "bert", problem_type="regression", sbert_ce_default_activation_function="x")
    status, _, notes = wingrad("run", tmp_path, "a b", "c d")
    assert status == 2 and "cross-encoder" in notes
