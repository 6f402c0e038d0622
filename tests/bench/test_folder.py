"""`wingrad bench` on folders of ONNX files, and the inputs that lie beside a file."""

import json
import multiprocessing
import os
import threading
import time
from statistics import geometric_mean

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from wingrad.bench import Options, options
from wingrad.bench.isolation import measure_apart

QUICK = "--peer=onnxruntime", "--seconds", 0, "--rounds", 1
X = np.linspace(0, 1, 12, dtype=np.float32).reshape(3, 4)


def write_model(path, *nodes):
    """By default, it picks one row of `x`."""
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 4]),
        helper.make_tensor_value_info("row", TensorProto.INT32, []),
    ]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    nodes = nodes or [helper.make_node("Gather", ["x", "row"], ["y"])]
    graph = helper.make_graph(nodes, "graph", inputs, [output])
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path, "protobuf")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model("pick.onnx")
    np.savez("pick.npz", row=2, x=X)


@pytest.mark.slow
def test_a_bad_file_loses_no_other_result(wingrad, tmp_path):
    write_model("SINE.ONNX", helper.make_node("Sin", ["x"], ["y"]))
    for name in ("broken.onnx", "._pick.onnx", "notes.txt"):
        (tmp_path / name).write_text("no model")
    os.mkdir("inner.onnx")
    status, out, errors = wingrad("bench", ".", *QUICK, "--json")
    report = json.loads(out)
    assert status == 2 and "broken.onnx" in errors
    assert [(each["file"], each["is_bad_input"]) for each in report["failures"]] == [
        ("./broken.onnx", True)
    ]
    assert [(each["name"], each["inputs"]) for each in report["results"]] == [
        ("SINE.ONNX, 1x4", []),
        ("pick.onnx, 3x4", ["pick.npz"]),
    ]
    for field, prefix in (("seconds", ""), ("first_seconds", "first_")):
        times = [[timing[field] for timing in each["timings"]] for each in report["results"]]
        ratios = [theirs / ours for ours, theirs in times]
        assert [each[f"{prefix}speedup"] for each in report["results"]] == ratios
        assert report[f"{prefix}summaries"][0]["geometric_mean"] == geometric_mean(ratios)


def test_a_disagreement_is_a_finding_and_stays_out_of_the_mean(wingrad):
    write_model("noise.onnx", helper.make_node("RandomUniformLike", ["x"], ["y"]))
    status, out, errors = wingrad("bench", ".", *QUICK)
    assert status == 1 and "wingrad is off by" in errors and "noise.onnx" in errors
    assert "load and first answer" in out and "made up" in out
    assert out.splitlines()[-1].startswith("geometric mean")
    assert out.endswith("over 1 of the 2\n")


def test_a_process_that_dies_is_a_failure():
    def kill_it():
        while not (children := set(multiprocessing.active_children()) - others):
            time.sleep(0.01)
        children.pop().kill()

    others = set(multiprocessing.active_children())
    threading.Thread(target=kill_it, daemon=True).start()
    failure = measure_apart("pick.onnx", Options(suites=(), peers=(), seconds=100))
    assert not failure.is_bad_input and "Killed" in failure.error


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X.astype(">f8"), "row": np.uint8(2)},
        {"x": np.asfortranarray(X).astype(int), "row": 2},
        {"arr_0": X, "arr_1": 2},
    ],
)
def test_arrays_are_brought_into_the_declared_form(wingrad, arrays):
    np.savez("pick.npz", **arrays)
    status, out, _ = wingrad("bench", "pick.onnx", *QUICK, "--json")
    (result,) = json.loads(out)["results"]
    assert (status, result["name"], result["timings"][0]["error"]) == (0, "pick.onnx, 3x4", 0)


@pytest.mark.parametrize("command", ["bench", "graph", "profile"])
@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X, "row": 0}, "'images' in pick.npz is no input"),
        ({"x": X}, "the files hold 1 of them"),
        ({"x": X, "row": 0.5}, "cannot take float"),
        ({"x": X, "row": 2**40}, "cannot hold the value"),
        ({"x": X.T, "row": 0}, "the inputs are from pick.npz"),
        ({"x": np.array([{}]), "row": 0}, "no plain array of numbers"),
    ],
)
def test_arrays_that_do_not_fit(wingrad, command, arrays, message):
    np.savez("pick.npz", **arrays)
    status, _, errors = wingrad(command, "pick.onnx")
    assert status == 2 and message in errors


def test_options_and_saved_outputs_leave_the_inputs_made_up(wingrad):
    def inputs(*more):
        out = wingrad("bench", "pick.onnx", "--no-peers", *QUICK[1:], "--json", *more)[1]
        return json.loads(out)["results"][0]["inputs"]

    assert inputs("--batch", 2) == []
    write_model("pick.onnx", helper.make_node("Sin", ["x"], ["y"]))
    os.rename("pick.npz", "given.npz")
    assert wingrad("run", "pick.onnx", "given.npz", "-o", "pick.npz")[0] == 0
    assert (inputs(), inputs("-i", "given.npz")) == ([], ["given.npz"])


def test_a_peer_needs_no_pytorch_for_a_file(wingrad, monkeypatch):
    monkeypatch.setattr(options, "find_spec", lambda name: name == "onnxruntime" or None)
    out = wingrad("bench", "pick.onnx", *QUICK[1:], "--json")[1]
    timings = json.loads(out)["results"][0]["timings"]
    assert [each["runtime"] for each in timings] == ["wingrad", "onnxruntime"]


def test_a_suites_name_means_the_suite(wingrad):
    os.mkdir("onnx")
    write_model("onnx/model.onnx")
    errors = wingrad("bench", "onnx", "--no-peers")[2]
    assert "the folder is ./onnx" in errors and "nothing to time" in errors
    assert "'ONNX file: model.onnx'" in wingrad("bench", "./onnx", "--filter", "other")[2]


@pytest.mark.parametrize(
    ("target", "message"),
    [("empty", "no .onnx file in empty"), ("absent", "a folder of"), ("a.onnx", "no such file")],
)
def test_nothing_is_timed_if_a_target_is_missing(wingrad, target, message):
    os.mkdir("empty")
    status, out, errors = wingrad("bench", "pick.onnx", target)
    assert (status, out) == (2, "") and message in errors
