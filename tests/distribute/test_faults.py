"""One rank's fault ends all of them. `finish` also requires that no process is left."""

import signal
import sys

import numpy as np
import pytest

import wingrad as wg


@pytest.mark.parametrize(
    ("fault", "plain", "words"),
    [
        ("raise", False, "rank 1 of 2: ZeroDivisionError: division by zero"),
        ("raise", True, "rank 1 of 2: ZeroDivisionError: division by zero"),
        ("kill", False, "rank 1 was killed by SIGKILL"),
        ("exit", False, "rank 1 at the end of the script"),
        ("freeze", False, "have not come to the decision to stop within 2 s"),
    ],
)
def test_a_fault_ends_all_ranks_and_spares_the_checkpoint(start, tmp_path, fault, plain, words):
    job = start(2, "troubled.py", fault, plain=plain).finish()
    assert job.status != 0
    assert words in job.err
    assert wg.load(tmp_path / "run")["progress"]["step"] == 12


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("model", "rank 1 has 2 = Tanh() where rank 0 has 2 = ReLU()"),
        ("data", "give each rank the whole dataset"),
        ("shuffle", "the data of rank 1 differs from that of rank 0"),
        ("backward", "call strategy.backward(loss) in place of loss.backward()"),
    ],
)
def test_ranks_that_differ_are_refused(start, tmp_path, fault, words):
    job = start(2, "troubled.py", fault).finish()
    assert job.status == 1
    assert words in job.err
    assert job.err.count("Traceback") == 1
    assert not (tmp_path / "run").exists()


def test_an_outer_launchers_variable_does_not_leave_the_ranks_alone(start):
    script = "import wingrad as wg; print(wg.distribute.MirroredStrategy().num_replicas_in_sync)"
    hidden = "import os; os.environ |= dict(OMPI_COMM_WORLD_SIZE='1', SLURM_STEP_NUM_TASKS='8')"
    assert start(2, sys.executable, "-c", f"{hidden}; {script}").succeed().out.count("2") == 2


def test_what_would_mistrain_is_refused(start):
    start(2, "misuse.py").succeed()


@pytest.mark.slow
def test_a_killed_run_resumes_on_other_ranks(start, tmp_path):
    start(1, "troubled.py", "none").succeed()
    unbroken = wg.load((tmp_path / "run").rename(tmp_path / "unbroken"))
    assert start(2, "troubled.py", "kill").finish().status == 128 + signal.SIGKILL
    job = start(3, "troubled.py", "none").succeed()
    assert job.err.count("resuming after step 12") == 1
    resumed = wg.load(tmp_path / "run")
    for name, weight in unbroken["model"].items():
        np.testing.assert_allclose(resumed["model"][name].numpy(), weight.numpy(), 0, 1e-9)
    losses = (each["progress"]["history"]["loss"] for each in (resumed, unbroken))
    np.testing.assert_allclose(*losses, 1e-9)


def test_any_rank_can_stop_the_run_and_only_the_first_logs(start, tmp_path):
    job = start(2, "troubled.py", "stop").succeed()
    assert sorted(job.out.splitlines()) == [f"rank {rank} has taken 13 steps" for rank in (0, 1)]
    assert job.err.count("epoch 1/3") == 1
    assert len(list((tmp_path / "logs").iterdir())) == 1


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_launcher_reaches_the_ranks(start, tmp_path, number):
    job = start(2, "troubled.py", "wait")
    job.wait_for("running")
    listening = [each for each in job.sockets() if each.status == "LISTEN"]
    assert all(each.laddr.ip == "127.0.0.1" for each in listening)
    job.process.send_signal(number)
    job.finish()
    if number != signal.SIGKILL:
        step = wg.load(tmp_path / "run")["progress"]["step"]
        assert f"interrupted after step {step}" in job.err
        assert job.status == 128 + number
