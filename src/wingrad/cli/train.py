"""`wingrad train`"""

import json
import shlex
from math import ceil
from pathlib import Path
from time import process_time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wingrad.cli.common import (
    FINDING,
    INTERRUPTED,
    Device,
    Json,
    Threads,
    console,
    print_error,
    print_json,
    say,
    use_threads,
)
from wingrad.cli.evaluation import print_evaluation
from wingrad.cli.run import Pixels
from wingrad.errors import ArgumentError, TrainingError
from wingrad.ranks import end_all

if TYPE_CHECKING:
    from wingrad.recipes import Report, Settings

EXAMPLE = (
    "Example: wingrad train photos/ -o pets --model timm/convnext_tiny.fb_in1k\n\n"
    "Example: wingrad train reviews.csv -o sentiment --text-column review --label-column stars"
)
_FOR_ONNX = "For an ONNX backbone"


def _option(help: str, default: str | bool = False, panel: str = "Options", **limits: Any) -> Any:
    return typer.Option(help=help, show_default=default, rich_help_panel=panel, **limits)


def train(
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help="A folder of class folders, a folder of images and masks, or a table of texts.",
        ),
    ],
    out: Annotated[
        str | None, typer.Option("--output", "-o", metavar="OUT", help="A new folder; required.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in OUT.")] = False,
    estimate: Annotated[
        bool,
        typer.Option(
            "--estimate", help="Only time a few steps, and print the job for `wingrad plan`."
        ),
    ] = False,
    validation: Annotated[
        str | None, _option("Samples to validate on, in the form of DATA.", metavar="PATH")
    ] = None,
    validation_split: Annotated[
        float | None, _option("Or the share of DATA to hold out.", "0.1", min=0, max=0.9)
    ] = None,
    epochs: Annotated[int | None, _option("Passes over DATA.", "by the data", min=1)] = None,
    batch_size: Annotated[
        int | None,
        typer.Option(
            "--batch-size", "--batch", help="Samples in a step.", show_default="by the data", min=2
        ),
    ] = None,
    lr: Annotated[float | None, _option("The highest learning rate.", "by the model")] = None,
    patience: Annotated[
        int | None, _option("Stop after this many epochs without a better score.", min=1)
    ] = None,
    seed: Annotated[
        int | None, _option("Of all that is random.", "0", min=0, max=2**63 - 1)
    ] = None,
    model: Annotated[
        str | None,
        _option(
            "The backbone: a hub name, a folder or an .onnx file.",
            "timm/resnet18.a1_in1k; a TextCNN for tables",
        ),
    ] = None,
    no_balance: Annotated[
        bool, typer.Option("--no-balance", help="Let a class count by its number of samples.")
    ] = False,
    size: Annotated[
        int | None,
        _option(
            "The input's side.", "by the model; less for thumbnails", "For photos", min=16, max=2048
        ),
    ] = None,
    flip: Annotated[
        bool, typer.Option("--flip", help="Mirror at random.", rich_help_panel="For photos")
    ] = False,
    nested: Annotated[
        bool,
        typer.Option(
            "--nested",
            help="The folders are classes, though they have the same sub-folders.",
            rich_help_panel="For photos",
        ),
    ] = False,
    void: Annotated[
        str | None,
        _option(
            "The value of pixels that do not count, or none.",
            "255, beside class numbers",
            "For masks",
            metavar="N",
        ),
    ] = None,
    text_column: Annotated[str | None, _option("Its header.", "text", "For tables")] = None,
    label_column: Annotated[str | None, _option("Its header.", "label", "For tables")] = None,
    encoding: Annotated[str | None, _option("Such as cp1252.", "utf-8", "For tables")] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option(
            "--class",
            metavar="NAME",
            help="A label such as NA that is a class, not a missing value; may be repeated.",
            rich_help_panel="For tables",
        ),
    ] = None,
    max_length: Annotated[
        int | None,
        _option("The tokens of a text that count.", "by the model", "For tables", min=1, max=65536),
    ] = None,
    pixels: Annotated[
        Pixels | None, _option("As for wingrad run.", "imagenet; unit for grey", _FOR_ONNX)
    ] = None,
    bgr: Annotated[
        bool, typer.Option("--bgr", help="As for wingrad run.", rich_help_panel=_FOR_ONNX)
    ] = False,
    tokenizer: Annotated[
        str | None, _option("Its folder or hub name.", "the one beside it", _FOR_ONNX)
    ] = None,
    workers: Annotated[
        int | None, _option("Processes that load samples.", "by the cores", min=0, max=256)
    ] = None,
    device: Device = "cpu",
    as_json: Json = False,
    threads: Threads = None,
) -> None:
    """Train a classifier of photos or texts, or a U-Net on images and masks.

    OUT gets the weights, the labels, the preprocessing, an ONNX export, logs and a report.
    `wingrad run OUT ...` predicts from it.
    """
    from wingrad import recipes
    from wingrad.distribute.group import world

    if lr is not None and not 0 < lr < float("inf"):
        raise ArgumentError(f"--lr must be a number above 0, not {lr}")
    use_threads(threads)
    settings = recipes.Settings(
        *(validation, validation_split, epochs, batch_size, lr, patience, seed),
        *(model, size, flip or None, nested or None, text_column, label_column, encoding),
        max_length=max_length,
        literal_labels=sorted(set(classes)) if classes else None,
        void=void,
        no_balance=no_balance or None,
        pixels=pixels and pixels.value,
        bgr=bgr or None,
        tokenizer=tokenizer,
    )
    if estimate:
        return _print_job(data, out, settings, workers, device, as_json)
    if out is None:
        raise ArgumentError("the model needs a folder; give one like -o model")
    notes = console(stderr=True)
    notes.quiet = world().rank > 0
    try:
        report = recipes.train(
            data, out, settings, resume=resume, workers=workers, device=device, announce=notes.print
        )
    except TrainingError as error:
        end_all(f"{error} Start again with a lower --lr", FINDING)
        print_error(error)
        notes.print("start again with a lower --lr")
        raise typer.Exit(FINDING) from None
    except KeyboardInterrupt:
        again = ["wingrad", "train", data, "-o", out, "--resume"]
        notes.print(f"go on with: {shlex.join(again + ['--device', device] * (device != 'cpu'))}")
        raise typer.Exit(INTERRUPTED) from None
    if notes.quiet:
        return None
    return _print_report(report, out, as_json)


def _print_report(report: "Report", out: str, as_json: bool) -> None:
    from wingrad.recipes.evaluating import summary
    from wingrad.recipes.folder import REPORT

    evaluation, page = report.evaluation, Path(out, REPORT)
    if as_json:
        fields = report._asdict() | {"evaluation": evaluation and summary(evaluation)}
        return print_json(output=out, **fields)
    if evaluation is None:
        say(f"the model is untested; judge it on new samples: wingrad eval {shlex.quote(out)} DATA")
    else:
        say(f"kept epoch {report.best_epoch}, which scores this in validation:")
        print_evaluation(evaluation)
    if page.exists():
        say(f"the curves and the worst mistakes are in {page}")
    return say(f"wrote {out}; try it with: wingrad run {shlex.quote(out)} INPUT...")


def _print_job(
    data: str,
    out: str | None,
    settings: "Settings",
    workers: int | None,
    device: str,
    as_json: bool,
) -> None:
    """With --resume, so that a retry goes on from the checkpoint."""
    from wingrad.plan.durations import written
    from wingrad.recipes.estimate import estimate, resource
    from wingrad.recipes.task import arguments

    seconds = process_time()  # of starting Python and importing
    seconds += estimate(data, settings, workers, device)
    runtime = {resource(device): written(ceil(seconds))}
    out = out or f"{Path(data).resolve().stem}-model"
    words = ["wingrad", "train", data, "-o", out, "--resume"]
    more = {"workers": workers, "device": None if device == "cpu" else device.partition(":")[0]}
    for name, value in (settings.chosen() | more).items():
        words += [] if value is None else arguments(name, value)
    job = {"name": Path(out).resolve().name, "run": shlex.join(words), "runtime": runtime}
    if as_json:
        return print_json(**job)
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in job.items())
    return print("  - " + "\n    ".join(lines))  # YAML reads JSON's values
