"""`wingrad plan`"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from math import inf, isfinite
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wingrad.atomic import require_writable
from wingrad.cli.common import FINDING, Json, console, print_error, print_json, print_table, say
from wingrad.errors import ArgumentError

if TYPE_CHECKING:
    from wingrad.plan.plans import Plan

EXAMPLE = (
    "Example: wingrad plan jobs.yaml --deadline 12h -o plan.json --chart plan.html\n\n"
    "Example: wingrad plan jobs.yaml --catalog aws.csv --catalog gcp.csv --budget 200 --spot"
)

_USUAL_SECONDS = 10.0
_USUAL_INTERRUPTIONS = 0.05
_MOST_ROWS = 60


def _options(panel: str) -> Callable[..., Any]:
    def option(metavar: str | None, help: str, *names: str, **more: Any) -> Any:
        return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel, **more)

    return option


_aim, _cloud, _search, _output = map(_options, ("Aim", "Cloud", "Search", "Output"))


def plan(
    jobs: Annotated[str, typer.Argument(metavar="JOBS", help="A YAML file of jobs.")],
    deadline: Annotated[
        str | None, _aim("TIME", "The least cost by then.", show_default="the file's")
    ] = None,
    budget: Annotated[float | None, _aim("DOLLARS", "The least time for that much.")] = None,
    fastest: Annotated[bool, _aim(None, "The least time at any cost.", "--fastest")] = False,
    front: Annotated[
        bool, _aim(None, "Also the cost for each time, which takes as long again.", "--front")
    ] = False,
    catalogs: Annotated[
        list[str] | None,
        _cloud(
            "CSV",
            "A SkyPilot catalog's path or URL; repeatable.",
            "--catalog",
            show_default="a few AWS prices of January 2025",
        ),
    ] = None,
    regions: Annotated[
        list[str] | None, _cloud("NAME", "Only there, like us-* or gcp; repeatable.", "--region")
    ] = None,
    instance_types: Annotated[
        list[str] | None, _cloud("NAME", "Only those, like 'g5.*'; repeatable.", "--instance-type")
    ] = None,
    any_region: Annotated[
        bool, _cloud(None, "Let a plan span regions and clouds.", "--any-region")
    ] = False,
    boot: Annotated[str, _cloud("TIME", "Paid for before a machine's first job.")] = "3m",
    billing: Annotated[str, _cloud("TIME", "The step in which time is billed.")] = "1s",
    minimum: Annotated[str, _cloud("TIME", "The least that is billed for a machine.")] = "1m",
    spot: Annotated[bool, _cloud(None, "Allow spot machines.", "--spot")] = False,
    interruptions: Annotated[
        float | None,
        _cloud("RATE", "Of a spot machine, in an hour.", show_default=str(_USUAL_INTERRUPTIONS)),
    ] = None,
    restart: Annotated[
        str | None, _cloud("TIME", "What an interruption loses.", show_default="10m")
    ] = None,
    seconds: Annotated[
        float | None, _search("S", "Stop after so long.", show_default="10 without --iterations")
    ] = None,
    iterations: Annotated[
        int | None, _search("N", "Stop after so many, which repeats exactly.", min=1)
    ] = None,
    seed: Annotated[int, _search("N", "Of all that is random.", min=0)] = 0,
    out: Annotated[
        str | None, _output("FILE", "Write the plan, for `wingrad launch`.", "--output", "-o")
    ] = None,
    chart: Annotated[
        str | None, _output("FILE", "Draw the plan and the front: .html, .png or .svg.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Find the cheapest cloud rental that finishes a batch of jobs by a deadline.

    A deadline or a budget that cannot be kept makes the exit status 1.
    """
    from wingrad.plan import catalog, charts, selection
    from wingrad.plan.durations import seconds_in
    from wingrad.plan.jobs import read_workload
    from wingrad.plan.plans import PLAN, Terms, write_json

    _check_numbers(budget, seconds, interruptions)
    if not spot and (interruptions is not None or restart is not None):
        raise ArgumentError("--interruptions and --restart are for spot machines; add --spot")
    _check_outputs(out, chart, [jobs, *(catalogs or ())])
    workload = read_workload(jobs)
    due = workload.deadline if deadline is None else seconds_in(deadline, "--deadline")
    terms = Terms(
        boot_s=seconds_in(boot, "--boot", may_be_zero=True),
        billing_s=seconds_in(billing, "--billing"),
        minimum_s=seconds_in(minimum, "--minimum", may_be_zero=True),
        interruptions_per_hour=_USUAL_INTERRUPTIONS
        if spot and interruptions is None
        else interruptions,
        restart_s=Terms.restart_s
        if restart is None
        else seconds_in(restart, "--restart", may_be_zero=True),
        any_region=any_region,
    )
    if not catalogs:
        say(
            "prices: a few of AWS's, of January 2025; give --catalog for today's",
            "dim",
            stderr=True,
        )
    offers = catalog.read_catalogs(catalogs or [catalog.EXAMPLE])
    workload = selection.spelt_as_in(offers, workload)
    offers = selection.matching(offers, regions or (), instance_types or ())

    if spot and not any(offer.is_spot for offer in offers):
        say("--spot changes nothing, as these machines have no spot prices", stderr=True)

    from wingrad.plan.planner import InfeasibleError, Planner
    from wingrad.plan.schedule.race import Effort

    effort = Effort(seconds or (inf if iterations else _USUAL_SECONDS), iterations or inf, seed)
    try:
        with _progress() as progress:
            planner = Planner(
                workload.jobs, offers, replace(terms, quota=dict(workload.quota)), progress
            )
            is_timed = fastest or budget is not None
            found = (
                planner.fastest(budget, effort, due) if is_timed else planner.cheapest(due, effort)
            )
            others = planner.front(effort, [found]) if front or chart else []
    except InfeasibleError as error:
        if as_json:
            print_json(error=str(error), nearest=asdict(error.nearest))
        print_error(error)
        raise typer.Exit(FINDING) from None
    content = asdict(found)
    if others:
        content["front"] = [
            {k: getattr(x, k) for k in ("cost", "lower_bound", "makespan_s")} for x in others
        ]
    if as_json:
        print_json(**content)
    else:
        _print_plan(found, others if front else [])
    if out is not None:
        write_json(out, content, PLAN)
    if chart is not None:
        charts.write_chart(chart, found, others)


def _check_numbers(
    budget: float | None, seconds: float | None, interruptions: float | None
) -> None:
    for flag, number in (("--budget", budget), ("--seconds", seconds)):
        if number is not None and not (isfinite(number) and number > 0):
            raise ArgumentError(f"{flag} must be a number above 0, not {number}")
    if not 0 <= (interruptions or 0) <= 10:
        raise ArgumentError(f"--interruptions must be from 0 to 10 an hour, not {interruptions}")


def _check_outputs(out: str | None, chart: str | None, inputs: Sequence[str]) -> None:
    from os.path import realpath

    from wingrad.plan.charts import require_chart
    from wingrad.plan.plans import PLAN

    taken = set(map(realpath, inputs))
    for path in filter(None, (out, chart)):
        if realpath(path) in taken:
            raise ArgumentError(f"{path} is given twice, and would be overwritten")
        taken.add(realpath(path))
    if out is not None:
        require_writable(out, PLAN)
    if chart is not None:
        require_chart(chart)


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    screen = console(stderr=True)
    screen.quiet = not screen.is_terminal
    with screen.status("", refresh_per_second=5) as status:
        yield status.update


def _print_plan(plan: "Plan", front: Sequence["Plan"]) -> None:
    from wingrad.plan import summary

    for rows, what in ((summary.lease_table(plan), "leases"), (summary.job_table(plan), "jobs")):
        if len(rows) <= _MOST_ROWS:
            print_table(rows, left=3)
        else:
            say(f"The {len(rows):,} {what} are listed by --json and by --chart plan.html.", "dim")
    print_table(summary.front_table(front), left=0)
    first, *others = summary.verdict(plan)
    say(first, "bold")
    for line in others:
        say(line)
