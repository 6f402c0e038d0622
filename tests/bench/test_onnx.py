import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import wingrad as wg
from wingrad import nn
from wingrad.bench import Options, measure, runtimes
from wingrad.bench.files import file_case
from wingrad.bench.options import WINGRAD, Peer
from wingrad.onnx.registry import IMPORTERS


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


def quantized_file(path, form):
    """Three layers, whose large weights and inputs make a pair of products pass 16 bits."""
    rng, nodes, stored = np.random.default_rng(0), [], {"zero": np.uint8(0), "none": np.int8(0)}

    def node(operator, *inputs, outputs=1):
        names = [f"{operator}{len(nodes)}.{i}" for i in range(outputs)]
        nodes.append(helper.make_node(operator, inputs, names))
        return names if outputs > 1 else names[0]

    x = node("Abs", "x")
    for layer in "abc":
        weight, scale, step = (f"{layer}.{part}" for part in ("weight", "scale", "step"))
        stored[weight] = rng.choice(np.int8([-127, -90, 100, 127]), (64, 64))
        stored[scale], stored[step] = np.float32(0.0011), np.float32(0.0103)
        if form == "dynamic":
            levels, step, zero = node("DynamicQuantizeLinear", x, outputs=3)
            nodes.append(helper.make_node("MatMulInteger", [levels, weight, zero], [layer]))
            nodes.append(helper.make_node("Cast", [layer], [f"{layer}.sums"], to=TensorProto.FLOAT))
            x = node("Mul", f"{layer}.sums", node("Mul", step, scale))
            continue
        levels = node("QuantizeLinear", x, step, "zero")
        if form == "operators":
            y = node("QLinearMatMul", levels, step, "zero", weight, scale, "none", step, "zero")
            x = node("DequantizeLinear", y, step, "zero")
        else:
            x = node("DequantizeLinear", levels, step, "zero")
            x = node("MatMul", x, node("DequantizeLinear", weight, scale, "none"))
    ports = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, (32, 64))] for n in ("x", x)]
    tensors = [numpy_helper.from_array(np.asarray(each), name) for name, each in stored.items()]
    graph = helper.make_graph(nodes, form, *ports, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=1024)
    np.savez(path.with_suffix(".npz"), x=rng.uniform(0, 2.6, (32, 64)).astype(np.float32))
    return path


QUICKLY = "--peer=onnxruntime", "--seconds", 0, "--rounds", 1


@pytest.mark.parametrize("form", ["qdq", "operators", "dynamic"])
def test_a_quantised_file_is_checked_without_saturation(wingrad, tmp_path, form):
    status, out, _ = wingrad("bench", quantized_file(tmp_path / "q.onnx", form), *QUICKLY, "--json")
    (result,) = json.loads(out)["results"]
    ours, peer = result["timings"]
    assert status == 0 and ours["correct"] and ours["seconds"] and peer["seconds"]
    assert ours["error"] < result["tolerance"] < 0.03


def test_a_peer_that_saturates_is_timed_and_marked(wingrad, tmp_path, monkeypatch):
    clipped = np.ones((32, 64))
    monkeypatch.setitem(runtimes.LOADERS, Peer.ONNXRUNTIME, lambda *_: lambda: [clipped])
    status, out, _ = wingrad("bench", quantized_file(tmp_path / "q.onnx", "qdq"), *QUICKLY)
    assert status == 0 and "* beyond the tolerance" in out and "geometric mean" in out


def test_rounding_down_is_a_wrong_answer(wingrad, tmp_path, monkeypatch):
    right = IMPORTERS["QuantizeLinear"]
    wrong = right._replace(function=lambda x, step, zero: right.function(x - step / 2, step, zero))
    monkeypatch.setitem(IMPORTERS, "QuantizeLinear", wrong)
    status, _, err = wingrad("bench", quantized_file(tmp_path / "q.onnx", "operators"), *QUICKLY)
    assert status == 1 and "wingrad is off by" in err
