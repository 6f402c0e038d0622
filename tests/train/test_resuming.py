"""However a run is stopped, it goes on to the same bits as one that never was."""

import os
import random
import signal
import subprocess
import sys

import pytest
from train import small_run

import wingrad as wg
from wingrad import nn, optim


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    small_run.run(folder)
    return small_run.outcome(folder)


def start(folder, every, *hold):
    command = [sys.executable, small_run.__file__, folder, "2", *map(str, (every, *hold))]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)


def is_writing(folder):
    return any(name.startswith(".checkpoint") for name in os.listdir(folder))


@pytest.mark.parametrize("kills", [4, pytest.param(20, marks=pytest.mark.slow)])
def test_killed_at_random_moments(kills, tmp_path, unbroken):
    chance = random.Random(kills)
    for kill in range(kills):
        with start(tmp_path, 2, chance.randint(3, 4), "write" if kill % 2 else "step") as process:
            assert "held\n" in iter(process.stdout.readline, "")
            process.kill()
        assert process.returncode == -signal.SIGKILL
        assert is_writing(tmp_path) == bool(kill % 2)
    with start(tmp_path, every=1000) as process:
        assert int(process.stdout.read().split()[0]) > kills
    assert process.returncode == 0
    assert small_run.outcome(tmp_path) == unbroken
    assert not [name for name in os.listdir(tmp_path) if name.startswith(".")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, -signal.SIGINT)]
)
def test_a_signal_to_the_whole_group_loses_no_step(number, status, tmp_path, unbroken):
    with start(tmp_path, 1000, 3, "step") as process:
        steps = list(iter(process.stdout.readline, "held\n"))
        os.killpg(process.pid, number)
        steps += process.stdout.readlines()
    assert process.returncode == status
    assert wg.load(tmp_path / "checkpoint.safetensors")["progress"]["step"] == len(steps)
    small_run.run(tmp_path)
    assert small_run.outcome(tmp_path) == unbroken


@pytest.mark.slow
@pytest.mark.parametrize("step", [9, 10])  # the last of an epoch, and the first of the next
def test_ctrl_c_at_the_edge_of_an_epoch(step, tmp_path, unbroken):
    class Interrupt(wg.train.Callback):
        def on_batch_end(self, trainer, logs):
            if trainer.step == step:
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        small_run.run(tmp_path, callbacks=[Interrupt()])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    small_run.run(tmp_path)
    assert small_run.outcome(tmp_path) == unbroken


def line(outputs=1):
    model = nn.Linear(2, outputs)
    return wg.Trainer(model, optim.SGD(model.parameters(), 0.1, 0.9), nn.MSELoss())


BATCHES = [(wg.ones(3, 2) * i, wg.ones(3, 1)) for i in (0.1, 0.2, 0.3)]


def test_a_run_can_be_given_more_epochs(tmp_path):
    path = tmp_path / "run.safetensors"
    wg.manual_seed(1)
    expected = line().fit(BATCHES, 4)
    wg.manual_seed(1)
    line().fit(BATCHES, 2, checkpoint=path)
    assert line().fit(BATCHES, 4, checkpoint=path, resume=True) == expected


def test_a_checkpoint_is_neither_overwritten_nor_misapplied(tmp_path):
    path = tmp_path / "run.safetensors"
    line().fit(BATCHES, checkpoint=path)
    content = path.read_bytes()
    with pytest.raises(wg.FileError, match="resume=True"):
        line().fit(BATCHES, checkpoint=path)
    with pytest.raises(wg.FileError, match="had 3 batches"):
        line().fit(BATCHES[:2], checkpoint=path, resume=True)
    with pytest.raises(wg.FileError, match=r"cannot resume.*weight"):
        line(outputs=2).fit(BATCHES, checkpoint=path, resume=True)
    assert path.read_bytes() == content

    wg.save(wg.load(path) | {"wingrad.checkpoint": 99}, path)
    with pytest.raises(wg.FileError, match="format 99"):
        line().fit(BATCHES, checkpoint=path, resume=True)


@pytest.mark.parametrize("fault", ["loss", "gradient"])
def test_divergence_keeps_the_last_good_checkpoint(fault, tmp_path):
    path, trainer = tmp_path / "run.safetensors", line()
    # The root's gradient at zero is infinite, while its value is not.
    trainer.loss = lambda outputs, targets: (outputs * targets).abs().sqrt().mean()
    bad = (wg.ones(3, 2), wg.full((3, 1), wg.nan if fault == "loss" else 0.0))
    with pytest.raises(wg.TrainingError, match=r"step 3.*run\.safetensors"):
        trainer.fit([*BATCHES[:2], bad], checkpoint=path, checkpoint_steps=1)
    kept = wg.load(path)
    assert kept["progress"]["step"] == 2
    assert all(weight.isfinite().all() for weight in kept["model"].values())
