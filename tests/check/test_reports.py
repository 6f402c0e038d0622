"""The reports, the files that they may replace, and the refusal of bad input."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from check.graphs import save_network

from wingrad.check import lab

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


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("--html", "<!doctype html><title>wingrad check: my notes</title>"),
        ("--html", '<?xml version="1.0"?>\n<testsuites name="wingrad check"/>'),
        ("--junit", '<?xml version="1.0"?>\n<testsuites name="pytest tests"/>'),
        ("--junit", '{"format": 1}'),
    ],
)
def test_another_file_is_refused_before_the_run(wingrad, tmp_path, monkeypatch, option, text):
    monkeypatch.delattr(lab, "run")
    (theirs := tmp_path / "theirs").write_text(text)
    status, _, err = wingrad("check", option, theirs)
    assert (status, theirs.read_text()) == (2, text)
    assert "will not replace" in err


@pytest.mark.usefixtures("without_pytorch")
def test_a_second_run_replaces_its_reports_and_keeps_an_edited_reproducer(check, tmp_path):
    found, page, junit = tmp_path / "found", tmp_path / "r.html", tmp_path / "r.xml"

    def folder_of_run(*options):
        sigmoid = "-b", "unruly:raises", "-l", "unit", "--op", "Sigmoid", "--cases", 1
        return Path(check(*sigmoid, "--out", found, *options)["findings"][0]["reproducer"])

    first = folder_of_run("--html", page, "--junit", junit)
    script = (first / "reproduce.py").read_text()
    (first / "notes.txt").write_text("mine")
    assert folder_of_run() == first

    (first / "reproduce.py").write_text(f"{script}# mine")
    second = folder_of_run("--html", page, "--junit", junit)
    assert sorted(found.iterdir()) == [first, second]
    assert (first / "reproduce.py").read_text() == f"{script}# mine"
    assert (second / "reproduce.py").read_text() == script
    assert second.name in page.read_text(encoding="utf-8") and second.name in junit.read_text()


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
        ("--html r --junit ./r", "give each a file of its own"),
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
