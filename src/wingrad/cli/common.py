"""What the commands share: exit statuses, options and ways to print."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from wingrad.errors import ArgumentError, FileError
from wingrad.text import printable

if TYPE_CHECKING:
    from rich.console import Console

FINDING = 1
BAD_INPUT = 2
INTERRUPTED = 130

_Item = TypeVar("_Item")

_UNLIMITED_WIDTH = 1000
_SIZE = re.compile(r"([1-9][0-9]{0,4})(?:x([1-9][0-9]{0,4}))?")

Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Threads to compute on.", show_default="all cores")
]
Device = Annotated[str, typer.Option(metavar="NAME", help="cpu, cuda or cuda:N.")]
Size = Annotated[
    str | None,
    typer.Option(
        help="The input's side or length, or HEIGHTxWIDTH.", show_default="the model's own"
    ),
]
Batch = Annotated[
    int | None, typer.Option(min=1, max=65536, help="Samples in the input.", show_default="1")
]
Fold = Annotated[
    bool, typer.Option("--fold/--unfold", help="Show a block that repeats once, or every time.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="FILE",
        help="An ONNX file's input: .npy, .npz or photo.",
        show_default="the .npz beside it, or made up",
    ),
]


def is_onnx(model: str) -> bool:
    return model.lower().endswith(".onnx") and not os.path.isdir(model)


def sides_of(size: str | None) -> tuple[int, int] | None:
    if size is None:
        return None
    match = _SIZE.fullmatch(size)
    if match is None:
        raise ArgumentError(f"--size must be like 224 or 480x640, from 1 to 99999, not {size!r}")
    return int(match[1]), int(match[2] or match[1])


def check_inputs(inputs: list[str] | None, has_onnx: bool, *shaping: object) -> None:
    if inputs and (not has_onnx or any(shaping)):
        raise ArgumentError("--input is for ONNX files, and takes the place of --batch and --size")


def read_lines(path: str) -> list[str]:
    from wingrad.data.formats import format_of

    try:
        text = Path(path).read_text(encoding="utf-8")
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        found = f"{found}, " if (found := format_of(path)) else ""
        raise FileError(f"cannot read {path}: it is {found}not UTF-8 text; save it as that")
    # Where files were joined, each has brought its BOM.
    return [line.removeprefix("\ufeff").strip() for line in text.rstrip().split("\n")]


def use_threads(threads: int | None) -> None:
    from wingrad.backends.cpu.runtime import set_num_threads

    if threads is not None:
        set_num_threads(threads)


def console(*, stderr: bool = False) -> "Console":
    """A console that prints text as it is. Names of files and classes must not pass for markup."""
    from rich.console import Console

    result = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not result.is_terminal:
        result.width = _UNLIMITED_WIDTH
    return result


def say(text: str, style: str | None = None, *, stderr: bool = False) -> None:
    console(stderr=stderr).print(printable(text), style=style)


def with_progress(items: Sequence[_Item], title: Callable[[_Item], str]) -> Iterator[_Item]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
    screen = console(stderr=True)
    # A thread that redrew the bar would compete with the work that is timed.
    with Progress(
        *columns, console=screen, auto_refresh=False, transient=True, disable=not screen.is_terminal
    ) as progress:
        task = progress.add_task("", total=len(items))
        for done, item in enumerate(items):
            progress.update(task, completed=done, description=printable(title(item)), refresh=True)
            yield item


def print_table(rows: Sequence[Mapping[str, str]], left: int = 1) -> None:
    """After the first `left`, columns are set to the right."""
    from rich.table import Column, Table

    if rows:
        columns = (
            Column(heading, justify="left" if place < left else "right", overflow="fold")
            for place, heading in enumerate(rows[0])
        )
        table = Table(*columns, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*map(printable, row.values()))
        console().print(table, soft_wrap=False)
        say("")


def print_json(**fields: object) -> None:
    print(json.dumps({"format": 1, **fields}, indent=2, allow_nan=False))


def print_error(error: object) -> None:
    _print_notice("error:", "bold red", error)


def print_warning(warning: object) -> None:
    _print_notice("warning:", "bold yellow", warning)


def _print_notice(label: str, style: str, message: object) -> None:
    from rich.text import Text

    console(stderr=True).print(Text.assemble((label, style), f" {message}"))
