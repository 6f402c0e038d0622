import re
from importlib import import_module
from pathlib import Path

import pytest
from exchange.exported import runner, signature

import wingrad as wg
from wingrad import nn


@pytest.fixture
def example(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples")
    monkeypatch.chdir(tmp_path)
    return import_module("fine_tune_onnx")


def test_an_imported_classifier_is_fine_tuned_and_exported(example, capsys):
    example.main([])
    assert float(re.search(r"Before .* ([\d.]+)%", capsys.readouterr().out)[1]) < 60
    _, (images, labels) = example.digits(1, 8, 8)
    assert (runner("fine_tuned.onnx")(images)[0].argmax(1) == labels.numpy()).mean() > 0.97


def test_a_given_model_keeps_its_names(example):
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 6 * 5, 10))
    wg.onnx.export(model, (wg.ones(1, 3, 6, 5),), "in.onnx", dynamic_batch=True, input_names=["x"])
    example.main(["in.onnx", "-o", "out.onnx", "--epochs", "1"])
    assert signature("out.onnx") == signature("in.onnx")


def test_a_missing_model_is_named(example, capsys):
    with pytest.raises(SystemExit, match="2"):
        example.main(["absent.onnx"])
    assert "absent.onnx" in capsys.readouterr().err
