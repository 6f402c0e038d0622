import json
from functools import partial

import pytest
import torch

from wingrad.bench import pytorch_models
from wingrad.cli import main

SMALL = pytorch_models.Workload("torch", partial(torch.nn.Conv2d, 3, 4, 3), (2, 3, 8, 8))


@pytest.fixture(autouse=True)
def _small_workloads(monkeypatch):
    absent = pytorch_models.Workload("no_such_package", SMALL.make, SMALL.shape)
    monkeypatch.setattr(pytorch_models, "WORKLOADS", {"small": SMALL, "absent": absent})


def bench(capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["bench", "compile", "--seconds", "0", "--rounds", "1", *arguments])
    return stopped.value.code, capsys.readouterr()


def test_inference_is_checked_and_timed_beside_the_export_and_eager_pytorch(capsys):
    status, printed = bench(capsys, "--filter", "inference small", "--json")
    (result,) = json.loads(printed.out)["results"]
    correct = {each["runtime"]: each["correct"] for each in result["timings"]}
    assert status == 0 and correct == {"wingrad": True, "wingrad, from ONNX": True, "pytorch": True}


@pytest.mark.slow
def test_training_is_timed_beside_eager_pytorch_and_its_default_compiler(capsys):
    status, printed = bench(capsys, "--filter", "training small", "--json")
    report = json.loads(printed.out)
    correct = {each["setting"]: each["correct"] for each in report["results"][0]["timings"]}
    assert status == 0 and correct == {"wingrad": True, "eager": True, "inductor": True}
    assert report["starts"]["small"].keys() == correct.keys()


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--filter", "absent"], "no_such_package"),
        (["--filter", "vgg"], "no case has all of 'vgg'"),
        (["--network", "unet"], "choose models with --filter"),
        (["layers"], "timed on its own"),
        (["--no-peers"], "without the peer pytorch"),
    ],
)
def test_what_cannot_be_timed_is_named(capsys, arguments, message):
    status, printed = bench(capsys, *arguments)
    assert status == 2 and message in printed.err
