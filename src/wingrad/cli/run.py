"""`wingrad run`"""

from enum import StrEnum
from typing import Annotated, Any

import typer

from wingrad.cli.common import (
    BAD_INPUT,
    Device,
    Json,
    Size,
    Threads,
    is_onnx,
    print_error,
    print_json,
    print_predictions,
    sides_of,
    use_threads,
)
from wingrad.cli.sentences import sentences_of
from wingrad.errors import ArgumentError, FileError

EXAMPLE = (
    "Example: wingrad run timm/resnet18.a1_in1k holiday/*.jpg --top 3\n\n"
    "Example: wingrad run model.onnx inputs.npz -o outputs.npz"
)


class Pixels(StrEnum):
    IMAGENET = "imagenet"
    UNIT = "unit"
    SIGNED = "signed"
    RAW = "raw"


def _for_onnx(*names: str, help: str, **options: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="For ONNX files", **options)


def run(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A folder of wingrad train's, an .onnx file, or a timm ResNet by name or folder.",
        ),
    ],
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT",
            help="Photos; sentences or a .txt of them; or, for ONNX, .npy and .npz files.",
        ),
    ],
    top: Annotated[int, typer.Option(min=1, help="Classes to print for each photo.")] = 5,
    output: Annotated[
        str | None, _for_onnx("--output", "-o", metavar="FILE", help="An .npz for the outputs.")
    ] = None,
    labels: Annotated[
        str | None, _for_onnx(metavar="FILE", help="The names of the classes, one on each line.")
    ] = None,
    pixels: Annotated[
        Pixels | None,
        _for_onnx(
            help="A photo's values: normalised as for ImageNet, 0..1, -1..1, or 0..255.",
            show_default="imagenet; unit for grey",
        ),
    ] = None,
    bgr: Annotated[bool, _for_onnx("--bgr", help="Give a photo's colours in reverse.")] = False,
    size: Size = None,
    device: Device = "cpu",
    as_json: Json = False,
    threads: Threads = None,
) -> None:
    """Classify photos or sentences, or run an ONNX model on photos or arrays.

    A photo that cannot be read is reported and skipped, and makes the exit status 2.
    """
    use_threads(threads)
    for_photos: dict[str, object] = {
        "--labels": labels,
        "--pixels": pixels,
        "--bgr": bgr,
        "--size": size,
    }
    if not is_onnx(model):
        _refuse({"--output": output, **for_photos}, "ONNX files")
        return _classify(model, inputs, top, as_json, device)

    from wingrad.cli.run_onnx import OnnxRun, check_output
    from wingrad.onnx.arrays import is_array_file

    if output is not None:
        check_output(output, inputs)
    runner = OnnxRun(model, output, labels, top, as_json, device)
    if any(map(is_array_file, inputs)):
        _refuse(for_photos, "photos")
        return runner.on_arrays(inputs)
    if (tokenizer := runner.interface.tokenizer) is None:
        return runner.on_photos(inputs, pixels, bgr, sides_of(size))
    _refuse(for_photos | {"--labels": None}, "photos")
    return runner.on_sentences([line for each in inputs for line in sentences_of(each)], tokenizer)


def _refuse(options: dict[str, object], purpose: str) -> None:
    for flag, value in options.items():
        if value:
            raise ArgumentError(f"{flag} is only for {purpose}")


def _classify(model: str, photos: list[str], top: int, as_json: bool, device: str) -> None:
    from wingrad.models import Classifier
    from wingrad.models.sentences import is_for_sentences

    if is_for_sentences(model):
        return _classify_sentences(model, photos, top, as_json, device)
    classify = Classifier(model, device)
    results: list[dict[str, Any]] = []
    for photo in photos:
        try:
            predictions = classify(photo, top)
        except FileError as error:
            print_error(error)
            results.append({"file": photo, "error": str(error)})
            continue
        results.append({"file": photo, "predictions": [each._asdict() for each in predictions]})
        if not as_json:
            print_predictions(photo, predictions)
    if as_json:
        print_json(model=model, photos=results)
    if any("error" in result for result in results):
        raise typer.Exit(BAD_INPUT)
    return None


def _classify_sentences(
    model: str, inputs: list[str], top: int, as_json: bool, device: str
) -> None:
    from wingrad.models import SentenceClassifier

    sentences = [line for given in inputs for line in sentences_of(given)]
    classify, results = SentenceClassifier(model, device), []
    for sentence in sentences:
        predictions = classify(sentence, top)
        results.append({"text": sentence, "predictions": [p._asdict() for p in predictions]})
        if not as_json:
            print_predictions(sentence, predictions)
    if as_json:
        print_json(model=model, sentences=results)
