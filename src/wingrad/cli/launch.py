"""`wingrad launch`"""

import shlex
import signal
from dataclasses import asdict
from pathlib import Path
from time import strftime
from typing import TYPE_CHECKING, Annotated

import typer

from wingrad.cli.common import FINDING, INTERRUPTED, Json, print_json, print_table, say
from wingrad.errors import ArgumentError

if TYPE_CHECKING:
    from wingrad.plan.launch.runner import Report
    from wingrad.plan.plans import Plan

EXAMPLE = (
    "Example: wingrad launch plan.json\n\n"
    "Example: wingrad launch plan.json --rerun prepare\n\n"
    "Example: wingrad launch plan.json --export-skypilot tasks/"
)


def launch(
    path: Annotated[str, typer.Argument(metavar="PLAN", help="A file from `wingrad plan -o`.")],
    scheduler: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS", help="Of a Dask cluster.", show_default="one on this machine"
        ),
    ] = None,
    retries: Annotated[int, typer.Option(min=0, help="For each job that fails.")] = 1,
    rerun: Annotated[
        list[str] | None,
        typer.Option(metavar="JOB", help="Run it and its dependants again; repeatable."),
    ] = None,
    state: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="For logs and for what is done.", show_default="beside PLAN"
        ),
    ] = None,
    export_skypilot: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Run nothing; write SkyPilot's task files and a script."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a plan's jobs in this folder. Launched again, it goes on from those done here.

    A failed job makes the exit status 1.
    """
    from wingrad.plan.catalog import CLOUDS
    from wingrad.plan.launch import exports, runner, skypilot
    from wingrad.plan.launch.steps import rentals_of
    from wingrad.plan.plans import read_plan

    plan = read_plan(path)
    rentals = rentals_of(plan, path)
    if export_skypilot is not None:
        if scheduler is not None or state is not None or rerun:
            raise ArgumentError(
                "--export-skypilot runs nothing; leave out --scheduler, --state and --rerun"
            )
        for note in skypilot.export(rentals, Path(export_skypilot), retries):
            say(note, stderr=True)
        for cloud in sorted({lease.cloud for lease in plan.leases} - {*CLOUDS}):
            remedy = "to name it, plan with --catalog aws=FILE or the like"
            say(f"SkyPilot will choose the cloud for {cloud!r}; {remedy}", stderr=True)
        driver = str(Path(export_skypilot, exports.DRIVER))
        if as_json:
            return print_json(driver=driver, tasks=len(rentals))
        return say(
            f"wrote a task file for each lease; to rent them, run: bash {shlex.quote(driver)}"
        )

    def announce(event: str) -> None:
        say(f"{strftime('%T')} {event}", stderr=True)

    folder = Path(state or Path(path).with_name(f"{Path(path).stem}.launch"))
    # asyncio winds its tasks down in good order on SIGINT alone.
    before = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        report = runner.launch(
            rentals,
            plan.terms,
            plan=Path(path),
            state=folder,
            scheduler=scheduler,
            retries=retries,
            rerun=rerun or (),
            announce=announce,
        )
    except KeyboardInterrupt:
        left = ", but the jobs that have started run on" if scheduler else ""
        command = "the same command without --rerun" if rerun else "the same command"
        say(f"stopped{left}; {command} goes on from the jobs that are done", stderr=True)
        raise typer.Exit(INTERRUPTED) from None
    finally:
        signal.signal(signal.SIGTERM, before)
    if as_json:
        planned = {"makespan_s": plan.makespan_s, "cost": plan.cost}
        actual = {"makespan_s": report.seconds, "cost": report.cost}
        print_json(planned=planned, actual=actual, jobs=list(map(asdict, report.jobs)))
    else:
        _print_report(plan, report)
    if any(each.status != runner.Status.DONE for each in report.jobs):
        raise typer.Exit(FINDING)
    return None


def _print_report(plan: "Plan", report: "Report") -> None:
    from wingrad.plan.durations import written
    from wingrad.plan.summary import dollars

    rows = [
        {
            "job": x.name,
            "status": x.status + (f": {x.cause}" if x.cause else ""),
            "planned": written(x.planned_s),
            "actual": "" if x.actual_s is None else written(x.actual_s),
        }
        for x in report.jobs
    ]
    print_table(rows, left=2)
    say(f"Planned: {written(plan.makespan_s)} and {dollars(plan.cost)}.")
    say(
        f"Actual: {written(report.seconds)} and, at the plan's prices, {dollars(report.cost)}.",
        "bold",
    )
    say(f"The logs are in {Path(report.jobs[0].log).parent}.")
