import numpy as np
import pytest

import wingrad as wg
from wingrad import nn
from wingrad.bench import Options, measure, runtimes
from wingrad.bench.onnx import file_case
from wingrad.bench.options import WINGRAD, Peer


@pytest.fixture
def timed(tmp_path):
    def time(dynamic_batch=True):
        path = tmp_path / "model.onnx"
        wg.onnx.export(
            nn.Conv2d(3, 4, 3), (wg.ones(1, 3, 8, 8),), path, dynamic_batch=dynamic_batch
        )
        options = Options(peers=(Peer.ONNXRUNTIME,), batch=2, seconds=0, rounds=1)
        return measure(file_case(str(path), options), options)

    return time


def test_a_file_is_checked_against_a_peer(timed):
    result = timed()
    assert result.name == "model.onnx, 2x3x8x8"
    assert [timing.runtime for timing in result.timings] == [WINGRAD, Peer.ONNXRUNTIME]
    assert result.timings[0].error < 1e-5


def test_another_answer_than_the_peers_is_not_timed(timed, monkeypatch):
    monkeypatch.setitem(runtimes.LOADERS, Peer.ONNXRUNTIME, lambda *_: lambda: [np.ones(288)])
    assert [(each.runtime, each.seconds) for each in timed().wrong] == [(WINGRAD, None)]


def test_a_peer_that_cannot_take_the_batch_is_left_out(timed):
    with pytest.warns(UserWarning, match="onnxruntime cannot run"):
        result = timed(dynamic_batch=False)
    assert [timing.runtime for timing in result.timings] == [WINGRAD]
