"""Train a small CNN on Fashion-MNIST: 70,000 grey pictures of clothes, in ten classes."""

import argparse
import sys
from pathlib import Path

from training import Examples, fit, small_cnn

import wingrad as wg
from wingrad.data import FashionMNIST

URL = FashionMNIST.url  # or a mirror
CACHE = Path.home() / ".cache" / "wingrad"
MEAN, STD = 0.286, 0.353  # of the training pixels


def read_split(folder: Path | None, train: bool) -> Examples:
    dataset = FashionMNIST(folder or CACHE, train, download=folder is None, url=URL)
    pixels = dataset.data.unsqueeze(1).float() / 255
    return (pixels - MEAN) / STD, dataset.targets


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

    if options.data is None:
        print(f"Reading Fashion-MNIST from {CACHE}; the first run downloads it")
    try:
        train, test = read_split(options.data, train=True), read_split(options.data, train=False)
    except wg.FileError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    wg.manual_seed(options.seed)
    fit(small_cnn(side=28), train, test, options.epochs, options.batch_size)


if __name__ == "__main__":
    main()
