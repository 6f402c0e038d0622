"""The commands, and the options that come before them."""

from importlib import import_module
from typing import Annotated

import typer

from wingrad.cli import (
    bench,
    check,
    distribute,
    eval,
    graph,
    info,
    launch,
    plan,
    profile,
    quantize,
    run,
    train,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Example: wingrad run timm/resnet18.a1_in1k photo.jpg",
)
app.command(epilog=run.EXAMPLE)(run.run)
app.command(epilog=train.EXAMPLE)(train.train)
app.command("eval", epilog=eval.EXAMPLE)(eval.evaluate)
app.command(epilog=quantize.EXAMPLE)(quantize.quantize)
app.command(epilog=graph.EXAMPLE)(graph.graph)
app.command(epilog=profile.EXAMPLE)(profile.profile)
app.command(epilog=bench.EXAMPLE)(bench.bench)
app.command(epilog=check.EXAMPLE)(check.check)
app.command(epilog=distribute.EXAMPLE, context_settings=distribute.SETTINGS)(distribute.distribute)
app.command(epilog=plan.EXAMPLE)(plan.plan)
app.command(epilog=launch.EXAMPLE)(launch.launch)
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
