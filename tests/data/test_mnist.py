import gzip
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest

import wingrad as wg
from wingrad import data

IMAGES = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype="u1")
LABELS = np.array([9, 0, 4], "u1")


def write_idx(folder, split="train", suffix=".gz", labels=LABELS):
    folder.mkdir(parents=True, exist_ok=True)
    for kind, array in (("images", IMAGES), ("labels", labels)):
        sizes = np.array(array.shape, ">u4").tobytes()
        content = bytes([0, 0, 8, array.ndim]) + sizes + array.tobytes()
        path = folder / f"{split}-{kind}-idx{array.ndim}-ubyte{suffix}"
        path.write_bytes(gzip.compress(content) if suffix else content)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    write_idx(tmp_path / "served")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("kind", [data.MNIST, data.FashionMNIST, data.KMNIST])
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("layout", ["", "{}/raw"])
def test_idx_files_are_read(tmp_path, kind, suffix, layout):
    write_idx(tmp_path / layout.format(kind.__name__), "t10k", suffix)
    dataset = kind(tmp_path, train=False)
    image, target = dataset[2]
    assert (len(dataset), len(dataset.classes), target, image.mode) == (3, 10, 4, "L")
    assert (np.asarray(image) == IMAGES[2]).all() and dataset.targets.dtype is wg.int64


def test_a_download_happens_once(tmp_path, mirror):
    assert data.KMNIST(tmp_path, download=True, url=mirror).targets.tolist() == [9, 0, 4]
    write_idx(tmp_path / "served", labels=LABELS[::-1])
    assert data.KMNIST(tmp_path, download=True, url=mirror).targets.tolist() == [9, 0, 4]
    assert len(list((tmp_path / "KMNIST/raw").iterdir())) == 2


@pytest.mark.parametrize("train", [True, False], ids=["an error page", "not found"])
def test_a_failed_download_leaves_nothing(tmp_path, mirror, train):
    (tmp_path / "served/train-images-idx3-ubyte.gz").write_text("<html>")
    with pytest.raises(wg.FileError, match=f"cannot download {mirror}"):
        data.MNIST(tmp_path / "root", train, download=True, url=mirror)
    assert not (tmp_path / "root").exists()


def test_missing_damaged_and_unmatched_files_are_named(tmp_path):
    with pytest.raises(wg.FileError, match="download=True"):
        data.MNIST(tmp_path)
    write_idx(tmp_path, labels=LABELS[:2])
    with pytest.raises(wg.FileError, match="a label for each"):
        data.MNIST(tmp_path)
    path = tmp_path / "train-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:99])
    with pytest.raises(wg.FileError, match=f"cannot read {path}"):
        data.MNIST(tmp_path)


def test_the_fingerprint_follows_the_samples_and_not_their_files(tmp_path):
    write_idx(tmp_path / "packed")
    write_idx(tmp_path / "plain", suffix="")
    write_idx(tmp_path / "other", labels=LABELS[::-1])
    packed, plain, other = (data.MNIST(tmp_path / name) for name in ("packed", "plain", "other"))
    assert packed._fingerprint() == plain._fingerprint() != other._fingerprint()
    plain.data = plain.data.flip(0)
    assert packed._fingerprint() != plain._fingerprint()
