import json

import numpy as np
import pytest

import wingrad as wg
from wingrad import nn
from wingrad.bench import Options, measure, runtimes
from wingrad.bench.files import file_case
from wingrad.bench.options import WINGRAD, Peer


@pytest.fixture
def timed(tmp_path):
    def time():
        path = tmp_path / "model.onnx"
        wg.onnx.export(nn.Conv2d(3, 4, 3), (wg.ones(1, 3, 8, 8),), path, dynamic_batch=True)
        options = Options(peers=(Peer.ONNXRUNTIME,), batch=2, seconds=0, rounds=1)
        return measure(file_case(str(path), options), options)

    return time


def test_a_file_is_checked_against_a_peer(timed):
    result = timed()
    assert result.name == "model.onnx, 2x3x8x8"
    assert [timing.runtime for timing in result.timings] == [WINGRAD, Peer.ONNXRUNTIME]
    assert result.timings[0].error < 1e-5


def test_another_answer_than_the_peers_is_not_timed(timed, monkeypatch):
    monkeypatch.setitem(
        runtimes.LOADERS, Peer.ONNXRUNTIME, lambda *_: lambda: [np.ones((2, 4, 6, 6))]
    )
    assert [(each.runtime, each.seconds) for each in timed().wrong] == [(WINGRAD, None)]


@pytest.mark.parametrize(("peers", "expected"), [("--peer=onnxruntime", 2), ("--no-peers", 0)])
def test_a_file_that_no_peer_has_run_is_unchecked(wingrad, tmp_path, peers, expected):
    path = tmp_path / "model.onnx"
    wg.onnx.export(nn.Conv2d(3, 4, 3), (wg.ones(1, 3, 8, 8),), path, dynamic_batch=False)
    command = "bench", path, peers, "--batch", 2, "--seconds", 0, "--rounds", 1
    status, out, err = wingrad(*command, "--json")
    (timing,) = json.loads(out)["results"][0]["timings"]
    assert (status, timing["runtime"], timing["correct"]) == (expected, WINGRAD, None)
    assert ("onnxruntime cannot run" in err) == ("no peer could run it" in err) == bool(expected)
    assert "unchecked" in wingrad(*command)[1]


@pytest.mark.parametrize("suite", ["onnx", "accelerate"])
def test_a_suite_that_times_nothing_has_not_passed(wingrad, suite):
    status, _, err = wingrad("bench", suite, "--no-peers")
    assert status == 2 and "nothing to time" in err
