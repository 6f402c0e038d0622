"""The reports, the baseline and the refusal of bad input."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from check.graphs import save_network

from wingrad.check.baseline import compare

NAME = "<script>alert(1)</script>\x1b[2J\"'''{{7*7}}\n]]>"


def test_a_name_from_a_model_stays_text(wingrad, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.chdir(tmp_path)
    options = "--out", "found", "--html", "r.html", "--junit", "r.xml", "-l", "system"
    model = save_network("<i>.onnx", NAME)
    status, out, _ = wingrad("check", model, "--backend", "planted:fold_batch_norm", *options)
    assert status == 1
    assert "alert(1)" in out
    assert "\x1b" not in out

    page = Path("r.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert(1)" in page
    assert "{{7*7}}" in page
    assert not re.search(r"<script|<i>\.onnx|\x1b", page)
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="(.*?)"', page))

    root = ElementTree.parse("r.xml").getroot()
    assert (root.get("tests"), root.get("failures")) == ("1", "1")
    assert root.find(".//failure").get("message") == "wrong value in Conv > BatchNormalization"

    (folder,) = Path("found").iterdir()
    files = {"model.onnx", "inputs.npz", "expected.npz", "reproduce.py"}
    assert {each.name for each in folder.iterdir()} == files


def test_timings_have_their_counts_and_a_slower_backend_is_a_regression(check, tmp_path):
    options = save_network(tmp_path / "m.onnx"), "--level", "performance", "--seconds", 8
    earlier = check(*options, "--backend", "onnxruntime", "--batch", 2)
    (timing,) = earlier["performance"]
    assert timing["input_shapes"] == [[2, 3, 9, 9]]
    assert timing["samples"] > 500
    assert timing["latency_ms"]["p50"] <= timing["latency_ms"]["p90"] <= timing["latency_ms"]["p99"]
    assert timing["peak_bytes"] > 10 << 20

    (tmp_path / "earlier.json").write_text(json.dumps(earlier), encoding="utf-16")  # as PowerShell
    baseline = "--baseline", tmp_path / "earlier.json"
    later = check(*options, "--backend", "unruly:dawdles", "--batch", 2, *baseline)
    assert later["performance"][0]["latency_ms"]["p99"] is None  # for want of samples
    assert "the latency is" in later["findings"][0]["message"]


def is_regression(old, new, machine=1):
    def summary(latencies, yardstick):
        rounds = {"latency": list(latencies), "peak memory": [1, 1], "yardstick": [yardstick] * 2}
        return {"name": "m", "input_shapes": [], "rounds": rounds}

    return compare(summary(new, machine), {"performance": [summary(old, 1)]}, [])[0][
        "is_regression"
    ]


def test_only_what_exceeds_the_noise_is_a_regression():
    noise = np.random.default_rng(0).normal(size=(500, 2, 5))
    assert np.mean([is_regression(*np.exp(0.2 * each)) for each in noise]) < 0.005
    assert all(is_regression(old, 1.2 * new) for old, new in np.exp(0.01 * noise))
    assert not any(is_regression(old, 1.2 * new, 1.2) for old, new in np.exp(0.01 * noise))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--backend no.such.module", "cannot start the backend 'no.such.module'"),
        ("--backend json", "no function prepare"),
        ("--op Convv", "try --op Conv"),
        ("--seconds 0", "--seconds must be a positive"),
        ("--timeout nan", "--timeout must be a positive"),
        ("--batch 2", "only for an ONNX file"),
        ("--html nowhere/r.html", "there is no folder"),
        ("--out text", "cannot create the folder text"),
        ("--baseline text", "is no report of format 1"),
        ("--baseline missing.json", "cannot read the baseline"),
        ("text", "cannot load text"),
        ("m.onnx --cases 5", "for generated cases"),
        ("m.onnx --input wrong.npy", "cannot take the shape (2, 2)"),
        ("--level unit --cases 0", "nothing could be judged"),
    ],
)
def test_bad_input_names_its_cause(wingrad, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    Path("text").write_text("[1, 2]")
    np.save("wrong.npy", np.zeros((2, 2), np.float32))
    save_network("m.onnx")
    status, _, err = wingrad("check", *arguments.split())
    assert status == 2
    assert words in err
