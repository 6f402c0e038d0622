"""Plans, against arithmetic by hand, CP-SAT and the validator."""

import json
from dataclasses import replace
from math import ceil, exp, inf
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from plan import exact, heuristics, workloads

from wingrad.plan.catalog import read_catalogs
from wingrad.plan.planner import Planner
from wingrad.plan.plans import Terms, read_plan
from wingrad.plan.schedule import building
from wingrad.plan.schedule.board import CHOICE, LABEL
from wingrad.plan.schedule.problem import Schedules
from wingrad.plan.schedule.race import Effort, entrants_for
from wingrad.plan.schedule.result import plan_of
from wingrad.plan.validation import departures, violations

PRICES = """InstanceType,AcceleratorName,AcceleratorCount,vCPUs,Price,SpotPrice,Region
slow,T4,1,4,1,0.3,east
fast,V100,1,8,4,,east
big,V100,4,32,12,,east
tiny,,,2,0.1,,west
slow,T4,1,4,2,,west
"""
OWN = "--catalog", "prices.csv", "--boot", "6m"
QUICK = Effort(inf, iterations=25)


@pytest.fixture(autouse=True)
def _prices(_in_a_folder_of_its_own):
    Path("prices.csv").write_text(PRICES)


def alike(count, **runtime):
    return [{"name": f"j{i}", "runtime": runtime} for i in range(count)]


@pytest.mark.parametrize(
    ("jobs", "options", "cost", "types"),
    [
        (alike(1, T4="3h", V100="1h"), [], 3.1, ["slow"]),
        (alike(1, T4="3h", V100="1h"), ["--deadline", "2h"], 4.4, ["fast"]),
        (alike(3, T4="18m"), [], 1.0, ["slow"]),  # one boot
        (alike(4, T4="25m"), ["--billing", "1h", "--deadline", "1h"], 2, ["slow"] * 2),
        (alike(1, T4="1s"), ["--minimum", "30m"], 0.5, ["slow"]),
        (alike(4, V100="1h"), [], 13.2, ["big"]),  # four at once
        (alike(1, **{"V100:4x2": "1h"}), [], 26.4, ["big"]),
        (alike(1, T4="1h"), ["--region", "w*"], 2.2, ["slow"]),
        (alike(1, T4="3h", V100="1h"), ["--instance-type", "big"], 13.2, ["big"]),
    ],
)
def test_costs_by_hand(plan, jobs, options, cost, types):
    found = plan(jobs, *OWN, *options)
    assert found["cost"] == pytest.approx(cost)
    assert [lease["instance_type"] for lease in found["leases"]] == types
    assert found["lower_bound"] <= found["cost"] <= found["one_machine_a_job"] + 1e-9


def test_a_plan_stays_in_one_region_unless_asked(plan):
    jobs = [
        {"name": "a", "runtime": {"T4": "1h"}},
        {"name": "b", "runtime": {"cpu:2": "1h"}, "after": "a"},
    ]
    assert plan(jobs, *OWN)["cost"] == pytest.approx(2.1)
    assert plan(jobs, *OWN, "--any-region")["cost"] == pytest.approx(1.21)


def test_a_spot_machine_is_taken_only_if_it_pays_despite_interruptions(plan):
    options = *OWN, "--spot", "--restart", "30m", "--interruptions"
    calm, stormy = (plan(alike(1, T4="1h"), *options, rate) for rate in (0.2, 4))
    assert calm["leases"][0]["spot"] and calm["makespan_s"] == 360 + ceil(3600 * exp(0.1))
    assert not stormy["leases"][0]["spot"]


def test_a_budget_buys_the_least_time(plan):
    jobs = alike(2, T4="3h", V100="1h")
    times = [
        plan(jobs, *OWN, "--budget", budget)["makespan_s"] / 3600 for budget in (6.1, 6.3, 8.4, 9)
    ]
    assert times == [6.1, 3.1, 2.1, 1.1]


def test_the_front_falls_from_the_fastest_to_the_cheapest(plan):
    front = plan(alike(2, T4="3h", V100="1h"), *OWN, "--front")["front"]
    points = [(x["makespan_s"] / 3600, round(x["cost"], 6)) for x in front]
    assert points == [(1.1, 8.8), (2.1, 8.4), (3.1, 6.2), (6.1, 6.1)]


@pytest.mark.parametrize(
    ("fields", "options", "words"),
    [
        ({"quota": {"T4": 1}}, ["--deadline", "90m"], ["found is 2h6m", "The quota binds: 1 T4"]),
        ({}, ["--deadline", "30m"], ["no plan can meet", "found is 1h6m", "critical path binds"]),
        ({}, ["--budget", 1], ["no plan can keep the budget", "$2.10"]),
        ({"deadline": "90m"}, ["--budget", 2.15], ["of $2.15", "found is 2h6m", "budget binds"]),
    ],
)
def test_an_impossible_limit_is_a_finding_with_its_cause(wingrad, fields, options, words):
    Path("jobs.yaml").write_text(json.dumps({"jobs": alike(2, T4="1h"), **fields}))
    status, _, errors = wingrad(
        "plan", "jobs.yaml", *OWN, "--iterations", 5, "-o", "plan.json", *options
    )
    assert status == 1 and not Path("plan.json").exists()
    assert [each for each in words if each not in errors] == []


def test_a_seed_and_iterations_repeat_a_plan():
    planner = Planner(*workloads.small(5, count=40))
    first, again, other = (planner.fastest(None, Effort(inf, 4, seed)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("seed", range(25))
def test_any_genes_give_a_valid_plan(seed):
    jobs, offers, terms = workloads.small(seed, count=30)
    (entrant,) = entrants_for(jobs, Planner(jobs, offers, terms).markets, terms)
    random, instance = np.random.default_rng(seed), entrant.setting.instance
    problem = Schedules(instance, random)
    for labels in (1, 2, 30):
        genes = problem.built(random.random(30), building.Taste(1.0, 0.0, 0.0), np.full(30, -1))
        genes[CHOICE] = random.integers(instance.jobs["first"], instance.jobs["last"])
        genes[LABEL] = random.integers(labels, size=30)
        for each in (genes, problem.mutate(genes), problem.cross(genes, problem.create())):
            found = plan_of(each, entrant.setting, jobs, terms)
            assert [*violations(found), *departures(found, jobs, offers)] == []


def changed(things, index, **fields):
    return [replace(x, **fields) if i == index else x for i, x in enumerate(things)]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: {"cost": p.cost - 0.01}, "cost is not"),
        (lambda p: {"lower_bound": p.cost + 0.01}, "lower bound"),
        (lambda p: {"terms": replace(p.terms, deadline_s=p.makespan_s - 1)}, "deadline"),
        (lambda p: {"terms": replace(p.terms, quota={"V100": 3})}, "more than 3 V100"),
        (lambda p: {"terms": replace(p.terms, boot_s=181)}, "is not up"),
        (lambda p: {"jobs": changed(p.jobs, 0, after=["j1"])}, "starts before"),
        (lambda p: {"jobs": changed(p.jobs, 0, gpu_ids=p.jobs[1].gpu_ids)}, "more jobs at once"),
        (lambda p: {"jobs": changed(p.jobs, 0, resource="cpu:9", gpu_ids=[])}, "more jobs at once"),
        (lambda p: {"jobs": changed(p.jobs, 0, resource="T4:1")}, "does not have"),
        (lambda p: {"jobs": changed(p.jobs, 0, lease="l9")}, "no lease"),
    ],
)
def test_the_validator_refuses(plan, spoil, message):

    plan(alike(4, V100="1h"), "--catalog", "prices.csv")
    sound = read_plan("plan.json")
    assert not list(violations(sound))
    assert message in " ".join(violations(replace(sound, **spoil(sound))))


@pytest.mark.parametrize(
    "seed",
    [x if x in (2, 3, 7, 11) else pytest.param(x, marks=pytest.mark.slow) for x in range(30)],
)
def test_the_optimum_lies_between_the_bound_and_the_plan(seed):
    planner, terms = workloads.small_question(seed)
    optimum, is_proven = exact.solve(planner.jobs, planner.offers, terms, 300)
    found = planner.cheapest(terms.deadline_s, Effort(inf, iterations=200))
    assert is_proven
    assert found.lower_bound <= optimum <= found.cost + 1e-6 <= 1.03 * optimum


@pytest.mark.parametrize("name", ["gavel-100", "montage"])
def test_real_workloads_cost_no_more_than_by_heft(data, name):
    offers = read_catalogs([str(data / "prices" / f"{cloud}.csv") for cloud in ("aws", "lambda")])
    planner = Planner(
        workloads.named(data, name), offers, Terms(quota={"V100": 16, "K80": 16}, billing_s=3600)
    )
    deadline = int(1.2 * heuristics.hefts_makespan(planner.jobs, planner.markets, planner.terms))
    rivals = heuristics.plans_by(
        heuristics.heft, planner.jobs, planner.markets, replace(planner.terms, deadline_s=deadline)
    )
    assert planner.cheapest(deadline, QUICK).cost <= min(each.cost for each in rivals)


@pytest.mark.slow
def test_the_most_jobs_are_planned(plan):
    jobs = [
        {"name": f"j{i}", "runtime": {"T4": f"{10 + i % 50}m"}, "after": [f"j{i // 2}"][:i]}
        for i in range(10_000)
    ]
    found = plan(jobs, *OWN, "--iterations", 1, quota={"T4": 32}, deadline="400h")
    assert found["cost"] < 1.02 * found["lower_bound"]


@pytest.mark.parametrize("suffix", ["html", "png", "svg"])
def test_a_name_stays_text_in_a_chart(plan, wingrad, suffix):
    name = "<script>$x^$ [bold]\x1b"
    plan([{"name": name, "runtime": {"T4": "1h"}}], *OWN, "--chart", f"chart.{suffix}")
    content = Path(f"chart.{suffix}").read_bytes()
    assert b"<script" not in content and b"format" in content
    assert suffix != "html" or b"&lt;script&gt;$x^$ [bold]\\x1b" in content
    assert "<script>$x^$ [bold]\\x1b" in wingrad("plan", "jobs.yaml", *OWN, "--iterations", 1)[1]


def test_the_example_runs_offline(plan):
    found = plan((Path(__file__).parents[2] / "examples" / "jobs.yaml").read_text())
    assert found["makespan_s"] <= 8 * 3600 and found["cost"] < 1.01 * found["lower_bound"]


def test_the_jobs_are_not_overwritten(wingrad):
    Path("jobs.yaml").write_text("mine")
    assert wingrad("plan", "jobs.yaml", "-o", "./jobs.yaml")[0] == 2
    assert Path("jobs.yaml").read_text() == "mine"


@pytest.mark.parametrize("suffix", ["html", "png", "svg"])
def test_only_a_plan_replaces_a_plan_and_only_its_chart_a_chart(plan, wingrad, suffix):
    chart, other = f"chart.{suffix}", f"other.{suffix}"
    for count in (1, 2):
        assert len(plan(alike(count, T4="1h"), *OWN, "--chart", chart)["jobs"]) == count
    Figure().savefig(other, format="png" if suffix == "png" else "svg")
    Path("mine.json").write_text('{"format": 1, "cost": 3, "jobs": []}')
    Path(f"plan.{suffix}").write_bytes(Path("plan.json").read_bytes())
    for flag, name in [
        ("-o", "mine.json"),
        ("-o", chart),
        ("--chart", other),
        ("--chart", f"plan.{suffix}"),
    ]:
        before = Path(name).read_bytes()
        status, out, errors = wingrad("plan", "jobs.yaml", *OWN, flag, name)
        assert status == 2 and f"will not replace {name}" in errors
        assert not out and Path(name).read_bytes() == before
