import json
import os
import subprocess
import sys

import numpy as np
import pytest
from models import tiny_transformers

import wingrad as wg
from wingrad.backends.cpu import runtime
from wingrad.bench.scaling import Scaling
from wingrad.distribute import resources

REPORT = """
import json, sys, wingrad as wg
strategy = wg.distribute.MirroredStrategy()
shared = wg.rand(1).item()
own = [wg.rand(1).item() for _ in strategy.shard([wg.ones(2)])]
found = strategy.gather([wg.get_num_threads(), shared, own[0], wg.rand(1).item(), sys.argv[1:]])
strategy.on_chief(lambda: print(json.dumps(found)))
"""


def test_ranks_share_the_cores_and_the_seed_and_get_their_arguments(start):
    arguments = ["-n", ":", "two words", "$HOME", "--help"]
    first, second = json.loads(start(2, sys.executable, "-c", REPORT, *arguments).succeed().out)
    assert first[0] == second[0] == max(runtime.available_cores() // 2, 1)
    assert [a == b for a, b in zip(first[1:4], second[1:4], strict=True)] == [True, False, True]
    assert second[4] == arguments


def test_cores_and_gpus_are_divided(monkeypatch):
    monkeypatch.setattr(runtime, "physical_cores", lambda *_: [[n, n + 5] for n in range(5)])
    monkeypatch.setattr(wg.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,7")
    (cpus, settings), (other_cpus, other_settings) = resources.shares(2)
    assert (sorted(cpus), sorted(other_cpus)) == ([0, 1, 2, 5, 6, 7], [3, 4, 8, 9])
    assert [each["CUDA_VISIBLE_DEVICES"] for each in (settings, other_settings)] == ["3", "7"]


@pytest.mark.slow
def test_wingrad_train_runs_on_ranks(start, tmp_path, wingrad):
    rows = [f"{word} film number {n},{word}" for n in range(45) for word in ("good", "bad")]
    (tmp_path / "t.csv").write_text("\n".join(["text,label", *rows]))
    command = "wingrad", "train", "t.csv", "-o", "out", "--epochs", 6, "--json"
    assert json.loads(start(2, *command).succeed().out)["val_accuracy"] == 1
    assert wingrad("run", tmp_path / "out", "a good film")[0] == 0
    again = start(2, *command).finish()
    assert again.status == 2
    assert again.err.count("go on with --resume") == 1


@pytest.mark.slow
def test_an_encoder_learns_the_same_on_two_ranks_as_on_one(start, tmp_path, wingrad):
    """The last batch has one text, so a rank has none."""
    calm = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    encoder = tiny_transformers.write(tmp_path / "bert", "bert", **calm)
    rows = [f"{'c ' * n}{'ab'[n % 2]},{n % 2}" for n in range(21)]
    (table := tmp_path / "t.csv").write_text("\n".join(["text,label", *rows]))
    options = "--model", encoder, "--epochs", 2, "--batch", 4, "--validation-split", 0.2, "--json"
    two = json.loads(start(2, "wingrad", "train", table, "-o", "two", *options).succeed().out)
    one = json.loads(wingrad("train", table, "-o", tmp_path / "one", *options)[1])
    for name in ("loss", "val_loss"):
        np.testing.assert_allclose(two["history"][name], one["history"][name], rtol=1e-4)


@pytest.mark.parametrize(
    "variables",
    [
        {"OMPI_COMM_WORLD_SIZE": "4"},
        {"PMI_SIZE": "1", "OMPI_COMM_WORLD_SIZE": "4"},
        {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "4"},
    ],
)
def test_the_launcher_of_another_mpi_is_refused(variables):
    script = "import wingrad as wg; wg.distribute.MirroredStrategy()"
    settings = variables | {"UCX_TLS": "self", "UCX_NET_DEVICES": "lo"}
    ended = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | settings, capture_output=True
    )
    assert b"4 ranks were started, but MPICH sees 1" in ended.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["distribute", "missing.py"], "there is no script or program missing.py"),
        (["distribute", "-n", "0", __file__], "1 to 256 ranks, not 0"),
        (["bench", "scaling", "layers"], "on its own"),
    ],
)
def test_bad_input_names_its_cause(wingrad, arguments, words):
    status, _, err = wingrad(*arguments)
    assert status == 2
    assert words in err


def test_the_model_hides_all_but_the_last_sum_behind_the_backward_pass():
    step = Scaling("net", 2, 16, [800, 200], alone=1, together=1, pytorch=None, error=None)
    assert step.modelled_efficiency(2, 1e4, 0) == pytest.approx(1 / 1.02)
    assert step.modelled_efficiency(4, 1e3, 0.1) == pytest.approx(1 / (1 + 1.5 + 1.2 - 0.6))


@pytest.mark.slow
def test_the_benchmark_agrees_with_distributed_data_parallel(wingrad):
    status, out, err = wingrad("bench", "scaling", "-n", "resnet18", "--rounds", 1, "--json")
    assert status == 0, err
    assert json.loads(out)["scaling"][0]["error"] < 0.05
