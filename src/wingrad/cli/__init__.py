"""The `wingrad` command. This package parses arguments and prints; the work is done elsewhere."""

import io
import sys
import warnings

from wingrad.cli.common import BAD_INPUT, print_error, print_warning
from wingrad.errors import WingradError
from wingrad.ranks import end_all


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may be in any encoding
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print_warning(message)
        try:
            # The commands load the kernels, which refuse a bad setting in the environment.
            from wingrad.cli.app import app

            app(arguments, prog_name="wingrad")
        except WingradError as error:
            end_all(str(error), BAD_INPUT)
            print_error(error)
            sys.exit(BAD_INPUT)
