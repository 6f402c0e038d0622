"""Models of transformers, from a published backbone to a quantised classifier."""

import numpy as np
import pytest
from models.tiny_transformers import takes_texts, write
from PIL import Image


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
