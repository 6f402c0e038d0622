"""Planted faults are found, shrunk, merged and reproduced; sound runtimes raise no alarm."""

import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from check.graphs import case_of, save_network

from wingrad.check.judge import Judge
from wingrad.check.opinion import SecondOpinion
from wingrad.check.oracle import Oracle
from wingrad.check.sandbox import Sandbox
from wingrad.check.shrink import Shrinker

HERE = Path(__file__).parent
CHECKS = "-l", "unit", "-l", "integration", "-l", "system"
SIGMOIDS = "--level", "unit", "--op", "Sigmoid", "--op", "Relu", "--cases", 6


def reproduce(finding, *replaced):
    """With Wingrad out of reach."""
    script = Path(finding["reproducer"], "reproduce.py")
    script.write_text(script.read_text().replace(*replaced or ("", "")))
    alone = "import runpy, sys; sys.modules['wingrad'] = None; "
    alone += "runpy.run_path(sys.argv[1], run_name='__main__')"
    return subprocess.run([sys.executable, "-c", alone, script], cwd=HERE, capture_output=True)


def test_wingrad_raises_no_alarm(check):
    report = check(*CHECKS, "--cases", 500)
    assert report["findings"] == []
    assert report["totals"]["pass"] > 520
    assert report["operators_not_reached"] == []
    assert all(counts["pass"] for counts in report["relations"].values())
    assert {"gradient", "batch_splitting", "linearity", "unoptimised"} < report["relations"].keys()


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["wingrad-eager", "wingrad-graph", "pytorch"])
def test_a_longer_run_raises_no_alarm(check, backend):
    report = check("--backend", backend, *CHECKS, "--cases", 1500, "--seed", 7)
    # PyTorch's vectorised sinh and cosh do overflow early: sinh(89) is 2.2e38, not infinite.
    known = ("special value in Sinh", "special value in Cosh") if backend == "pytorch" else ()
    assert [each for each in report["findings"] if each["title"] not in known] == []
    assert report["totals"]["pass"] > 1400


@pytest.mark.gpu
def test_the_gpu_raises_no_alarm(check):
    report = check("--backend", "wingrad-cuda", "-l", "unit", "--op", "Conv", "--cases", 3)
    assert report["totals"]["pass"] == 3


@pytest.mark.slow
def test_most_planted_faults_are_found_in_40_seconds():
    lines = subprocess.check_output([sys.executable, HERE / "score.py"], text=True).splitlines()
    assert int(lines[-1].split()[0]) >= 18, lines


@pytest.mark.parametrize(
    ("fault", "level", "title", "most_numbers"),
    [
        ("pool_starts_at_zero", "unit", "wrong value in MaxPool", 1),
        ("tanh_tail", "unit", "wrong value in Tanh", 51),
        ("concat_stale", "unit", "wrong value in Concat (repetition)", 3),
    ],
)
def test_a_fault_is_shrunk_and_reproduced(check, tmp_path, fault, level, title, most_numbers):
    options = "--level", level, "--op", title.split()[3], "--cases", 300, "--exitfirst"
    (finding,) = check("--backend", f"planted:{fault}", *options, "--out", tmp_path)["findings"]
    assert (finding["title"], finding["caveats"]) == (title, [])
    inputs = np.load(Path(finding["reproducer"], "inputs.npz"))
    assert sum(x.size for x in inputs.values()) <= most_numbers
    assert b"and should be float32" in reproduce(finding).stdout
    assert reproduce(finding, fault, "clean").returncode == 0


def test_duplicates_are_merged_and_a_seed_repeats_a_run(check):
    options = "--backend", "planted:gemm_beta", "-l", "unit", "--op", "Gemm", "--cases", 40
    first, second = check(*options), check(*options)
    (finding,) = first["findings"]
    assert finding["cases"] == first["totals"]["fail"] > 2
    assert first["findings"] == second["findings"]


def test_the_first_diverging_node_is_found_though_exposing_it_hides_the_fault(check, tmp_path):
    report = check(save_network(tmp_path / "m.onnx"), "-b", "planted:fold_batch_norm", *CHECKS)
    (finding,) = report["findings"]
    assert finding["first_diverging_node"] == "BatchNormalization 'second', which computes 'e'"
    assert finding["operators"] == ["Conv", "BatchNormalization"]
    assert report["levels"]["unit"] == {"pass": 8, "fail": 0, "unsupported": 0, "disputed": 0}
    assert report["levels"]["integration"]["fail"] == 2  # the two chains that hold the pair


def test_a_model_that_the_backend_refuses_has_not_passed(wingrad, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    status, _, err = wingrad(
        "check", save_network(tmp_path / "m.onnx"), "-b", "unruly:refuses", *CHECKS
    )
    assert status == 2
    assert "the backend cannot run" in err


def test_nodes_may_be_in_any_order(check, tmp_path):
    model = onnx.load(save_network(tmp_path / "m.onnx"))
    model.graph.node.reverse()
    onnx.save(model, tmp_path / "m.onnx")
    assert check(tmp_path / "m.onnx", "-b", "onnxruntime", "-l", "system")["totals"]["pass"] == 1


def test_an_interrupt_keeps_the_failure_at_hand(check, monkeypatch):
    monkeypatch.setattr(Shrinker, "simplify", lambda self: signal.raise_signal(signal.SIGINT))
    report = check("--backend", "unruly:raises", *SIGMOIDS)
    assert report["interrupted"]
    assert report["findings"][0]["caveats"] == ["It is not shrunk to the end."]


@pytest.mark.parametrize(
    ("backend", "kind", "words"),
    [
        ("crashes", "crash", "died of SIGABRT, after 'out of luck'"),
        ("slips", "error", "unsupported operand"),
        ("unwraps", "error", "must return a list"),
        ("exits", "crash", "exited with status 3"),
        ("hoards", "memory", "took more than 400 MiB"),
        ("raises", "error", "state"),
        ("widens", "wrong type", "complex64"),
    ],
)
def test_a_backend_that_misbehaves_is_a_finding(check, tmp_path, backend, kind, words):
    options = *SIGMOIDS, "--memory", 400, "--exitfirst", "--out", tmp_path, "--seconds", 60
    (finding,) = check("--backend", f"unruly:{backend}", *options)["findings"]
    assert finding["title"] == f"{kind} in Sigmoid"
    assert words in finding["message"]
    assert reproduce(finding).returncode != 0


def test_a_hang_is_a_finding_and_leaves_no_process(check, tmp_path, monkeypatch):
    monkeypatch.setenv("CHILDREN", str(tmp_path / "children"))
    report = check("--backend", "unruly:hangs", *SIGMOIDS, "--timeout", 0.3)
    assert [each["title"] for each in report["findings"]] == ["hang in Sigmoid"]
    assert (report["totals"]["pass"], report["totals"]["fail"]) == (3, 3)
    started = set(map(int, (tmp_path / "children").read_text().split()))
    processes = psutil.process_iter(["status"])
    assert not [p for p in processes if p.pid in started and p.info["status"] != "zombie"]


def test_a_refusal_is_counted_apart_and_output_is_ignored(check):
    refusing, babbling = (check("-b", f"unruly:{n}", *SIGMOIDS) for n in ("refuses", "babbles"))
    assert refusing["totals"] == {"pass": 3, "fail": 0, "unsupported": 3, "disputed": 0}
    assert refusing["operators"]["Sigmoid"]["unsupported"] == 3
    assert babbling["totals"]["pass"] == 6


def test_where_the_oracles_disagree_nobody_is_blamed():
    case = case_of("y = Relu(x)", x=[1, 2])
    oracle = Oracle.of(case)
    oracle.values["y"] = oracle.values["y"] + 1  # as if onnx.reference had a fault
    with (
        closing(Sandbox("onnxruntime", 1 << 32)) as sandbox,
        closing(SecondOpinion(1 << 32)) as opinion,
    ):
        verdict = Judge(sandbox, opinion, 10)(case, oracle)
    assert verdict.status == "disputed"
    assert "PyTorch disagrees" in verdict.message
    assert not [
        child
        for child in psutil.Process(os.getpid()).children()
        if "check.worker" in str(child.cmdline())
    ]
