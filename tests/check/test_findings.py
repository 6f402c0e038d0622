"""Planted faults are found, shrunk, merged and reproduced; sound runtimes raise no alarm."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from check.graphs import case_of, save_network

from wingrad.check.judge import Judge
from wingrad.check.opinion import SecondOpinion
from wingrad.check.oracle import Oracle
from wingrad.check.relations import direct
from wingrad.check.sandbox import BackendError, Sandbox
from wingrad.check.shrink import Shrinker
from wingrad.check.verdict import Status

HERE = Path(__file__).parent
CHECKS = "-l", "unit", "-l", "integration", "-l", "system"
SIGMOIDS = "--level", "unit", "--op", "Sigmoid", "--op", "Relu", "--cases", 6
PATIENT = "--timeout", 120  # which a reproducer takes over


def reproduce(finding, *replaced):
    """With Wingrad out of reach."""
    script = Path(finding["reproducer"], "reproduce.py")
    script.write_text(script.read_text().replace(*replaced or ("", "")))
    alone = "import runpy, sys; sys.modules['wingrad'] = None; "
    alone += "runpy.run_path(sys.argv[1], run_name='__main__')"
    return subprocess.run([sys.executable, "-c", alone, script], cwd=HERE, capture_output=True)


@pytest.mark.slow
def test_wingrad_raises_no_alarm(check):
    report = check(*CHECKS, "--cases", 500)
    assert report["findings"] == []
    assert report["totals"]["pass"] + report["totals"]["disputed"] == sum(report["totals"].values())
    # The reference of onnx 1.23 is wrong in LRN and LogSoftmax, which PyTorch shows.
    disputes = [each for each in report["disputed"] if "PyTorch disagrees" not in each["message"]]
    assert [each["message"] for each in disputes] == ["rounding alone may give any result"]
    assert report["totals"]["pass"] >= 533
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
    assert report["totals"]["unsupported"] == (66 if backend == "pytorch" else 0)
    assert report["totals"]["disputed"] <= 1


@pytest.mark.gpu
def test_the_gpu_raises_no_alarm(check):
    options = "-l", "unit", "--op", "Conv", "--cases", 3, *PATIENT  # the kernels compile first
    report = check("--backend", "wingrad-cuda", *options)
    assert report["totals"]["pass"] == 3


@pytest.mark.slow
def test_all_but_one_of_the_planted_faults_are_found():
    command = sys.executable, HERE / "score.py", "--cases", "1500"
    lines = subprocess.check_output(command, text=True).splitlines()
    assert {line.split()[0] for line in lines if "missed" in line} <= {"resize_corners"}
    assert int(lines[-1].split()[0]) >= 23, lines


@pytest.mark.parametrize(
    ("fault", "level", "title", "most_numbers"),
    [
        ("pool_starts_at_zero", "unit", "wrong value in MaxPool", 1),
        ("tanh_tail", "unit", "wrong value in Tanh", 51),
        ("concat_stale", "unit", "wrong value in Concat (repetition)", 3),
    ],
)
def test_a_fault_is_shrunk_and_reproduced(check, tmp_path, fault, level, title, most_numbers):
    options = "--level", level, "--op", title.split()[3], "--cases", 300, "--exitfirst", *PATIENT
    (finding,) = check("--backend", f"planted:{fault}", *options, "--out", tmp_path)["findings"]
    assert (finding["title"], finding["caveats"]) == (title, [])
    inputs = np.load(Path(finding["reproducer"], "inputs.npz"))
    assert sum(x.size for x in inputs.values()) <= most_numbers
    assert b"and should be float32" in reproduce(finding).stdout
    assert reproduce(finding, fault, "clean").returncode == 0


@pytest.mark.slow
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
    assert report["levels"]["unit"] == dict.fromkeys(Status, 0) | {"pass": 8}
    assert report["levels"]["integration"]["fail"] == 2  # the two chains that hold the pair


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


@pytest.mark.slow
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
    options = *SIGMOIDS, "--memory", 400, "--exitfirst", "--out", tmp_path, *PATIENT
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
    deadline = time.monotonic() + 120  # a killed process needs a core to end on
    while any(p.pid in started and p.info["status"] != "zombie" for p in processes()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def processes():
    return psutil.process_iter(["status"])


@pytest.fixture
def sigmoid_on(monkeypatch):
    """Starts a backend, and gives the function that runs a Sigmoid on it under a time limit."""
    monkeypatch.syspath_prepend(HERE)
    x = np.zeros(1, np.float32)
    model = case_of("y = Sigmoid(x)", x=x).model({"y": x})
    with ExitStack() as stack:

        def start(backend):
            sandbox = stack.enter_context(closing(Sandbox(f"unruly:{backend}", 1 << 32)))
            sandbox.start()
            return partial(sandbox.call, direct, model, [x])

        yield start


@contextmanager
def crowding(core):
    """Six busy loops, each in a session of its own, as the scheduler may share by session."""
    loop = "sh", "-c", "while :; do :; done"
    rivals = [subprocess.Popen(loop, start_new_session=True) for _ in range(6)]
    try:
        for rival in rivals:
            os.sched_setaffinity(rival.pid, [core])
        yield
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who waits for a core")
@pytest.mark.parametrize("backend", ["toils", "delegates"])
def test_a_backend_that_waits_for_a_core_has_not_hung(sigmoid_on, backend, monkeypatch):
    core = min(os.sched_getaffinity(0))
    monkeypatch.setenv("CORE", str(core))
    run = sigmoid_on(backend)
    with crowding(core):
        assert run(seconds=0.5) == [0.5]


def test_a_backend_that_computes_for_ever_has_hung(sigmoid_on):
    with pytest.raises(BackendError, match=r"no answer in 0\.1 s"):
        sigmoid_on("spins")(seconds=0.1)


def test_a_refusal_is_counted_apart(check):
    report = check("-b", "unruly:refuses", "-l", "system", "--cases", 2)
    assert report["totals"] == dict.fromkeys(Status, 0) | {"pass": 1, "unsupported": 1}


def test_what_a_backend_prints_is_ignored(check):
    assert check("-b", "unruly:babbles", *SIGMOIDS)["totals"]["pass"] == 6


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
