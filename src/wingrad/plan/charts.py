"""The Gantt chart and the front: as a picture, or on a page that loads nothing."""

from __future__ import annotations

import io
import warnings
from base64 import b64encode
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from wingrad import extras, pages
from wingrad.atomic import FileKind, atomic_write, require_writable
from wingrad.errors import ArgumentError
from wingrad.plan import summary
from wingrad.plan.jobs import CPU, Resource
from wingrad.plan.plans import FORMAT_VERSION, Lease, Plan, Run
from wingrad.text import printable

_CHART = FileKind.matching(
    "a chart of a plan that Wingrad drew",
    pages.pattern("wingrad plan</title>")
    + rb"|(\x89PNG|<\?xml).{,1000}[Dd]escription[\0>]wingrad plan, format ",
)
_SUFFIXES = (".html", ".png", ".svg")
_COLOURS = ("#8fb4e3", "#f2bf7b", "#93d0a9", "#d7a6d4", "#e9a09a", "#c9c58a")
_GREY, _BLUE, _RED = "#e4e7eb", "#3b6fb6", "#cf3f3f"
_WIDTH, _LANE, _MOST_HEIGHT = 11.0, 0.24, 16.0  # inches
_LETTER = 0.075  # inches, of a job's label


def require_chart(path: str) -> None:
    """Before the search, so that it is not lost."""
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise ArgumentError(f"--chart must end in {', '.join(_SUFFIXES)}, unlike {path}")
    require_writable(path, _CHART)
    for package in ("jinja2", "matplotlib"):
        extras.require(package, "plan", "--chart")


def write_chart(path: str, plan: Plan, front: Sequence[Plan]) -> None:
    kind, picture = Path(path).suffix.lower()[1:], io.BytesIO()
    figure = _figure(plan, front)
    if kind != "html":
        figure.suptitle(" ".join(summary.verdict(plan)[:2]), parse_math=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables have every name whole
        note = {"Description": f"wingrad plan, format {FORMAT_VERSION}"}
        figure.savefig(picture, format="png" if kind == "png" else "svg", dpi=130, metadata=note)
    with atomic_write(path, _CHART) as temporary:
        temporary.write_bytes(
            _page(plan, front, picture.getvalue()) if kind == "html" else picture.getvalue()
        )


def _page(plan: Plan, front: Sequence[Plan], picture: bytes) -> bytes:
    tables = {
        "Leases": summary.lease_table(plan),
        "The front": summary.front_table(front),
        "Jobs": summary.job_table(plan),
    }
    fields = {"format": FORMAT_VERSION, "verdict": summary.verdict(plan), "tables": tables}
    image = b64encode(picture).decode()
    return pages.render(__package__, "plan", "--chart", **fields, picture=image).encode()


def _figure(plan: Plan, front: Sequence[Plan]) -> Any:
    jobs = plan.by_lease()
    bands = [(lease, list(_lanes(lease, jobs[lease.id]))) for lease in plan.leases]
    lanes = sum(_height(placed) + 0.5 for _, placed in bands)
    height = min(lanes * _LANE, _MOST_HEIGHT)
    library = extras.require("matplotlib.figure", "plan", "--chart")
    figure = library.Figure((_WIDTH, height + 4.4), layout="constrained")
    gantt, costs = figure.subplots(2, height_ratios=(height + 0.3, 2.6))
    _draw_gantt(gantt, plan, bands, lane=height / lanes)
    _draw_front(costs, plan, front)
    for panel in (gantt, costs):
        panel.spines[["top", "right"]].set_visible(False)
    return figure


def _lanes(lease: Lease, jobs: Sequence[Run]) -> Iterator[tuple[int, Run]]:
    """A lane for each GPU, and below them as many as the jobs without one need."""
    ends: list[int] = []
    for job in jobs:
        yield from ((gpu, job) for gpu in job.gpu_ids)
        if not job.gpu_ids:
            lane = next((i for i, end in enumerate(ends) if end <= job.start_s), len(ends))
            ends[lane : lane + 1] = [job.end_s]
            yield lease.gpus + lane, job


def _height(placed: Sequence[tuple[int, Run]]) -> int:
    return max(lane for lane, _ in placed) + 1


def _draw_gantt(
    panel: Any, plan: Plan, bands: Sequence[tuple[Lease, list[tuple[int, Run]]]], lane: float
) -> None:
    from matplotlib.collections import PolyCollection
    from matplotlib.patches import Patch

    deadline = plan.terms.deadline_s or 0
    span = max(plan.makespan_s, deadline if deadline < 1.5 * plan.makespan_s else 0) * 1.01
    used = sorted(
        {job.resource for job in plan.jobs}, key=lambda r: (Resource.of(r).accelerator == CPU, r)
    )
    colours = {resource: _COLOURS[i % len(_COLOURS)] for i, resource in enumerate(used)}
    boxes, ticks, top = [], dict[float, str](), 0.0
    for lease, placed in bands:
        height = _height(placed)
        boxes.append((lease.start_s, lease.end_s, top, top + height, _GREY))
        for row, job in placed:
            boxes.append((job.start_s, job.end_s, top + row, top + row + 1, colours[job.resource]))
            letters = int((job.end_s - job.start_s) / span * (_WIDTH - 3) / _LETTER)
            if lane > 0.11 and letters >= min(len(name := printable(job.name)), 6):
                label = name if len(name) <= letters else f"{name[: letters - 1]}…"
                middle = (job.start_s + job.end_s) / 7200, top + row + 0.55
                panel.text(*middle, label, ha="center", va="center", size=8, parse_math=False)
        if not ticks or (top + height / 2 - max(ticks)) * lane > 0.12:
            ticks[top + height / 2] = printable(f"{lease.id}  {summary.machine(lease)}")
        top += height + 0.5
    corners = [
        [(a / 3600, y), (b / 3600, y), (b / 3600, z), (a / 3600, z)] for a, b, y, z, _ in boxes
    ]
    edge = min(5 * lane, 0.8)
    panel.add_collection(
        PolyCollection(
            corners, facecolors=[b[-1] for b in boxes], edgecolors="white", linewidths=edge
        )
    )
    panel.set_yticks(list(ticks), list(ticks.values()), size=8, parse_math=False)
    panel.set(xlim=(0, span / 3600), ylim=(top, -0.5), xlabel="hours")
    keys = [
        Patch(color=colour, label=name)
        for name, colour in (colours | {"booting or idle": _GREY}).items()
    ]
    if 0 < deadline < span:
        keys.append(panel.axvline(deadline / 3600, color=_RED, linestyle="--", label="deadline"))
    legend = panel.legend(
        handles=keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=7, frameon=False, fontsize=8
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _draw_front(panel: Any, plan: Plan, front: Sequence[Plan]) -> None:
    hours, costs = [x.makespan_s / 3600 for x in front], [x.cost for x in front]
    panel.step(
        hours, costs, "o-", where="post", color=_BLUE, label="the cheapest plan found for each time"
    )
    panel.plot(
        hours, [x.lower_bound for x in front], "_", color="#5b6672", ms=10, label="lower bound"
    )
    panel.plot(plan.makespan_s / 3600, plan.cost, "*", color=_RED, ms=14, label="this plan")
    panel.set(xlabel="hours until the last job ends", ylabel="cost in dollars")
    panel.ticklabel_format(useOffset=False)
    if max(costs) < 1.02 * min(x.lower_bound for x in front):  # or rounding would look like a gap
        panel.set_ylim(0.95 * min(costs), 1.05 * max(costs))
    if max(hours) > 20 * min(hours):
        panel.set_xscale("log")
    panel.grid(alpha=0.3)
    panel.legend(frameon=False, fontsize=8)
