import gzip
import re
import shutil
from functools import partial
from importlib import import_module
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from models.published import RESNET18, hub_file

import wingrad as wg

ROOT = Path(__file__).resolve().parents[2]
DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return import_module


@pytest.fixture
def idx_folder(tmp_path):
    """Noise in IDX files, with a bright band whose place gives the class."""
    random, folder = np.random.default_rng(0), tmp_path / "idx"
    folder.mkdir()
    for split, count in (("train", 100), ("t10k", 20)):
        labels = random.integers(4, size=count, dtype="u1")
        images = random.integers(100, size=(count, 28, 28), dtype="u1")
        images[np.arange(28) // 7 == labels[:, None]] = 255
        for kind, array in (("images", images), ("labels", labels)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            path = folder / f"{split}-{kind}-idx{array.ndim}-ubyte.gz"
            path.write_bytes(gzip.compress(header + array.tobytes()))
    return folder


def last_accuracy(capsys):
    return float(re.findall(r"test accuracy ([\d.]+)%", capsys.readouterr().out)[-1])


def test_digits_are_learnt(example, capsys):
    example("digits").main()
    assert last_accuracy(capsys) > 97


def test_five_nodes_give_8_6_and_14_and_are_drawn(example, tmp_path, capsys):
    example("five_nodes").main([str(tmp_path / "graph.dot")])
    assert "product 8, sum 6, total 14" in capsys.readouterr().out
    source = (tmp_path / "graph.dot").read_text("utf-8")
    assert len(re.findall(r"^n\d+ \[", source, re.MULTILINE)) == 5
    assert source.count(" -> ") == 6


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz's dot program")
def test_five_nodes_are_drawn_as_svg_by_default(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example("five_nodes").main([])
    assert (tmp_path / "five_nodes.svg").read_text("utf-8").count('class="node"') == 5


def test_digits_are_learnt_through_a_session(example, capsys):
    example("digits_session").main()
    assert last_accuracy(capsys) > 97


def test_photos_are_classified(example, capsys):
    hub_file(RESNET18)
    example("photos").main()
    three_classes = r"( +[\d.]+%  [a-zA-Z].*\n){3}"
    assert re.search(
        f"china.jpg\n{three_classes}flower.jpg\n{three_classes}", capsys.readouterr().out
    )


def test_photos_say_what_they_need_without_a_network(example, capsys, monkeypatch, tmp_path):
    offline = partial(huggingface_hub.hf_hub_download, cache_dir=tmp_path, local_files_only=True)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    example("photos").main()
    assert "connect to the network" in capsys.readouterr().out


def test_fashion_mnist_downloads_and_learns(example, idx_folder, tmp_path, monkeypatch, capsys):
    fashion = example("fashion_mnist")
    monkeypatch.setattr(fashion, "URL", idx_folder.as_uri())
    monkeypatch.setattr(fashion, "CACHE", tmp_path / "cache")
    fashion.main(["--epochs", "2", "--batch-size", "8"])
    assert last_accuracy(capsys) == 100


@pytest.mark.parametrize(
    "content", [b"", b"<html>", gzip.compress(b"\0\0\x08\x01\0\0\0\x09abc", mtime=0)]
)
def test_fashion_mnist_names_a_damaged_file(example, idx_folder, capsys, content):
    (idx_folder / "t10k-labels-idx1-ubyte.gz").write_bytes(content)
    with pytest.raises(SystemExit, match="2"):
        example("fashion_mnist").main(["--data", str(idx_folder)])
    assert "t10k-labels-idx1-ubyte.gz" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(not DEBIAN_FASHION_MNIST.is_dir(), reason="needs dataset-fashion-mnist")
def test_fashion_mnist_reaches_91_percent(example, capsys):
    example("fashion_mnist").main(["--data", str(DEBIAN_FASHION_MNIST)])
    assert last_accuracy(capsys) >= 91


def test_the_readme_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    exec(code, {})
    assert wg.load("model.safetensors")["0.weight"].shape == (32, 3, 3, 3)
