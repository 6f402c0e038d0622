"""Train a small CNN on Fashion-MNIST: 70,000 grey pictures of clothes, in ten classes."""

import argparse
import gzip
import sys
import zlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from training import Examples, fit, small_cnn

import wingrad as wg
from wingrad.errors import FileError

URL = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion"
CACHE = Path.home() / ".cache" / "wingrad" / "fashion-mnist"
FILES = {
    split: (f"{split}-images-idx3-ubyte", f"{split}-labels-idx1-ubyte")
    for split in ("train", "t10k")
}
MEAN, STD = 0.286, 0.353  # of the training pixels


def download(name: str) -> None:
    path = CACHE / f"{name}.gz"
    if path.exists():
        return
    print(f"Downloading {path.name} to {CACHE}")
    try:
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".part")
        with urlopen(f"{URL}/{path.name}", timeout=60) as response:
            partial.write_bytes(response.read())
        partial.replace(path)
    except (OSError, HTTPException) as error:
        raise FileError(
            f"cannot download {URL}/{path.name} ({error}); connect to the network, "
            "or give a folder with the four IDX files as --data DIR"
        ) from None


def read_idx(folder: Path, name: str) -> np.ndarray:
    """An IDX file of bytes, gzipped or not: 0, 0, 8, the rank, big-endian sizes, the values."""
    path = folder / name if (folder / name).is_file() else folder / f"{name}.gz"
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if len(raw) < 4 or raw[:3] != b"\0\0\x08":
            raise ValueError("it is not an IDX file of bytes")
        shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"cannot read {path}: {reason}; fetch it from {URL}") from None


def read_split(folder: Path, split: str) -> Examples:
    images, labels = (read_idx(folder, name) for name in FILES[split])
    if images.shape[1:] != (28, 28) or labels.shape != images.shape[:1]:
        raise FileError(
            f"the {split} files in {folder} must hold 28x28 images and a label for each, "
            f"not arrays of shapes {images.shape} and {labels.shape}"
        )
    pixels = wg.tensor(images[:, None], dtype=wg.float32) / 255
    return (pixels - MEAN) / STD, wg.tensor(labels, dtype=wg.int64)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="a folder with the four IDX files (default: download)",
    )
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if min(options.epochs, options.batch_size) < 1:
        parser.error("--epochs and --batch-size must be at least 1")

    try:
        if options.data is None:
            for name in (*FILES["train"], *FILES["t10k"]):
                download(name)
        train, test = (read_split(options.data or CACHE, split) for split in FILES)
    except FileError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    wg.manual_seed(options.seed)
    fit(small_cnn(side=28), train, test, options.epochs, options.batch_size)


if __name__ == "__main__":
    main()
