"""Whole networks through `export`, and back through `load`."""

from pathlib import Path

import numpy as np
import pytest
from exchange.exported import runner, signature
from models.published import hub_file
from ops.recorders import assert_close

import wingrad as wg
from wingrad import models

TOLERANCE = 1e-4
SLOW = pytest.mark.slow
FILES = Path(__file__).resolve().parents[3] / "shared" / "data" / "onnx"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    ("make", "side"),
    [
        pytest.param(models.resnet18, 64, id="resnet18"),
        pytest.param(models.UNet, 32, id="unet"),
        pytest.param(models.resnet18, 224, id="resnet18 full", marks=SLOW),
        pytest.param(models.resnet50, 224, id="resnet50 full", marks=SLOW),
        pytest.param(models.vgg16, 224, id="vgg16 full", marks=SLOW),
        pytest.param(models.UNet, 256, id="unet full", marks=SLOW),
    ],
)
@wg.no_grad()
def test_a_network_gives_the_same_at_two_batch_sizes(make, side, path):
    model = make()
    model(wg.randn(4, 3, side, side))  # moves the statistics
    wg.onnx.export(model, (wg.randn(1, 3, side, side),), path, dynamic_batch=True)
    run, loaded = runner(path), wg.onnx.load(path)
    for batch in (1, 3):
        x = wg.randn(batch, 3, side, side)
        expected = model.eval()(x).numpy()
        assert_close(run(x)[0], expected, TOLERANCE)
        assert_close(loaded(x).numpy(), expected, TOLERANCE)
    assert dict(loaded.named_parameters()).keys() == dict(model.named_parameters()).keys()


def published(name):
    if "/" in name:
        return hub_file(name, "onnx/model.onnx")
    if not FILES.is_dir():
        pytest.skip("the sample models (../shared/data/onnx) are absent")
    return FILES / f"{name}.onnx"


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("mnist", [(1, 1, 28, 28)]),
        ("SqueezeNet_fp16", [(1, 3, 224, 224), (2, 3, 224, 224)]),
        ("yunet_n_dynamic", [(1, 3, 64, 96), (3, 3, 96, 64)]),
        pytest.param("Xenova/all-MiniLM-L6-v2", [(1, 8), (3, 21)], marks=SLOW),
    ],
)
def test_an_imported_model_is_exported_with_its_names_and_free_sizes(name, shapes, path):
    source, random = published(name), np.random.default_rng(0)
    model = wg.onnx.load(source)
    feeds = [
        [random.uniform(0, 2, shape).astype(port.dtype.numpy) for port in model.inputs]
        for shape in shapes
    ]
    wg.onnx.export(model, tuple(feeds[0]), path, dynamic_batch=len(shapes) > 1)
    ports = (model.inputs, model.outputs)
    assert list(map(list, signature(path))) == [[port.name for port in each] for each in ports]
    original, exported = runner(source, check=False), runner(path)
    for inputs in feeds:
        results = exported(*inputs)
        for row in range(len(inputs[0])):  # the original may take only one sample
            expected = original(*(x[row : row + 1] for x in inputs))
            for actual, wanted in zip(results, expected, strict=True):
                assert_close(actual[row : row + 1], wanted, TOLERANCE)
