"""Timings and their comparison. Where a verdict depends on them, the rounds are made up."""

import json
from itertools import cycle
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from check.graphs import save_network

import wingrad as wg
from wingrad.check import lab, performance
from wingrad.check.baseline import compare, doubts
from wingrad.check.sandbox import Sandbox

pytestmark = pytest.mark.usefixtures("without_pytorch")

STEADY, NOISY = np.array([1, 1.01, 0.99, 1.02, 0.98]), np.array([1, 1.4, 0.7, 1.2, 0.85])


@pytest.fixture
def timed(check, tmp_path, monkeypatch):
    """Times a model, of which each round takes the next of the `milliseconds`."""
    monkeypatch.chdir(tmp_path)
    save_network("m.onnx")

    class Scripted(Sandbox):
        def start(self):
            pass

        def call(self, function, *arguments, seconds):
            return performance._Round([next(self.milliseconds) / 1000] * 20, 1, 1 << 26, 0.004)

    monkeypatch.setattr(lab, "Sandbox", Scripted)

    def run(*arguments, milliseconds=STEADY, is_open=False):
        Scripted.milliseconds = cycle(milliseconds)
        return check(*arguments, "-l", "performance", is_open=is_open)

    return run


def save(report, encoding="utf-8"):
    with open("earlier.json", "w", encoding=encoding) as file:
        json.dump(report, file)
    return "--baseline", "earlier.json"


def test_a_model_is_timed_in_five_rounds(check, tmp_path, monkeypatch):
    monkeypatch.setattr(performance, "_LONGEST_ROUND", 0)
    report = check(save_network(tmp_path / "m.onnx"), "-l", "performance", "--batch", 2)
    (timing,) = report["performance"]
    assert timing["input_shapes"] == [[2, 3, 9, 9]]
    assert (len(timing["rounds"]["latency"]), timing["samples"]) == (5, 15)
    assert timing["latency_ms"]["p50"] > 0 and timing["peak_bytes"] > 10 << 20


def test_the_networks_are_checked_and_then_timed(check, monkeypatch):
    monkeypatch.setattr(performance, "_LONGEST_ROUND", 0)
    monkeypatch.setattr(performance, "_ROUNDS", 1)
    report = check("-l", "performance", "--cases", 0)
    assert [each["name"] for each in report["performance"]] == [
        "resnet",
        "mobilenet",
        "transformer",
    ]
    assert sum(report["totals"].values()) == report["totals"]["pass"] == 6


def test_a_round_leaves_out_its_first_call_and_its_warm_up(monkeypatch):
    clock = SimpleNamespace(now=0, perf_counter=lambda: clock.now)

    def run(inputs):
        clock.now += 1 if clock.now else 50

    monkeypatch.setattr(performance, "time", clock)
    backend = SimpleNamespace(prepare=lambda model: SimpleNamespace(run=run))
    taken = performance._round(backend, None, [], 10)
    assert (taken.first_call, taken.samples) == (50, [1] * 10)


def test_a_percentile_needs_five_samples_above_it(timed):
    (timing,) = timed("m.onnx", milliseconds=[1, 2, 3, 4, 5])["performance"]
    assert timing["latency_ms"] == {"p50": 3, "p90": 5, "p99": None}
    assert timing["items_per_second"] == pytest.approx(1000 / 3)


def test_a_clear_slowdown_is_a_finding_and_none_is_a_pass(timed):
    baseline = save(timed("m.onnx"), "utf-16")  # as PowerShell does
    (finding,) = timed("m.onnx", *baseline, milliseconds=1.3 * STEADY)["findings"]
    assert "the latency is 1.30 times" in finding["message"]

    model = onnx.load("m.onnx")
    model.doc_string = "the same graph, saved again"
    onnx.save(model, "copy.onnx")
    assert timed("copy.onnx", *baseline, "-b", "wingrad-graph")["verdict"] == "pass"


def test_a_slowdown_inside_the_noise_stays_open(timed):
    options = *save(timed("m.onnx", milliseconds=NOISY)), "--junit", "r.xml"
    report = timed("m.onnx", *options, milliseconds=1.3 * NOISY, is_open=True)
    assert "1.30 times the baseline's, which noise may explain" in report["open_questions"][0]
    root = ElementTree.parse("r.xml").getroot()
    assert (report["totals"]["pass"], root.get("skipped"), root.get("errors")) == (0, "1", "1")


def test_a_baseline_of_another_model_of_the_same_name_stays_open(timed):
    baseline, model = save(timed("m.onnx")), onnx.load("m.onnx")
    model.graph.node[2].op_type = "Tanh"
    onnx.save(model, "m.onnx")
    assert "is of another model" in timed("m.onnx", *baseline, is_open=True)["open_questions"][0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--batch 2", "shapes [[1, 3, 9, 9]], not [[2, 3, 9, 9]]"),
        ("--seed 1", "other input values"),
        ("-b wingrad-eager", "is of the backend wingrad;"),
    ],
)
def test_a_baseline_of_other_work_stays_open(timed, arguments, words):
    report = timed("m.onnx", *save(timed("m.onnx")), *arguments.split(), is_open=True)
    assert words in report["open_questions"][0]


@pytest.mark.parametrize("backend", ["wingrad", "unruly:steady"])
def test_a_baseline_on_other_threads_stays_open(timed, monkeypatch, backend):
    baseline = save(timed("m.onnx", "-b", backend))
    wg.set_num_threads(wg.get_num_threads() + 1)
    monkeypatch.setenv("OMP_NUM_THREADS", "37")
    report = timed("m.onnx", "-b", backend, *baseline, is_open=True)
    assert "thread" in report["open_questions"][0]


def test_a_baseline_without_the_timing_or_with_one_round_stays_open(timed):
    earlier = timed("m.onnx")
    (timing,) = earlier["performance"]
    one_round = {measure: series[:1] for measure, series in timing["rounds"].items()}
    for change, words in (
        ({"name": "resnet"}, "no timing of it"),
        ({"rounds": one_round}, "one round"),
    ):
        baseline = save(earlier | {"performance": [timing | change]})
        assert words in timed("m.onnx", *baseline, is_open=True)["open_questions"][0]


def test_a_baseline_of_wingrad_0_1_knows_its_model_by_name(timed):
    rounds = {"latency": list(STEADY), "peak memory": [1 << 26] * 5, "yardstick": [4] * 5}
    timing = {"name": "the whole model", "input_shapes": [[1, 3, 9, 9]], "rounds": rounds}
    stored = {"format": 1, "backend": "wingrad", "model": "build/m.onnx", "environment": {}}
    baseline = save(stored | {"performance": [timing]})
    assert timed("m.onnx", *baseline)["verdict"] == "pass"
    assert timed("m.onnx", *baseline, milliseconds=2 * STEADY)["verdict"] == "fail"
    report = timed(save_network("other.onnx"), *baseline, is_open=True)
    assert "is of another model (m.onnx)" in report["open_questions"][0]


def verdict(old, new, machine=1):
    def report(latencies, yardstick):
        rounds = {"latency": list(latencies), "peak memory": [1, 1], "yardstick": [yardstick] * 2}
        timing = {"name": "m", "input_shapes": [], "rounds": rounds}
        return {"backend": "wingrad", "model": None, "environment": {}, "performance": [timing]}

    later = report(new, machine)
    changes = compare(later["performance"][0], later, report(old, 1))
    return (
        "fail" if changes[0]["is_regression"] else "open" if any(doubts("m", changes)) else "pass"
    )


@pytest.mark.parametrize(
    ("spread", "slowdown", "machine", "verdicts"),
    [
        (0.01, 1, 1, {"pass"}),
        (0.01, 1.2, 1, {"fail"}),
        (0.2, 1, 1, {"pass", "open"}),
        (0.05, 1.3, 1, {"fail", "open"}),
        (0.2, 1.3, 1, {"fail", "open"}),
        (0.01, 1.3, 1.3, {"open"}),  # the machine is as much slower
        (0.01, 1, 1 / 1.3, {"open"}),  # a faster machine, of which the runtime shows nothing
    ],
)
def test_each_verdict_is_right_199_times_in_200(spread, slowdown, machine, verdicts):
    rounds = np.exp(spread * np.random.default_rng(0).normal(size=(500, 2, 5)))
    assert (
        np.mean([verdict(old, slowdown * new, machine) in verdicts for old, new in rounds]) > 0.995
    )
