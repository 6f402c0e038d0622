"""Wingrad replaces only what it wrote, and only with a file of the same kind."""

import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import wingrad as wg
from wingrad import nn, optim

BATCHES = [(wg.ones(3, 2), wg.tensor([0, 1, 0]))]


def trainer():
    model = nn.Linear(2, 2)
    return wg.Trainer(model, optim.SGD(model.parameters()), nn.CrossEntropyLoss())


def profiled():
    with wg.profiler.profile() as profile:
        wg.ones(4, 4) @ wg.ones(4, 4)
    return profile


def draw(path):
    if path.suffix != ".dot" and not shutil.which("dot"):
        pytest.skip("this needs Graphviz")
    wg.function(nn.Linear(2, 2)).graph(wg.ones(2)).draw(path)


WRITERS = {
    "weights.safetensors": lambda path: wg.save({"a": wg.ones(2)}, path),
    "best.safetensors": lambda path: trainer().fit(
        BATCHES, callbacks=wg.train.SaveBest(path, "loss")
    ),
    "run.safetensors": lambda path: trainer().fit(BATCHES, checkpoint=path, resume=True),
    "model.onnx": lambda path: wg.onnx.export(nn.Linear(2, 2), (wg.ones(2),), path),
    "trace.json": lambda path: profiled().export_chrome_trace(path),
    **{f"run.{x}": lambda path: trainer().plot(path, BATCHES) for x in ("png", "svg", "pdf")},
    **{f"graph.{x}": draw for x in ("dot", "png", "svg", "pdf")},
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_writer_replaces_its_own_file_and_no_other(name, tmp_path):
    path = tmp_path / name
    for _ in range(2):
        WRITERS[name](path)
    if path.suffix == ".png":
        with Image.open(path) as picture:
            picture.verify()
    other = "trace.json" if name != "trace.json" else "weights.safetensors"
    WRITERS[other](tmp_path / "other")
    for content in (b"my notes on wingrad.format=1", (tmp_path / "other").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(wg.FileError, match=name):
            WRITERS[name](path)
        assert path.read_bytes() == content


def test_a_save_onto_downloaded_weights_loses_neither(tmp_path):
    save_file({"a": np.zeros(2)}, path := tmp_path / "model.safetensors", {"format": "pt"})
    for number in (1, 2):
        with pytest.raises(wg.FileError, match=rf"is in .*model\.{number}\.safetensors"):
            wg.save({"a": wg.full((2,), number)}, path)
    found = {each.name: wg.load(each)["a"][0].item() for each in tmp_path.iterdir()}
    assert found == {"model.safetensors": 0, "model.1.safetensors": 1, "model.2.safetensors": 2}


def test_an_empty_file_has_nothing_to_lose(tmp_path):
    (path := tmp_path / "made by mkstemp").touch()
    wg.save([1], path)
    assert wg.load(path) == [1]


def test_weights_do_not_replace_a_checkpoint(tmp_path):
    trainer().fit(BATCHES, checkpoint=(path := tmp_path / "run"))
    with pytest.raises(wg.FileError, match="will not replace"):
        wg.save({"a": wg.ones(1)}, path)
    wg.save(wg.load(path) | {"note": "edited"}, path)
    assert wg.load(path)["progress"]["step"] == 1


def test_a_checkpoint_and_the_best_weights_cannot_share_a_file(tmp_path):
    best = wg.train.SaveBest(path := tmp_path / "run", "loss")
    with pytest.raises(wg.FileError, match="not a checkpoint"):
        trainer().fit(BATCHES, callbacks=best, checkpoint=path)
    assert wg.load(path).keys() == {"weight", "bias"}
