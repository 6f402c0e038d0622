import json
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from models.published import write_model
from onnx import helper, numpy_helper
from PIL import Image

NAME = '\x1b[2J$\\frac{$ <猫> "\n'


def write_onnx(path, node, *weights):
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["n", 4]) for n in "xy")
    graph = helper.make_graph([node], "graph", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


@pytest.fixture
def model(tmp_path):
    weight = numpy_helper.from_array(np.ones((4, 4), np.float32), "w")
    node = helper.make_node("MatMul", ["x", "w"], ["y"], NAME)
    return write_onnx(tmp_path / "model.onnx", node, weight)


@pytest.mark.parametrize("flags", [[], ["--eager"], ["--train"], ["--train", "--eager"]])
def test_json(wingrad, model, flags, device):
    options = ["--batch", 3, "--runs", 2, "--threads", 1, "--device", device, "--json", *flags]
    status, out, _ = wingrad("profile", model, *options)
    report = json.loads(out)
    assert (status, report["format"], report["steps"]) == (0, 1, 2)
    assert report["rooflines"][0]["threads"] == 1
    assert report["overhead"]["unprofiled_seconds"] > 0
    flops = sum(row["flops"] for row in report["rows"] if "matmul" in row["op"])
    assert flops == 2 * 3 * 4 * 4 * (1 + ("--train" in flags))
    assert any(row["op"] == "sgd_update" for row in report["rows"]) == ("--train" in flags)


def test_names_stay_text_in_the_table_the_plot_and_the_trace(wingrad, model, tmp_path):
    plot, trace = tmp_path / "plot.svg", tmp_path / "trace.json"
    status, out, errors = wingrad("profile", model, "--runs", 2, "--plot", plot, "--trace", trace)
    assert (status, errors) == (0, "")
    assert "\x1b" not in out and r"\x1b[2J$" in out and "profiling cost" in out
    ElementTree.parse(plot)
    written = json.loads(trace.read_text())
    ops = [event for event in written["traceEvents"] if event.get("cat") == "op"]
    assert written["format"] == 1
    assert [(op["name"][: len(NAME)], op["args"]["flops"]) for op in ops] == [(NAME, 32)] * 2


def test_a_folder(wingrad, tmp_path):
    plot = tmp_path / "plot.PNG"
    status, out, _ = wingrad("profile", write_model(tmp_path), "--runs", 2, "--plot", plot)
    assert status == 0 and "fused_conv" in out
    assert Image.open(plot).info["Description"] == "wingrad.format=1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.onnx", "--plot", "plot.jpg"], "must end in .png or .svg"),
        (["missing.onnx", "--plot", "nowhere/plot.png"], "there is no folder"),
        (["missing.onnx", "--trace", "model.onnx"], "must end in .json"),
        (["missing.onnx", "--trace", "nowhere/trace.json"], "there is no folder"),
        (["missing.onnx", "--device", "tpu"], "there is no device"),
        (["missing.onnx"], "missing.onnx"),
        (["resnet18", "--input", "x.npy"], "--input is for ONNX files"),
        (["resnet18", "--size", "99999", "--batch", "65536"], "smaller --batch"),
        (["vgg16", "--size", "8"], "try --size 224"),
        (["relu.onnx", "--train"], "no weights to train"),
    ],
)
def test_bad_input(wingrad, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_onnx("relu.onnx", helper.make_node("Relu", ["x"], ["y"]))
    status, out, errors = wingrad("profile", *arguments)
    assert (status, out) == (2, "")
    assert message in errors


def test_help_has_an_example(wingrad):
    assert "Example: wingrad profile" in wingrad("profile", "--help")[1]
