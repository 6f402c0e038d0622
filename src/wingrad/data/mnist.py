"""MNIST, and the datasets that took over its four IDX files."""

from __future__ import annotations

import gzip
import hashlib
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from wingrad.atomic import FileKind, atomic_write
from wingrad.core.op import Array
from wingrad.core.tensor import from_array
from wingrad.data.folders import LabelledImages, Transform
from wingrad.errors import FileError

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_DAMAGE = (OSError, EOFError, ValueError, zlib.error)
_DOWNLOAD = FileKind.matching("a gzipped IDX file", rb"\x1f\x8b")


class MNIST(LabelledImages):
    """Handwritten digits, as grey Pillow images of 28x28. `data` and `targets` hold them all.

    The files, gzipped or not, lie in `root` or in `root/MNIST/raw`, where a download puts them.
    `url` names a mirror to download from.
    """

    url = "https://ossci-datasets.s3.amazonaws.com/mnist"
    classes = [f"{digit} - {name}" for digit, name in enumerate(_DIGITS)]  # noqa: RUF012
    _folder = "MNIST"

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        download: bool = False,
        *,
        url: str | None = None,
    ) -> None:
        self.root, self.train, self.url = os.path.expanduser(root), train, url or self.url
        self.transform, self.target_transform = transform, target_transform
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        split = "train" if train else "t10k"
        names = (f"{split}-images-idx3-ubyte", f"{split}-labels-idx1-ubyte")
        paths = [self._locate(name, download) for name in names]
        images, labels = map(self._read, paths)
        if images.shape[1:] != (28, 28) or labels.shape != images.shape[:1]:
            raise FileError(
                f"{paths[0]} and {paths[1]} must hold 28x28 images and a label for each, not "
                f"arrays of shapes {images.shape} and {labels.shape}; fetch them from {self.url}"
            )
        self.data, self.targets = from_array(images), from_array(labels.astype(np.int64))

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        from PIL import Image

        pixels, target = self.data.numpy()[index], self.targets[index]
        return self._transformed(Image.fromarray(pixels), int(target))

    def __len__(self) -> int:
        return len(self.data)

    def _fingerprint(self) -> str:
        digest = hashlib.sha256(np.ascontiguousarray(self.data.numpy()).data)
        digest.update(np.asarray(self.targets, np.int64).tobytes())
        return digest.hexdigest()

    def _locate(self, name: str, download: bool) -> Path:
        raw = Path(self.root, self._folder, "raw")
        for folder in (raw, Path(self.root)):
            for path in (folder / name, folder / f"{name}.gz"):
                if os.path.isfile(path):
                    return path
        if not download:
            raise FileError(
                f"neither {self.root} nor {raw} has {name} or {name}.gz; "
                f"pass download=True, or fetch it from {self.url}"
            )
        return self._download(raw / f"{name}.gz")

    def _download(self, path: Path) -> Path:
        from http.client import HTTPException
        from urllib.request import urlopen

        url = f"{self.url}/{path.name}"
        try:
            with urlopen(url, timeout=60) as response:
                content = response.read()
            _parse_idx(gzip.decompress(content))  # so that an error page is never kept
            path.parent.mkdir(parents=True, exist_ok=True)
        except (*_DAMAGE, HTTPException) as error:
            raise FileError(
                f"cannot download {url} to {path.parent}: {error}; "
                "connect to the network, or put the file there yourself"
            ) from None
        with atomic_write(path, _DOWNLOAD) as temporary:
            temporary.write_bytes(content)
        return path

    def _read(self, path: Path) -> Array:
        try:
            content = path.read_bytes()
            is_packed = content.startswith(b"\x1f\x8b")  # a browser may unpack it and keep the name
            return _parse_idx(gzip.decompress(content) if is_packed else content)
        except _DAMAGE as error:
            reason = getattr(error, "strerror", None) or error
            raise FileError(f"cannot read {path}: {reason}; fetch it from {self.url}") from None


class FashionMNIST(MNIST):
    """Pictures of clothes, in MNIST's form."""

    url = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion"
    classes = [  # noqa: RUF012
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ]
    _folder = "FashionMNIST"


class KMNIST(MNIST):
    """Cursive Japanese characters, in MNIST's form."""

    url = "https://codh.rois.ac.jp/kmnist/dataset/kmnist"
    classes = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]  # noqa: RUF012
    _folder = "KMNIST"


def _parse_idx(content: bytes) -> Array:
    """An IDX file of bytes is 0, 0, 8, the rank, big-endian sizes, and the values."""
    if len(content) < 4 or content[:3] != b"\0\0\x08":
        raise ValueError("it is not an IDX file of bytes")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape).copy()
