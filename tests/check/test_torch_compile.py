"""The lab's backends for `torch.compile`."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from onnx import helper

from wingrad.check import relations
from wingrad.check.adapters.torch_compile import Wingrad
from wingrad.check.case import Case

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    yield
    torch.compiler.reset()


def model_of(nodes, result, **feeds):
    return Case(nodes, feeds, {}, ["y"], {"": 17}).model({"y": result})


def square(x):
    return model_of([helper.make_node("Mul", ["x", "x"], ["y"])], x, x=x)


def test_values_and_gradients_are_compiled():
    assert relations.direct(Wingrad, square(X), [X])[0].tolist() == (X * X).tolist()
    assert Wingrad.gradients(square(X), [X], [np.ones_like(X)])[0].tolist() == (2 * X).tolist()


def test_what_runs_eagerly_does_not_pass():
    with pytest.raises(NotImplementedError, match="leaves all the work"):
        relations.direct(Wingrad, square(wide := X.astype(np.float64)), [wide])
    with torch.compiler.set_stance("force_eager"), pytest.raises(RuntimeError):
        relations.direct(Wingrad, square(X), [X])


@pytest.mark.slow
def test_a_setting_that_is_an_input_is_read_at_each_run():
    nodes = [helper.make_node("Reshape", ["x", "to"], ["t"]), helper.make_node("Neg", ["t"], ["y"])]
    prepared = Wingrad.prepare(model_of(nodes, X, x=X, to=np.array([2, 3])))
    # More of them than Dynamo would compile for one function.
    for shape in [(2, 3), (3, 2), (1, 6), (6, 1), (-1, 1), (1, -1), (2, -1), (3, -1), (-1, 2)] * 2:
        assert prepared.run([X, np.array(shape)])[0].tolist() == (-X).reshape(shape).tolist()


def test_the_default_compiler_needs_its_backend(wingrad):
    status, _, err = wingrad("check", "--default-compiler")
    assert status == 2
    assert "--backend torch-compile" in err


@pytest.mark.slow
def test_a_fault_that_the_control_shares_is_disputed(check, without_pytorch):
    options = "-l", "unit", "--op", "Relu", "--cases", "3"
    assert check("-b", "controlled:Alone", *options)["findings"]
    report = check("-b", "controlled:Shared", *options, is_open=True)
    assert "its control fails too" in report["disputed"][0]["message"]


@pytest.mark.slow
def test_a_planted_fault_is_found_and_reproduced(check, tmp_path, monkeypatch):
    options = "-b", "torch-compile", "-l", "unit", "--op", "Tanh", "--cases", "2"
    (tmp_path / "sitecustomize.py").write_text(
        "import wingrad as wg\n"
        "from wingrad.interop.aten.registry import LOWERINGS, Lowering, aten\n"
        "LOWERINGS[aten.tanh.default] = Lowering(wg.sigmoid, False)\n"
    )
    with monkeypatch.context() as planted:
        planted.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        (finding,) = check(*options, "-x", "--out", str(tmp_path))["findings"]
        script = [sys.executable, os.path.join(finding["reproducer"], "reproduce.py")]
        assert "should be" in subprocess.run(script, capture_output=True, text=True).stdout
    assert subprocess.run(script).returncode == 0
