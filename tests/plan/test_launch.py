"""Plans that run, on real Dask processes on loopback."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml
from plan import workloads
from plan.launching import (
    HANGS_ONCE,
    ODD,
    PATIENCE,
    WINGRAD,
    family_of,
    is_alive,
    job,
    launch,
    lines,
    running,
    until,
)

from wingrad.plan.launch.steps import file_name, rentals_of
from wingrad.plan.planner import Planner
from wingrad.plan.schedule.race import Effort
from wingrad.plan.validation import violations


def kill_worker_of(pid):
    keeper = psutil.Process(int(pid)).parent()
    keeper.parent().kill()


def test_order_gpus_logs_retries_and_skipping(plan):
    meet = "touch {}; for i in $(seq 6000); do [ -e {} ] && exit; sleep 0.1; done; false"
    jobs = [
        job("left", meet.format("left", "right")),
        job("right", meet.format("right", "left")),
        job(
            ODD,
            'echo "threads=$OMP_NUM_THREADS"; [ $WINGRAD_ATTEMPT = 2 ]',
            ["left", "right"],
            "T4:4",
        ),
        job("broken", "echo why >&2; exit 7", [ODD]),
        job("orphan", after=["broken"]),
    ]
    plan(jobs, "--instance-type", "g4dn.12xlarge")
    status, found = launch()
    assert status == 1
    assert [(x["status"], x["attempts"]) for x in map(found.get, (ODD, "broken", "orphan"))] == [
        ("done", 2),
        ("failed", 2),
        ("skipped", 0),
    ]
    started = Path("started").read_text()
    assert {line.split(":")[1] for line in lines("started")[:2]} == {"0", "1"}
    assert started.endswith(f"{ODD}:0,1,2,3\n" * 2 + "broken:0\n" * 2)
    assert f"threads={os.environ.get('OMP_NUM_THREADS', '')}" in lines(found[ODD]["log"])
    assert Path(found[ODD]["log"]).parent == Path("plan.launch/logs").absolute()
    assert lines(found["broken"]["log"]).count("why") == 2 and not Path("hacked").exists()

    jobs[3] = job("broken", after=[ODD])
    plan(jobs, "--instance-type", "g4dn.12xlarge")
    assert launch()[0] == 0
    assert Path("started").read_text() == started + "broken:0\norphan:0\n"


def test_a_killed_worker_and_a_killed_launcher_lose_no_finished_job(plan, wingrad):
    plan([job("a"), job("b", HANGS_ONCE, ["a"]), job("c", after=["b"])])
    with running(*WINGRAD, "launch", "plan.json", "--retries", "0") as launcher:
        until(lambda: lines("pids"))
        assert "another launch" in wingrad("launch", "plan.json")[2]
        kill_worker_of(lines("pids")[0])
        until(lambda: len(lines("pids")) == 2)
        assert not is_alive(lines("pids")[0])
        family = family_of(launcher)
    until(lambda: not any(is_alive(each.pid) for each in family))
    Path("go").touch()
    status, found = launch()
    assert status == 0 and found["a"]["attempts"] == 0
    assert lines("started") == ["a:0", "b:0", "b:0", "b:0", "c:0"]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_job_ends_with_all_that_it_started_and_is_not_done(plan, stop):
    escapes = "setsid sh -c 'echo $$ >> pids; exec sleep 3000' & wait"
    plan([job("a", f"[ -e go ] && exit; trap 'exit 0' TERM; {escapes}")])
    with running(*WINGRAD, "launch", "plan.json") as launcher:
        until(lambda: lines("pids"))
        launcher.send_signal(stop)
        assert launcher.wait(PATIENCE) == 130
    until(lambda: not is_alive(lines("pids")[0]))
    Path("go").touch()
    assert launch()[1]["a"]["attempts"] == 1 and len(lines("started")) == 2


@pytest.mark.slow
def test_a_command_that_is_changed_back_runs_again_on_its_own_gpus(plan, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    for version in "121":
        plan([job("a", f"echo {version} > made", resource="T4:4")])
        assert launch()[0] == 0 and lines("made") == [version]
    assert lines("started") == ["a:2,3"] * 3


@pytest.mark.slow
def test_on_a_lent_cluster_a_job_outlives_its_launcher_and_runs_once(plan):
    plan([job("a", "until [ -e go ]; do sleep 0.1; done"), job("b", after=["a"])])
    start = (
        "import distributed\n"
        "cluster = distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=False,"
        " protocol='tcp', host='127.0.0.1', dashboard_address='127.0.0.1:0')\n"
        "print(cluster.scheduler_address, flush=True); input()"
    )
    with running(sys.executable, "-c", start, stdin=subprocess.PIPE) as cluster:
        command = *WINGRAD, "launch", "plan.json", "--scheduler", cluster.stdout.readline().strip()
        with running(*command):
            until(lambda: lines("started"))
        with running(*command, stderr=subprocess.PIPE) as again:
            assert any("started 'a'" in line for line in iter(again.stderr.readline, ""))
            Path("go").touch()
            assert again.wait(PATIENCE) == 0
    assert lines("started") == ["a:0", "b:0"]


@pytest.mark.slow
def test_real_training_survives_a_killed_worker_and_a_killed_launcher(plan, wingrad):
    random, words = np.random.default_rng(0), [f"w{i}" for i in range(300)]
    rows = [
        f"{' '.join(random.choice(words, 30))} {('bad', 'good')[i % 2]},{i % 2}"
        for i in range(3000)
    ]
    Path("reviews.csv").write_text("\n".join(["text,label", *rows]))
    entries = [
        wingrad("train", "reviews.csv", "-o", out, "--epochs", 6, "--estimate")[1] for out in "abc"
    ]
    jobs = [yaml.safe_load(entry)[0] for entry in entries]
    for each, out, after in zip(jobs, "abc", ([], ["a"], ["b"]), strict=True):
        # However fast it trains, a job does not end before it has been killed.
        waits = f"until [ -e {out}.go ]; do sleep 0.1; done"
        each.update(run=f"echo $$ >> pids; {each['run']} && {waits}", after=after)
    plan(jobs)
    path = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with running(*WINGRAD, "launch", "plan.json", env=path) as launcher:
        until(Path("a/checkpoint.safetensors").exists)
        kill_worker_of(lines("pids")[0])
        until(lambda: len(lines("pids")) == 2)
        Path("a.go").touch()
        until(Path("b/checkpoint.safetensors").exists)
    until(lambda: not is_alive(lines("pids")[2]))
    Path("b.go").touch()
    Path("c.go").touch()
    with running(*WINGRAD, "launch", "plan.json", env=path) as launcher:
        assert launcher.wait(PATIENCE) == 0
    starts = [Path(f"plan.launch/logs/{x}.log").read_text().count("--- 2") for x in "abc"]
    assert starts == [2, 2, 1]
    assert len({Path(x, "model.safetensors").read_bytes() for x in "abc"}) == 1


def test_an_estimate_is_a_job_to_plan(plan, wingrad):
    Path("it's.csv").write_text("text,label\n" + "a good one,1\na bad one,0\n" * 20)
    status, entry, _ = wingrad("train", "it's.csv", "--epochs", 2, "--threads", 1, "--estimate")
    assert status == 0 and {x.name for x in Path().iterdir()} == {"it's.csv"}
    (found,) = plan(entry)["jobs"]
    assert found["resource"] == "cpu:1"
    assert (
        found["run"] == "wingrad train 'it'\"'\"'s.csv' -o 'it'\"'\"'s-model' --resume --epochs 2"
    )


@pytest.mark.parametrize("seed", range(12))
def test_waiting_as_the_steps_say_keeps_every_limit_at_any_pace(seed):

    made = Planner(*workloads.small(seed, count=25)).fastest(None, Effort(np.inf, 2))
    rentals, random = {x.lease.id: x for x in rentals_of(made, "")}, np.random.default_rng(seed)
    runs, steps = {}, {step.job.name: step for x in rentals.values() for step in x.steps}

    def span(lease):
        own = [runs[step.job.name] for step in rentals[lease].steps]
        return min(x.start_s for x in own), max(x.end_s for x in own)

    for run in made.jobs:
        waits = [runs[name].end_s for name in (*run.after, *steps[run.name].follows)]
        start = max([*waits, *(span(x)[1] for x in rentals[run.lease].follows)], default=0)
        runs[run.name] = replace(run, start_s=start, end_s=start + int(random.integers(1, 1000)))
    leases = [replace(x, start_s=span(x.id)[0], end_s=span(x.id)[1]) for x in made.leases]
    actual = replace(
        made, terms=replace(made.terms, boot_s=0), leases=leases, jobs=list(runs.values())
    )
    assert [
        x for x in violations(actual) if not x.startswith(("its cost", "its makespan", "it beats"))
    ] == []


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:100], "not JSON"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "upgrade"),
        (lambda text: text.replace('"gpu_ids"', '"gpu"'), "jobs.0.gpu_ids"),
        (lambda text: text.replace('"lease": "l0"', '"lease": "l1"'), "no lease"),
        (lambda text: text.replace('"true"', "null"), "job 'a' has no command"),
    ],
)
def test_a_bad_plan_is_refused(plan, wingrad, spoil, message):
    plan([{"name": "a", "run": "true", "runtime": {"T4": "1h"}}])
    Path("plan.json").write_text(spoil(Path("plan.json").read_text()))
    status, _, errors = wingrad("launch", "plan.json")
    assert status == 2 and message in errors


def test_different_names_get_different_files():
    names = ["a", "a/", "a?", "..", ".", "-a", "é", "è", "x" * 300, "x" * 301]
    assert len(set(map(file_name, names))) == len(names)
    assert all(len(x) < 100 and x[0] not in ".-" and "/" not in x for x in map(file_name, names))
