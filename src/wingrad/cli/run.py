"""`wingrad run`"""

import os
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any

import typer

from wingrad.cli.common import Device, Json, Size, Threads, is_onnx, sides_of, use_threads
from wingrad.errors import ArgumentError, FileError

EXAMPLE = (
    "Example: wingrad run timm/resnet18.a1_in1k holiday/*.jpg --top 3\n\n"
    "Example: wingrad run sentiment reviews.csv -o predictions.csv\n\n"
    "Example: wingrad run model.onnx inputs.npz -o outputs.npz"
)


class Pixels(StrEnum):
    IMAGENET = "imagenet"
    UNIT = "unit"
    SIGNED = "signed"
    RAW = "raw"


def _for_onnx(*names: str, help: str, **options: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="For ONNX files", **options)


def _for_tables(help: str, default: str) -> Any:
    return typer.Option(help=help, show_default=default, rich_help_panel="For tables")


def run(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A folder of wingrad train's, a hub name, or an .onnx file."
        ),
    ],
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT",
            help="Photos or their folders; sentences, a table or a .txt; for ONNX, .npy or .npz.",
        ),
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .csv of predictions, an .npy of embeddings, an .npz of raw outputs, or a "
            "folder for masks.",
        ),
    ] = None,
    top: Annotated[
        int | None,
        typer.Option(min=1, help="Classes for each sample.", show_default="5; 1 in a .csv"),
    ] = None,
    batch_size: Annotated[
        int | None,
        typer.Option(min=1, max=4096, help="Samples in a batch.", show_default="by their size"),
    ] = None,
    text_column: Annotated[str | None, _for_tables("Its header.", "text")] = None,
    encoding: Annotated[str | None, _for_tables("Such as cp1252.", "utf-8")] = None,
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
    """Predict classes, embeddings or masks for photos or texts, or run an ONNX model on arrays.

    A sample that cannot be read is reported, the run goes on, and the exit status is 2.
    """
    from wingrad.cli.running import files, samples
    from wingrad.cli.running.loop import run_on_samples
    from wingrad.models.predicting import open_predictor
    from wingrad.models.predicting.masks import MaskPredictor

    use_threads(threads)
    for_photos = {"--pixels": pixels, "--bgr": bgr, "--size": size}
    for_tables = {"--text-column": text_column, "--encoding": encoding}
    sources = [model, *inputs, *filter(None, [labels])]
    # Only the model says whether any other name is a folder for masks.
    if output is not None and files.suffix_of(output) in (".csv", ".npy", ".npz"):
        files.check_output(output, sources)

    if is_onnx(model):
        from wingrad.cli.running.onnx import open_with_options, run_on_arrays
        from wingrad.onnx.arrays import is_array_file

        if any(map(is_array_file, inputs)):
            _refuse({"--labels": labels, **for_photos}, "photos")
            _refuse(for_tables, "tables")
            if output is not None and files.suffix_of(output) != ".npz":
                raise ArgumentError(f"the outputs are written as .npz, so -o cannot be {output}")
            return run_on_arrays(model, inputs, output, as_json, device)
        predictor = open_with_options(model, device, labels, pixels, bgr, sides_of(size))
    else:
        _refuse({"--labels": labels, "--pixels": pixels, "--bgr": bgr}, "ONNX files")
        predictor = open_predictor(model, device)

    if isinstance(predictor, MaskPredictor):
        from wingrad.cli.running.masks import run_on_photos

        _refuse(for_tables, "tables")
        _refuse({"--top": top}, "classifiers")
        if sides := sides_of(size):
            predictor.shrink_to(min(sides))
        return run_on_photos(predictor, model, inputs, output, batch_size, as_json)
    if not is_onnx(model):
        _refuse({"--size": size}, "ONNX files and models of masks")
    if output is not None:
        files.check_output(output, sources)
    if predictor.takes == "texts":
        _refuse(for_photos, "photos")
        as_one_table = files.suffix_of(output) == ".csv"
        found = samples.of_texts(inputs, text_column, encoding or "utf-8", as_one_table)
    else:
        _refuse(for_tables, "tables")
        if output is not None and not any(map(os.path.lexists, inputs)):
            raise FileError(f"there is no such file or folder as {inputs[0]}; check the path")
        found = samples.of_photos(samples.photos_in(inputs))
    return run_on_samples(predictor, model, found, output, top, batch_size, as_json)


def _refuse(options: Mapping[str, object], purpose: str) -> None:
    for flag, value in options.items():
        if value:
            raise ArgumentError(f"{flag} is only for {purpose}")
