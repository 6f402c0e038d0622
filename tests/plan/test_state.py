"""What a launch counts as done, and where it keeps that."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from plan.launching import (
    HANGS_ONCE,
    WINGRAD,
    attempts,
    contents,
    is_alive,
    job,
    launch,
    lines,
    running,
    until,
)

from wingrad.errors import FileError
from wingrad.plan.launch.state import journal_in


@pytest.fixture
def journal_from(monkeypatch, tmp_path):
    """The name of the journal that a launch in a folder gets."""

    def find(folder, state, plan="plan.json"):
        with monkeypatch.context() as patch:
            patch.chdir(folder)
            with journal_in(tmp_path / state, tmp_path / plan, print) as journal:
                return journal.folder.name

    return find


@pytest.fixture
def _launch_of_0_1():
    shutil.unpack_archive(Path(__file__).parents[1] / "release" / "0.1.tar.xz", filter="data")


@pytest.mark.slow
def test_a_plan_runs_in_each_folder_and_each_keeps_its_record(plan):
    plan([job("a", "pwd")])
    Path("other").mkdir()
    first, second = (launch(folder=folder)[1]["a"] for folder in (".", "other"))
    assert attempts() == attempts(folder="other") == {"a": 0}
    assert lines("started") == lines("other/started") == ["a:0"]
    assert lines(first["log"])[1:] == [str(Path.cwd())]
    assert lines(second["log"])[1:] == [str(Path("other").absolute())]


def test_a_folder_is_known_under_a_new_name_but_its_copy_is_not(journal_from):
    Path("a").mkdir()
    assert journal_from("a", "a/state") == "state"
    Path("link").symlink_to("a")
    assert journal_from("link", "link/state") == "state"
    Path("a").rename("b")
    assert journal_from("b", "b/state") == "state"
    shutil.copytree("b", "a")
    assert journal_from("a", "a/state") == "workdir-2"


def test_a_new_folder_in_the_place_of_another_is_not_that_one(journal_from):
    Path("a").mkdir()
    assert journal_from("a", "state") == "state"
    Path("a").rename("old")
    Path("a").mkdir()
    assert journal_from("a", "state") == "workdir-2"


def test_deleting_one_journal_leaves_the_others(journal_from):
    for name in "abc":
        Path(name).mkdir()
        journal_from(name, "state")
    shutil.rmtree("state/workdir-2")
    assert [journal_from(name, "state") for name in "cba"] == ["workdir-3", "workdir-4", "state"]


@pytest.mark.usefixtures("_launch_of_0_1")
def test_a_state_of_0_1_counts_only_beside_its_plan(journal_from):
    Path("other").mkdir()
    Path("other/ready").touch()
    assert attempts(folder="other") == {"first": 1, "second": 1}
    assert attempts() == {"first": 0, "second": 1}


@pytest.mark.usefixtures("_launch_of_0_1")
def test_a_state_of_0_1_may_lie_among_other_files(journal_from):
    Path("plan.launch").rename("trained/results")
    Path("trained/results/notes.txt").write_text("mine")
    assert journal_from(".", "trained/results") == "results"


@pytest.mark.slow
def test_a_rerun_takes_the_dependants_along_and_survives_an_interruption(plan):
    Path("script.sh").write_text("true")
    plan([job("a"), job("b", ". ./script.sh", ["a"]), job("c", after=["b"]), job("d"), job("e")])
    assert set(attempts().values()) == {1}
    Path("script.sh").write_text(HANGS_ONCE)
    with running(*WINGRAD, "launch", "plan.json", "--rerun", "b") as launcher:
        until(lambda: lines("pids"))
        launcher.send_signal(signal.SIGKILL)
    until(lambda: not is_alive(lines("pids")[0]))
    Path("go").touch()
    assert attempts("--rerun", "d", "--rerun", "d") == {"a": 0, "b": 1, "c": 1, "d": 1, "e": 0}
    assert set(attempts().values()) == {0}


@pytest.mark.slow
def test_a_rerun_reaches_a_dependant_that_only_another_plan_has(plan):
    jobs = [job("a"), job("b", after=["a"])]
    plan(jobs)
    attempts()
    plan(jobs[:1])
    assert attempts("--rerun", "a") == {"a": 1}
    plan(jobs)
    assert attempts() == {"a": 0, "b": 1}


def test_a_mistyped_rerun_changes_nothing(plan, wingrad):
    plan([job("prepare")])
    status, _, errors = wingrad("launch", "plan.json", "--rerun", "prepare", "--rerun", "prepar")
    assert status == 2 and "did you mean 'prepare'" in errors and not Path("plan.launch").exists()


@pytest.mark.parametrize(
    "names", [["logs/a.log"], ["done/a.json", "logs/a.log"], ["spent.json", ".lock"], ["notes.txt"]]
)
def test_somebodys_folder_is_not_taken_for_the_state(plan, wingrad, names):
    plan([job("a")])
    for name in names:
        Path("mine", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mine", name).write_text('{"format": 1, "key": "mine", "seconds": 1, "cost": 1}')
    before = contents("mine")
    status, _, errors = wingrad("launch", "plan.json", "--state", "mine")
    assert status == 2 and "not the state of a launch" in errors and contents("mine") == before


@pytest.mark.usefixtures("_launch_of_0_1")
def test_an_open_state_is_closed_to_others(journal_from):
    folders = [Path("plan.launch", name) for name in (".", "logs", "done")]
    for folder in folders:
        folder.chmod(0o777)
    journal_from(".", "plan.launch")
    assert [folder.stat().st_mode & 0o777 for folder in folders] == [0o755, 0o700, 0o700]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
@pytest.mark.usefixtures("_launch_of_0_1")
@pytest.mark.parametrize("name", [".", "logs", "done/first.json"])
def test_a_state_with_another_users_files_is_refused(journal_from, name):
    os.chown(Path("plan.launch", name), 12345, -1)
    with pytest.raises(FileError, match="belongs to another user"):
        journal_from(".", "plan.launch")
