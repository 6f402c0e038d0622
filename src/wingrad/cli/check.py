"""`wingrad check`"""

import json
import os
from math import inf
from pathlib import Path
from typing import Annotated

import typer

from wingrad import extras
from wingrad.atomic import require_writable
from wingrad.check.adapters import ADAPTERS
from wingrad.check.baseline import read_baseline
from wingrad.check.options import Level, Options
from wingrad.cli.check_report import print_report, progress
from wingrad.cli.common import (
    BAD_INPUT,
    FINDING,
    Batch,
    Inputs,
    Json,
    Size,
    check_inputs,
    print_error,
    sides_of,
)
from wingrad.errors import ArgumentError, FileError
from wingrad.text import printable

EXAMPLE = (
    "Example: wingrad check --backend onnxruntime --seconds 60 --out found --html report.html\n\n"
    "Example: wingrad check model.onnx --backend openvino --input sample.npz\n\n"
    "Example: wingrad check model.onnx --level performance --baseline earlier.json"
)

_USUAL_SECONDS = 30.0


def check(
    model: Annotated[
        str | None,
        typer.Argument(metavar="[MODEL]", help="An ONNX file.", show_default="generated cases"),
    ] = None,
    backend: Annotated[
        str,
        typer.Option(
            "--backend",
            "-b",
            metavar="NAME",
            help=f"{', '.join(ADAPTERS)}, or a package.module with prepare(model).run(inputs).",
        ),
    ] = Options.backend,
    default_compiler: Annotated[
        bool,
        typer.Option(
            "--default-compiler", help="With -b torch-compile, test PyTorch's own backend."
        ),
    ] = False,
    levels: Annotated[
        list[Level] | None, typer.Option("--level", "-l", help="Repeatable.", show_default="all")
    ] = None,
    operators: Annotated[
        list[str] | None,
        typer.Option("--op", metavar="NAME", help="Only cases with this operator; repeatable."),
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(help="Stop after so long.", show_default="30 without MODEL or --cases"),
    ] = None,
    cases: Annotated[
        int | None, typer.Option(min=0, help="Stop after so many generated cases.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same cases.")] = 0,
    stops_at_first: Annotated[
        bool, typer.Option("--exitfirst", "-x", help="Stop at the first finding.")
    ] = False,
    timeout: Annotated[
        float | None,
        typer.Option(help="Seconds after which a small case has hung.", show_default="3"),
    ] = None,
    memory: Annotated[
        int, typer.Option(min=1, metavar="MIB", help="What the backend's process may take.")
    ] = Options.memory,
    inputs: Inputs = None,
    size: Size = None,
    batch: Batch = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="FILE", help="An earlier --json report to compare with.")
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(
            "--out", "--output", "-o", metavar="DIR", help="Write a reproducer for each finding."
        ),
    ] = None,
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Write a page.")] = None,
    junit: Annotated[str | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    as_json: Json = False,
) -> None:
    """Test a runtime that takes ONNX, on generated cases or on your own model.

    Each failure is shrunk to a minimal graph, and duplicates are merged.
    The exit status is 1 after a finding, and 2 if something that was asked stays unchecked.
    """
    from wingrad.check import lab, reports
    from wingrad.check.models import UserModel

    check_inputs(inputs, model is not None, batch, size)
    if model is None and (batch or size):
        raise ArgumentError("--batch and --size are only for an ONNX file")
    if model is not None and (operators or cases is not None):
        raise ArgumentError("--op and --cases are for generated cases; leave out MODEL")
    if default_compiler and backend != "torch-compile":
        raise ArgumentError("--default-compiler is for --backend torch-compile")
    if seconds is None:
        seconds = _USUAL_SECONDS if model is None and cases is None else inf
    options = Options(
        backend="torch-inductor" if default_compiler else backend,
        levels=tuple(dict.fromkeys(levels or Level)),
        seconds=seconds,
        cases=cases,
        seed=seed,
        operators=tuple(dict.fromkeys(operators or ())),
        timeout=timeout,
        memory=memory,
        stops_at_first=stops_at_first,
        baseline=None if baseline is None else read_baseline(baseline),
    )
    own = None if model is None else UserModel(model, inputs or (), batch, sides_of(size), seed)
    _prepare_outputs(out, html, junit)
    with progress() as on_case:
        results = lab.run(options, own, on_case)
    try:
        for finding in results.findings if out is not None else ():
            reports.write_reproducer(str(out), finding, options)
    finally:  # a full disk must not lose the run
        report = results.as_json()
        if as_json:
            print(json.dumps(report, indent=2, allow_nan=False))
        else:
            print_report(report)
    for path, write in ((junit, reports.write_junit), (html, reports.write_page)):
        if path is not None:
            write(path, report)
    for question in report["open_questions"]:
        print_error(printable(question))
    if report["verdict"] != "pass":
        raise typer.Exit(FINDING if results.findings else BAD_INPUT)


def _prepare_outputs(out: str | None, html: str | None, junit: str | None) -> None:
    """What would stop a report must be said before the run."""
    from wingrad.check.reports import JUNIT, PAGE

    if html and junit and os.path.realpath(html) == os.path.realpath(junit):
        raise ArgumentError(f"--html and --junit are both {html}; give each a file of its own")
    if out is not None:
        try:
            Path(out).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(f"cannot create the folder {out}: {error.strerror}") from None
        if not os.access(out, os.W_OK | os.X_OK):
            raise FileError(f"cannot write into {out}: check the folder's permissions")
    for path, kind in ((html, PAGE), (junit, JUNIT)):
        if path is not None:
            require_writable(path, kind)
    for package in ("jinja2", "matplotlib") if html else ():
        extras.require(package, "check", "--html")
