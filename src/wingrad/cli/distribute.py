"""`wingrad distribute`"""

import os
import shutil
import sys
import sysconfig
from typing import Annotated

import typer

from wingrad.cli.common import print_error
from wingrad.errors import FileError

EXAMPLE = (
    "Example: wingrad distribute -n 2 train.py --epochs 3\n\n"
    "Example: wingrad distribute -n 4 wingrad train photos/ -o pets --device cuda"
)
SETTINGS = {"allow_interspersed_args": False}  # what follows SCRIPT is the script's


def distribute(
    command: Annotated[
        list[str],
        typer.Argument(metavar="SCRIPT [ARGUMENT]...", help="A Python file, or any program."),
    ],
    ranks: Annotated[
        int | None,
        typer.Option("--ranks", "-n", help="Processes to start.", show_default="a GPU each, or 2"),
    ] = None,
) -> None:
    """Run a script as several ranks on this machine, each with its share of the cores and GPUs.

    If one fails, all are ended, and the exit status is that of the first.
    """
    from wingrad import cuda
    from wingrad.distribute.launcher import launch

    script, *arguments = command
    ranks = (cuda.device_count() or 2) if ranks is None else ranks
    if failure := launch([*_program(script), *arguments], ranks):
        print_error(f"{failure}; all ranks have been ended")
        raise typer.Exit(failure.status)


def _program(script: str) -> list[str]:
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if not script.endswith(".py") and (program := shutil.which(script, path=path)):
        return [program]
    if not os.path.isfile(script):
        raise FileError(f"there is no script or program {script}")
    return [sys.executable, os.path.join(os.curdir, script)]
