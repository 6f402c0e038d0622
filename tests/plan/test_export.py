"""SkyPilot's task files, and their driver against a stand-in for `sky`."""

import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from plan.launching import (
    HANGS_ONCE,
    ODD,
    PATIENCE,
    contents,
    job,
    lines,
    running,
    until,
)

TWO_LEASES = [job("a", resource="cpu:2"), job("b", after=["a"], resource="V100:8x2")]
SKY = """import os, subprocess, sys, yaml
verb, *words = sys.argv[1:]
with open("calls", "a") as file:
    print(verb, next(x for x in words if x.startswith("wingrad-")), file=file)
if verb != "down":
    task = yaml.safe_load(open(next(x for x in words if x.endswith(".yaml"))))
    given = dict([words[-1].split("=")]) if verb == "exec" else {}
    sys.exit(subprocess.call(["bash", "-c", task["run"]], env=os.environ | task["envs"] | given))
"""


@pytest.fixture
def export(wingrad):
    return lambda *options: wingrad(
        "launch", "plan.json", "--export-skypilot", "my tasks", *options
    )


@pytest.fixture
def driver():
    Path("sky").write_text(f"#!{sys.executable}\n{SKY}")
    Path("sky").chmod(0o755)
    environment = os.environ | {
        "PATH": f"{Path.cwd()}:{os.environ['PATH']}",
        "WINGRAD_POLL": "0.05",
        "CUDA_VISIBLE_DEVICES": "",
    }

    def start(folder="."):
        script = Path("my tasks/run.sh").absolute()
        return running("bash", script, cwd=folder, env=environment, start_new_session=True)

    return start


@pytest.fixture
def drive(driver):
    def run(folder="."):
        with driver(folder) as process:
            return process.wait(PATIENCE)

    return run


@pytest.fixture
def _export_of_0_1():
    """Its jobs append to `made`, and the second needs a file `ready`."""
    shutil.unpack_archive(Path(__file__).with_name("export-0.1.tar.xz"), filter="data")
    Path("tasks").rename("my tasks")


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


def task_files():
    return sorted(x.name for x in Path("my tasks").glob("*.yaml"))


def test_the_skypilot_driver_keeps_the_order_and_gives_every_machine_back(plan, export, drive):
    jobs = [
        job(ODD, resource="cpu:2"),
        job("wide", "[ -e go ]", [ODD], "V100:8x2"),
        job("last", after=["wide"]),
    ]
    plan(jobs)
    export("--retries", 0)
    assert drive() == 1
    Path("go").touch()
    assert drive() == 0
    assert (
        Path("started").read_text() == f"{ODD}:\nwide:\nwide:\nlast:\n"
        and not Path("hacked").exists()
    )
    task = yaml.safe_load(Path("my tasks/l1.yaml").read_text())
    assert (task["num_nodes"], task["resources"]["accelerators"]) == (2, "V100:8")
    assert task["resources"]["autostop"]["down"] and task["resources"]["infra"] == "aws/us-east-1"
    calls = [line.split() for line in lines("calls")]
    assert sorted(x for verb, x in calls if verb == "launch") == sorted(
        x for verb, x in calls if verb == "down"
    )


@pytest.mark.parametrize(
    "stop", [lambda pid: os.killpg(pid, signal.SIGINT), lambda pid: os.kill(pid, signal.SIGTERM)]
)
def test_a_stopped_driver_gives_its_machine_back(plan, export, driver, stop):
    plan([job("a", HANGS_ONCE)])
    export("--retries", 0)
    with driver() as process:
        try:
            until(lambda: lines("pids"))
            with driver() as second:
                assert second.wait(PATIENCE) == 2
            stop(process.pid)
            assert process.wait(PATIENCE) == 130
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert [line.split()[0] for line in lines("calls")] == ["launch", "exec", "down"]


def test_the_driver_counts_a_job_as_done_only_in_its_folder(plan, export, drive):
    plan([job("a", "pwd")])
    export()
    Path("other").mkdir()
    assert [drive(folder) for folder in ("other", ".", "other", ".")] == [0] * 4
    assert lines("started") == lines("other/started") == ["a:"]
    logs = [lines(path) for path in Path("my tasks/logs").rglob("a.log")]
    assert sorted(logs) == [[str(Path.cwd())], [str(Path("other").absolute())]]
    assert lines("calls")[0] != lines("other/calls")[0]  # or one would give back both machines
    assert export()[0] == 0


def test_the_task_of_another_plan_is_not_taken_for_done(plan, export, drive):
    plan([job("a")])
    export()
    earlier = Path("my tasks/l0.yaml").read_text()
    plan([job("a", "echo changed")])
    export()
    Path("my tasks/l0.yaml").write_text(earlier)
    assert drive() == 1 and not lines("calls")


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("l0.yaml", lambda text: text + "setup: pip install -r requirements.txt\n"),
        ("l0.yaml", lambda text: "# mine\n" + text.replace("use_spot: false", "use_spot: true")),
        ("l0.yaml", lambda text: yaml.safe_dump(yaml.safe_load(text) | {"setup": "make"})),
        ("l0.yaml", lambda text: "\ufeff" + text.replace("\n", "\r\n") + "setup: make\r\n"),
        ("run.sh", lambda text: text.replace("sky launch", "sky launch --retry-until-up")),
    ],
)
def test_an_edit_is_kept_or_else_nothing_is_written(plan, export, name, edit):
    plan(TWO_LEASES)
    export()
    path = Path("my tasks", name)
    path.write_bytes(edit(path.read_text()).encode())
    before = contents("my tasks")
    status, _, errors = export()
    assert status == 0 and f"kept {path}" in errors and contents("my tasks") == before

    plan([job("a", "echo changed", resource="cpu:2"), TWO_LEASES[1]])
    status, _, errors = export()
    assert status == 2 and f"will not replace {name} in" in errors
    assert contents("my tasks") == before


def test_an_edited_task_stays_while_others_change(plan, export, drive):
    plan(TWO_LEASES)
    export()
    append("my tasks/l0.yaml", "setup: make\n")
    plan([TWO_LEASES[0], job("b", "touch changed", ["a"], "V100:8x2")])
    assert export()[0] == 0 and lines("my tasks/l0.yaml")[-1] == "setup: make"
    assert drive() == 0 and Path("changed").exists()


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_stale_task_is_removed_unless_it_is_edited(plan, export, is_edited):
    plan(TWO_LEASES)
    export()
    shutil.copy("my tasks/l1.yaml", "my tasks/copy.yaml")
    Path("my tasks/mine.yaml").write_text("name: mine")
    append("my tasks/l1.yaml", "setup: make\n" * is_edited)
    plan(TWO_LEASES[:1])
    status, _, errors = export()
    assert status == 0 and ("l1.yaml is not part of this plan" in errors) == is_edited
    assert task_files() == ["copy.yaml", "l0.yaml", *["l1.yaml"] * is_edited, "mine.yaml"]


@pytest.mark.parametrize(
    "name", ["run.sh", "l1.yaml", "l1.yaml/notes", "logs/a.log", "state/a.key", "state"]
)
def test_somebodys_files_are_not_exported_over(plan, export, name):
    plan(TWO_LEASES)
    path = Path("my tasks", name)
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    before = contents("my tasks")
    status, _, errors = export()
    assert status == 2 and Path(name).parts[0] in errors and contents("my tasks") == before


@pytest.mark.usefixtures("_export_of_0_1")
@pytest.mark.parametrize("edit", ["", "setup: make\n"])
def test_an_export_of_0_1_goes_on_with_its_edits_in_its_folder(export, drive, edit):
    append("my tasks/l0.yaml", edit)
    assert drive() == 1
    assert export("--retries", 0)[0] == 0
    assert Path("my tasks/l0.yaml").read_text().endswith(f"esac\n{edit}")
    Path("other").mkdir()
    for folder in ("other", "."):
        Path(folder, "ready").touch()
        assert drive(folder) == 0 and lines(f"{folder}/made") == ["first", "second"]


@pytest.mark.usefixtures("_export_of_0_1")
@pytest.mark.parametrize(
    "change", [lambda plan: plan([job("a")]), lambda _: append("my tasks/run.sh", "echo over\n")]
)
def test_what_may_be_an_edit_in_an_export_of_0_1_is_not_replaced(plan, export, change):
    change(plan)
    before = contents("my tasks")
    status, _, errors = export()
    assert status == 2 and "run.sh" in errors and contents("my tasks") == before
