"""What a profile sees, and how it ranks it."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

import wingrad as wg
from wingrad import nn, optim
from wingrad.core import observation
from wingrad.profiler import profile, record_function, recording, roofline
from wingrad.profiler.events import Event
from wingrad.profiler.ranking import report_of
from wingrad.profiler.work import Work


def network():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Sequential(nn.ReLU()))


def calls(profiled):
    return {row.name: row.calls for row in profiled.report().rows}


def test_an_eager_training_step_is_named_by_layer_and_label(device):
    model, x = network().to(device), wg.rand(2, 3, 8, 8)
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    with profile() as profiled:
        model(x).sum().backward()
        record_function("update")(optimizer.step)()
    names = {"0/conv", "2.0/relu", "sum", "backward/conv_weight_grad", "update/sgd_update"}
    assert names <= calls(profiled).keys()


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"check_nan": True}])
def test_a_traced_function_gives_the_same_results_and_a_row_for_each_node(device, options):
    fast, x = wg.function(network().to(device).eval(), **options), wg.rand(2, 3, 8, 8)
    with wg.no_grad():
        expected = [fast(x) for _ in range(3)][-1]
        with profile() as profiled:
            for _ in range(3):
                assert np.array_equal(fast(x).cpu().numpy(), expected.cpu().numpy())
                profiled.step()
        assert wg.equal(fast(x), expected)
    assert (profiled.report().steps, calls(profiled)["0/conv"]) == (3, 1)


def test_a_session():
    with wg.Graph() as graph:
        x = wg.placeholder((None,), name="x")
        with wg.name_scope("line"):
            y = x.exp()
    with wg.Session(graph) as session, profile() as profiled:
        session.run(y, {x: [1.0, 2.0]})
    assert calls(profiled) == {"line/exp": 1}


def test_a_composite_is_counted_once(monkeypatch):
    monkeypatch.setattr(recording, "perf_counter", count().__next__)
    x = wg.rand(2, 4, 5, 5).double()  # which has no native kernel
    with profile() as profiled:
        nn.functional.group_norm(x, 2)
    report = profiled.report()
    (whole,) = [row for row in report.rows if row.op == "group_norm"]
    assert (whole.algorithm, whole.flops, whole.bytes) == ("composite", 0, 0)
    assert any(row.name.startswith("group_norm/") and row.flops for row in report.rows)
    assert sum(row.seconds for row in report.rows) + report.outside_seconds == report.seconds


def test_all_threads_are_seen_and_keep_their_own_labels(tmp_path):
    x = wg.rand(4)
    with profile() as profiled, record_function("main"), ThreadPoolExecutor(2) as pool:
        list(pool.map(wg.exp, [x] * 50))
        x.sin()
    assert calls(profiled) == {"exp": 50, "main/sin": 1}
    profiled.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    lanes = {event["name"]: event["tid"] for event in events}
    assert lanes["main"] == lanes["main/sin"] != lanes["exp"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_records_nothing():
    with profile():
        if not (child := os.fork()):
            os._exit(observation.observer is not None)
    assert os.waitpid(child, 0)[1] == 0


def test_an_error_stops_the_profile_and_keeps_what_ran():
    x = wg.rand(4)
    with pytest.raises(wg.ShapeError), profile() as profiled:
        x.exp().reshape(3)
    x.sin()
    assert calls(profiled) == {"exp": 1}


def test_misuse(tmp_path):
    with profile() as profiled:
        with pytest.raises(wg.ArgumentError, match="already running"), profile():
            pass
        with pytest.raises(wg.ArgumentError, match="after its `with`"):
            profiled.table()
    with pytest.raises(wg.ArgumentError, match="not running"):
        profiled.step()
    assert profiled.table() == "no op ran in this profile"
    with pytest.raises(wg.ArgumentError, match="nothing to plot"):
        profiled.plot(tmp_path / "plot.png")


def test_ops_are_ranked_by_their_median_loss():
    spec = wg.zeros(1)._spec
    ops = {  # seconds in each of three steps, FLOPs and bytes
        "compute": ([10, 500, 10], 9e12, 1e9),
        "memory": ([8, 8, 8], 1e9, 2e10),
        "overhead": ([3, 3, 3], 1, 1),
    }
    events = [
        Event(name, 0, step, 0, 0, seconds, Work(name, (), spec, "", 4 * flops, flops, size))
        for name, (times, flops, size) in ops.items()
        for step, seconds in enumerate(times)
    ]
    rows = report_of(events, [(0, 1)] * 3, 1).rows
    assert [row.name for row in rows] == [row.bound for row in rows]
    assert [row.name for row in rows] == ["memory", "overhead", "compute"]
    assert [row.lost_seconds for row in rows] == pytest.approx([6, 3, 1])


def test_the_roofline_is_measured_once_and_leaves_the_threads_alone(device, monkeypatch):
    monkeypatch.setattr(roofline, "_SIZES", (1 << 14, 1 << 16))
    monkeypatch.setattr(roofline, "_LONG_ENOUGH", 0)
    place, threads = wg.zeros(1).device, wg.get_num_threads()
    try:
        measured = roofline.roofline_of(place, threads + 1)
        assert measured is roofline.roofline_of(place, threads + 1)
    finally:
        roofline._measure.cache_clear()
    assert measured.device == str(place)
    assert wg.get_num_threads() == threads
    assert min(measured.peak_flops, measured.overhead) > 0
    assert measured.bandwidth(0) >= measured.bandwidth(1 << 15) >= measured.bandwidth(1 << 40) > 0
