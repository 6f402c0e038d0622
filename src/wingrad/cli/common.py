"""What the commands share: exit statuses, options and ways to print."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.console import Console

FINDING = 1
BAD_INPUT = 2

_UNLIMITED_WIDTH = 1000

Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Threads to compute on.", show_default="all cores")
]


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


def print_json(**fields: object) -> None:
    print(json.dumps({"format": 1, **fields}, indent=2, allow_nan=False))


def print_error(error: object) -> None:
    _print_notice("error:", "bold red", error)


def print_warning(warning: object) -> None:
    _print_notice("warning:", "bold yellow", warning)


def _print_notice(label: str, style: str, message: object) -> None:
    from rich.text import Text

    console(stderr=True).print(Text.assemble((label, style), f" {message}"))
