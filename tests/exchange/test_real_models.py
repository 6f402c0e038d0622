"""Published files and PyTorch's exports, beside ONNX Runtime."""

import numpy as np
import pytest
import torch
from exchange.exported import runner
from exchange.test_export_models import published
from torch import nn

import wingrad as wg
from wingrad.errors import FileError

RANDOM = np.random.default_rng(0)


def assert_agrees(model, reference, *inputs, atol=1e-5):
    """Eager and traced. The reference gets one sample at a time, as its file may demand."""
    rows = [reference(*(x[None] for x in sample)) for sample in zip(*inputs, strict=True)]
    for run in (model, wg.function(model)):
        with wg.no_grad():
            results = run(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        for result, *parts in zip(results, *rows, strict=True):
            expected = np.concatenate(parts)
            np.testing.assert_allclose(result.numpy(), expected, 1e-4, atol, strict=True)


@pytest.mark.parametrize(
    ("name", "shape", "most"),
    [
        ("mnist", (3, 1, 28, 28), 1),
        ("SqueezeNet_fp16", (2, 3, 224, 224), 1),
        ("yunet_n_dynamic", (2, 3, 64, 96), 255),
        ("magika_standard_v3_3", (2, 2048), 256),
    ],
)
def test_a_published_model_agrees(name, shape, most):
    path = published(name)
    model = wg.onnx.load(path)
    x = RANDOM.uniform(0, most, shape).astype(model.inputs[0].dtype.numpy)
    assert_agrees(model, runner(path, check=False), x)


@pytest.mark.parametrize(
    ("name", "cause"), [("candy", r"Crop \(opset 7\): 7 nodes"), ("super_resolution", "no opset")]
)
def test_an_outdated_model_is_refused_with_the_cause(name, cause):
    with pytest.raises(FileError, match=cause):
        wg.onnx.load(published(name))


@pytest.mark.slow
def test_minilm_agrees_on_padded_batches():
    path = published("Xenova/all-MiniLM-L6-v2")
    model, reference = wg.onnx.load(path), runner(path, check=False)
    for lengths in ([1], [9, 2, 5], [40, 17]):
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        tokens = RANDOM.integers(1000, 30000, mask.shape) * mask
        assert_agrees(model, reference, tokens, mask, np.zeros_like(mask))


@pytest.mark.slow
def test_minilm_agrees_after_onnx_runtimes_optimiser_and_quantiser(tmp_path):
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    fused, small = tmp_path / "fused.onnx", tmp_path / "small.onnx"
    model = optimize_model(str(published("Xenova/all-MiniLM-L6-v2")), opt_level=0)
    assert model.get_fused_operator_statistics()["Attention"] == 6
    model.save_model_to_file(str(fused))
    quantize_dynamic(
        fused, small, per_channel=True, reduce_range=True, extra_options={"DefaultTensorType": 1}
    )
    mask = (np.arange(9) < np.array([[9], [4]])).astype(np.int64)
    inputs = (
        np.int64([[101, 1996, 4937, 2938, 2006, 1996, 13523, 1012, 102]]) * mask,
        mask,
        0 * mask,
    )
    assert_agrees(wg.onnx.load(fused), runner(fused, check=False), *inputs)
    (exact,), (theirs,) = (runner(path, check=False)(*inputs) for path in (fused, small))
    ours = wg.function(wg.onnx.load(small))(*inputs).detach().numpy()
    assert np.linalg.norm(ours - exact) < 1.2 * np.linalg.norm(theirs - exact)


def test_mnist_is_freed_from_its_batch_of_one(tmp_path):
    source, path = published("mnist"), tmp_path / "any_batch.onnx"
    x, original = RANDOM.random((3, 1, 28, 28), np.float32), runner(source, check=False)
    wg.onnx.export(wg.onnx.load(source), (x[:1],), path, dynamic_batch=True)
    expected = np.concatenate([original(row[None])[0] for row in x])
    np.testing.assert_allclose(runner(path)(x)[0], expected, atol=1e-5)


class Mobile(nn.Module):
    def __init__(self):
        super().__init__()
        depthwise = nn.Conv2d(8, 8, 3, 2, 1, groups=8)
        self.features = nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU6(), depthwise, nn.Hardswish())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())

    def forward(self, x):
        x = self.features(x)
        return (x * self.gate(x)).mean((2, 3))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(3, 4, 1), nn.Upsample(scale_factor=2))
        self.head = nn.ConvTranspose2d(7, 2, 2, 2)

    def forward(self, x):
        y = self.head(torch.cat([x, self.inner(x)], 1))
        return nn.functional.interpolate(y, x.shape[2:], mode="bilinear")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.lstm(x)[0][:, -1]


def transformer():
    return nn.Sequential(nn.TransformerEncoderLayer(6, 2, 12, 0, "gelu", batch_first=True))


@pytest.mark.filterwarnings("ignore")  # PyTorch's, about its exporter
@pytest.mark.parametrize("dynamic_axes", [None, {"x": {0: "batch"}}], ids=["for one", "dynamic"])
@pytest.mark.parametrize(
    ("make", "shape", "opset"),
    [
        (Mobile, (3, 8, 8), 9),
        (Mobile, (3, 8, 8), 20),
        (UNet, (3, 8, 8), 11),
        (UNet, (3, 8, 8), 18),
        (Recurrent, (4, 6), 9),
        (Recurrent, (4, 6), 14),
        (transformer, (4, 6), 14),
        (transformer, (4, 6), 20),
    ],
)
def test_an_export_by_pytorch_agrees_and_has_gradients(make, shape, opset, dynamic_axes, tmp_path):
    torch.manual_seed(0)
    path, x = tmp_path / "model.onnx", torch.randn(3, *shape)
    settings = {"input_names": ["x"], "dynamic_axes": dynamic_axes, "opset_version": opset}
    torch.onnx.export(make().eval(), (x[:1],), path, dynamo=False, **settings)
    model = wg.onnx.load(path)
    assert_agrees(model, runner(path, check=False), x.numpy())
    model(x.numpy()).exp().sum().backward()
    assert {bool(each.grad.any()) for each in model.parameters()} == {True}
