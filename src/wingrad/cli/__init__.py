"""The `wingrad` command. This package parses arguments and prints; the work is done elsewhere."""

import io
import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from wingrad.cli import bench, info, run
from wingrad.cli.common import BAD_INPUT, print_error, print_warning
from wingrad.errors import WingradError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Example: wingrad run timm/resnet18.a1_in1k photo.jpg",
)
app.command(epilog=run.EXAMPLE)(run.run)
app.command(epilog=bench.EXAMPLE)(bench.bench)
app.command(epilog=info.EXAMPLE)(info.info)


def _print_version(asked: bool) -> None:
    if asked:
        print("wingrad", import_module("wingrad").__version__)
        raise typer.Exit


@app.callback()
def _wingrad(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Train and run neural networks on Winograd convolution.

    Exit status: 0 for success, 1 for a finding such as a failed check, 2 for bad input.
    """


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may be in any encoding
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print_warning(message)
        try:
            app(arguments, prog_name="wingrad")
        except WingradError as error:
            print_error(error)
            sys.exit(BAD_INPUT)
