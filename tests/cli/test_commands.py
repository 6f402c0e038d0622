import json
import os
import subprocess
import sys

import numpy as np
import pytest
from models.published import write_model
from PIL import Image

import wingrad as wg
from wingrad.bench import overhead

NAMES = ["[/red] :smile:", "[bold]猫", "dog"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), label_names=NAMES)


@pytest.fixture
def photo(tmp_path):
    path = tmp_path / f"[red]{'a long name ' * 10}.PNG"
    Image.new("RGB", (40, 30)).save(path)
    return path


@pytest.mark.parametrize("command", [[], ["run"], ["graph"], ["bench"], ["info"]])
def test_help_has_an_example(wingrad, command):
    status, out, _ = wingrad(*command, "--help")
    assert status == 0
    assert "Example:" in out


def test_the_module_runs_and_starts_without_heavy_imports():
    command = [sys.executable, "-X", "importtime", "-m", "wingrad", "--version"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout == f"wingrad {wg.__version__}\n"
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "PIL", "huggingface_hub", "safetensors"}


def test_a_bad_setting_in_the_environment_is_a_message_and_status_2():
    command, environment = [sys.executable, "-m", "wingrad", "info"], {"WINGRAD_ISA": "avx3"}
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert process.returncode == 2
    assert process.stderr.startswith("error: this processor has no instruction set 'avx3'")


def test_info_names_the_kernels(wingrad):
    machine = json.loads(wingrad("info", "--json")[1])
    assert machine["instruction_set"] in machine["instruction_sets"]
    assert machine["versions"]["wingrad"] == wg.__version__
    assert machine["instruction_set"] in wingrad("info")[1]


@pytest.mark.parametrize("is_there", [False, True])
def test_info_says_whether_bfloat16_has_an_effect(wingrad, monkeypatch, is_there):
    monkeypatch.setattr("wingrad.backends.cpu.runtime.has_bfloat16_products", lambda: is_there)
    assert json.loads(wingrad("info", "--json")[1])["has_bfloat16_products"] is is_there
    assert ("has no effect" not in wingrad("info")[1]) is is_there


def test_run_prints_names_as_they_are(wingrad, model, photo):
    status, out, err = wingrad("run", model, photo)
    assert (status, err) == (0, "")
    lines = [str(photo), f"   66.5%  {NAMES[1]}", f"   24.5%  {NAMES[2]}", f"    9.0%  {NAMES[0]}"]
    assert out.splitlines() == lines


def test_run_goes_on_after_a_bad_photo(wingrad, model, photo):
    status, out, err = wingrad("run", model, "[/x].jpg", photo, "--json", "--top=1", "--threads=1")
    assert status == 2
    assert err.startswith("error: cannot read the photo [/x].jpg")
    bad, good = json.loads(out)["photos"]
    assert "no such file" in bad["error"]
    probability = pytest.approx(np.exp(2) / np.exp([0, 2, 1]).sum())
    assert good["predictions"] == [{"label": 1, "name": NAMES[1], "probability": probability}]
    assert wg.get_num_threads() == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "resnet18", "photo.jpg"], "timm/resnet18.a1_in1k"),
        (["run", "model", "photo.jpg", "--top", "0"], "--top"),
        (["run", "model"], "INPUT"),
        (["bench", "layer"], "layers"),
        (["bench", "layers", "--filter", "[/9x9]"], "[/9x9]"),
        (["bench", "--no-peers", "--peer", "pytorch"], "contradicts"),
        (["bench", "--seconds", "inf"], "finite"),
    ],
)
def test_bad_input_is_a_message_and_status_2(wingrad, arguments, message):
    status, out, err = wingrad(*arguments)
    assert (status, out) == (2, "")
    assert message in err


QUICK_BENCH = "bench", "overhead", "--filter", "sum", "--seconds", "0", "--rounds", "1"


def test_bench_prints_a_table_or_json(wingrad):
    status, out, _ = wingrad(*QUICK_BENCH, "--peer", "pytorch")
    assert status == 0
    assert all(word in out for word in ("processor", "x.sum()", "pytorch", "speed-up"))
    report = json.loads(wingrad(*QUICK_BENCH, "--peer", "pytorch", "--json")[1])
    (result,), (summary,) = report["results"], report["summaries"]
    ours, theirs = result["timings"]
    assert result["speedup"] == summary["worst"] == theirs["seconds"] / ours["seconds"]


@pytest.mark.parametrize("output", [[], ["--json"]])
def test_bench_reports_a_wrong_answer_as_a_finding(wingrad, monkeypatch, output):
    monkeypatch.setattr(overhead, "to_array", lambda tensor: tensor.numpy() * np.nan)
    status, _, err = wingrad(*QUICK_BENCH, "--no-peers", *output)
    assert status == 1
    assert "wingrad is off by nan in small op: x.sum()" in err


@pytest.mark.parametrize(
    ("name", "convolutions", "result"),
    [
        ("resnet18", 20, [2, 1000]),
        ("resnet50", 53, [2, 1000]),
        ("unet", 23, [2, 2, 64, 96]),
        pytest.param("vgg16", 13, [2, 1000], marks=pytest.mark.slow),
    ],
)
def test_graph_describes_the_built_in_models(wingrad, name, convolutions, result):
    status, out, _ = wingrad("graph", name, "--size", "64x96", "--batch", 2, "--json")
    graph = json.loads(out)
    assert status == 0
    assert graph["nodes"][0]["outputs"][0]["shape"] == [2, 3, 64, 96]
    assert graph["nodes"][-1]["outputs"][0]["shape"] == result
    assert sum(node["algorithm"] is not None for node in graph["nodes"]) == convolutions
    assert 0 < graph["activation_bytes"]["planned"] < graph["activation_bytes"]["total"]


def test_graph_lists_a_folder_before_and_after_optimisation(wingrad, model):
    before, after = wingrad("graph", model, "--no-optimize")[1], wingrad("graph", model)[1]
    assert "= batch_norm(" in before
    assert "batch_norm" not in after
    assert after.splitlines()[-1].startswith("activations: ")


def test_graph_draws(wingrad, tmp_path):
    path = tmp_path / "[red].dot"
    assert wingrad("graph", "resnet18", "-o", path) == (0, f"wrote {path}\n", "")
    assert "conv 3x3 + residual + relu" in path.read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["resnet19"], "The built-in models are resnet18"),
        (["unet", "--size", "0"], "--size must be like 224"),
        (["vgg16", "--size", "8"], "try --size 224"),
        (["unet", "-o", "graph.gif"], "must end in one of .svg"),
    ],
)
def test_graph_refuses_bad_input(wingrad, arguments, message):
    status, out, error = wingrad("graph", *arguments)
    assert (status, out) == (2, "")
    assert message in error
