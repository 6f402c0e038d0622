"""`--device cuda`"""

import json

import numpy as np
import pytest
from devices import require_hardware

import wingrad as wg
from wingrad import nn
from wingrad.bench import Options, gpu, measure
from wingrad.bench.layers import Layer, Pass
from wingrad.bench.networks import Network

pytestmark = pytest.mark.gpu


def test_a_model_that_is_trained_on_a_gpu_predicts_alike_everywhere(wingrad, tmp_path):
    pytest.importorskip("onnx")
    table, out = tmp_path / "reviews.csv", tmp_path / "out"
    table.write_text("text,label\n" + "a great film,good\na dull film,bad\n" * 10)
    assert wingrad("train", table, "-o", out, "--epochs", 3, "--device", "cuda")[0] == 0
    best = []
    for device in ("cpu", "cuda"):
        _, printed, _ = wingrad("run", out, "great", "--json", "--device", device)
        best.append(json.loads(printed)["sentences"][0]["predictions"][0])
    assert best[0]["name"] == best[1]["name"] == "good"
    assert best[0]["probability"] == pytest.approx(best[1]["probability"], abs=1e-5)


def test_resnet18_gives_the_sample_photos_their_classes():
    require_hardware()
    from models.published import PHOTOS, RESNET18, expected_rows, hub_file

    rows = expected_rows()
    hub_file(RESNET18)
    classify = wg.models.Classifier(RESNET18, "cuda")
    best = [classify(PHOTOS / row["file"], top=1)[0].label for row in rows]
    assert best == [int(row["resnet18_class"]) for row in rows]


@pytest.mark.parametrize("name", ["auto", "winograd"])
@wg.no_grad()
def test_resnet18_agrees_with_the_cpu(name):
    model, x = wg.models.resnet18().eval(), wg.randn(1, 3, 32, 32)
    expected, traced = model(x).numpy(), wg.function(model.cuda())
    with wg.conv_algorithm(name):
        for _ in range(3):
            error = np.linalg.norm(traced(x.cuda()).cpu().numpy() - expected)
            assert error < 1e-5 * np.linalg.norm(expected)


def small_network(_):
    layers = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(8 * 36, 5))


@pytest.mark.parametrize("precision", gpu.PRECISIONS, ids=lambda each: each.name)
def test_each_kind_of_benchmark_is_checked_and_timed(precision):
    options = Options(peers=(), device="cuda", seconds=0, rounds=1, pause=0)
    network = Network(nn, small_network, 8, 1)
    cases = [gpu.layer_case("3x3", Layer(2, 9, 16, 16), each, precision, options) for each in Pass]
    for make in (gpu.inference_case, gpu.training_case):
        cases.append(make("small", network, precision, options))
    for case in cases:
        (timing,) = measure(case, options).timings
        assert timing.seconds > 0 and 0 < timing.error < precision.tolerance
    assert wg.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["startup"], "startup cannot be timed on a GPU"), (["-k", "nothing"], "in float32: 3x3")],
)
def test_the_benchmark_says_what_it_can_time(wingrad, arguments, message):
    status, _, errors = wingrad("bench", "--device", "cuda", "--no-peers", *arguments)
    assert status == 2 and message in errors


def test_info_names_the_gpus(wingrad):
    assert wg.cuda.get_device_name() in wingrad("info")[1]
