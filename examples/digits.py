"""Train a small CNN on the 8x8 handwritten digits that come with scikit-learn."""

from sklearn.datasets import load_digits
from training import fit, small_cnn

import wingrad as wg


def main() -> None:
    wg.manual_seed(0)
    digits = load_digits()
    images = wg.tensor(digits.images[:, None] / 16, dtype=wg.float32)
    labels = wg.tensor(digits.target, dtype=wg.int64)
    order = wg.randperm(len(images))
    train, test = order[:1500], order[1500:]
    print(f"Training on {len(train)} handwritten digits, and testing on {len(test)} others")
    fit(
        small_cnn(side=8),
        (images[train], labels[train]),
        (images[test], labels[test]),
        epochs=5,
        batch_size=32,
    )


if __name__ == "__main__":
    main()
