"""Fine-tune an ONNX classifier on scikit-learn's handwritten digits, and export it again.

The classifier takes (batch, channels, height, width) with values from 0 to 1, and gives at least
ten logits. Without one, a small CNN is first trained on mirrored digits and exported.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from sklearn.datasets import load_digits
from training import Examples, accuracy, fit, small_cnn

import wingrad as wg
import wingrad.nn.functional as F
from wingrad.atomic import require_writable
from wingrad.onnx.exporting import EXPORT


def digits(channels: int, height: int, width: int) -> tuple[Examples, Examples]:
    data = load_digits()
    images = wg.tensor(data.images[:, None] / 16, dtype=wg.float32)
    images = F.interpolate(images, (height, width), mode="bilinear").expand(-1, channels, -1, -1)
    labels = wg.tensor(data.target, dtype=wg.int64)
    train, test = wg.randperm(len(images)).split(1500)
    return (images[train], labels[train]), (images[test], labels[test])


def make_classifier(path: Path) -> Path:
    print("Making a classifier that has seen only mirrored digits")
    train, test = ((images.flip(-1), labels) for images, labels in digits(1, 8, 8))
    model = small_cnn(side=8)
    fit(model, train, test, epochs=2, batch_size=32)
    wg.onnx.export(model, (test[0],), path, dynamic_batch=True)
    return path


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="an .onnx file")
    parser.add_argument("-o", "--output", type=Path, default=Path("fine_tuned.onnx"))
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args(arguments)
    wg.manual_seed(0)
    try:
        require_writable(options.output, EXPORT)
        with TemporaryDirectory() as folder:
            model = wg.onnx.load(options.model or make_classifier(Path(folder, "mirrored.onnx")))
        sizes = (model.inputs[0].shape or ())[1:]
        if len(sizes) != 3 or not all(isinstance(size, int) for size in sizes):
            parser.error(f"the model takes {model.inputs[0]}, not images of a fixed size")
        train, test = digits(*sizes)
        print(f"Before fine-tuning: test accuracy {accuracy(model, test, 32):.2%}")
        fit(model, train, test, options.epochs, batch_size=32)
        wg.onnx.export(model, (test[0][:1],), options.output)  # a free batch stays free
    except wg.WingradError as error:
        parser.error(str(error))
    score = accuracy(wg.onnx.load(options.output), test, 32)
    print(f"Wrote {options.output}: test accuracy {score:.2%}")


if __name__ == "__main__":
    main()
