"""`wingrad eval`"""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import typer

from wingrad.cli.common import (
    Device,
    Json,
    Threads,
    console,
    print_json,
    read_lines,
    say,
    use_threads,
)
from wingrad.cli.evaluation import print_evaluation, warn_of_unreadable
from wingrad.errors import ArgumentError

EXAMPLE = (
    "Example: wingrad eval pets more-photos/ -o report.html\n\n"
    "Example: wingrad eval sentiment test.csv --json"
)


def _for_tables(help: str, default: str) -> Any:
    return typer.Option(help=help, show_default=default, rich_help_panel="For tables")


def evaluate(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A trained folder, a hub name or an ONNX file.")
    ],
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA", help="A folder of class folders, a table, or images and their masks."
        ),
    ],
    out: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write a page, in HTML.")
    ] = None,
    labels: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="The data's name for each of the model's classes, one on a line."
        ),
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="The trained folder that an ONNX file comes from."),
    ] = None,
    include_trained: Annotated[
        bool, typer.Option("--all", help="Judge the samples that it was trained on too.")
    ] = False,
    text_column: Annotated[str | None, _for_tables("Its header.", "text")] = None,
    label_column: Annotated[str | None, _for_tables("Its header.", "label")] = None,
    encoding: Annotated[str | None, _for_tables("Such as cp1252.", "utf-8")] = None,
    void: Annotated[
        str | None,
        typer.Option(
            metavar="N",
            help="A further value that is not judged, or none.",
            show_default="as in training",
            rich_help_panel="For masks",
        ),
    ] = None,
    device: Device = "cpu",
    as_json: Json = False,
    threads: Threads = None,
) -> None:
    """Judge a model on labelled data, class by class and with 95% intervals.

    Classes are matched by name. Samples that a trained folder was trained on are left out.
    """
    from wingrad.recipes import Settings, evaluating

    if out is not None:
        if not out.lower().endswith((".html", ".htm")):
            raise ArgumentError(f"-o writes a page, so must end in .html, unlike {out}; see --json")
        evaluating.require_page(out)
    use_threads(threads)
    reading = Settings(
        text_column=text_column, label_column=label_column, encoding=encoding, void=void
    )
    names = None if labels is None else read_lines(labels)
    options = evaluating.Options(reading, names, run, include_trained, device)
    evaluation, history = evaluating.evaluate(
        model, data, options, lambda text: say(text, stderr=True), _track
    )
    if as_json:
        warn_of_unreadable(evaluation)
    else:
        print_evaluation(evaluation)
    if out is not None:
        evaluating.write_page(out, evaluation, history)
        say(f"wrote {out}", stderr=as_json)
    if as_json:
        print_json(model=model, data=data, page=out, **evaluating.summary(evaluation))


def _track(items: Iterable[Any], total: int, title: str) -> Iterator[Any]:
    from rich.progress import track

    screen = console(stderr=True)
    yield from track(
        items, title, total, console=screen, transient=True, disable=not screen.is_terminal
    )
