"""What PyTorch's exporters and ONNX's definitions spell out becomes one op again."""

import numpy as np
import onnx.parser
import pytest
import torch
import torch.nn.functional as F
from exchange.exported import runner
from graph.programs import kinds
from torch import nn

import wingrad as wg
from wingrad.graph import passes

pytestmark = pytest.mark.filterwarnings("ignore")  # PyTorch's, about its exporters
PARTS = {"clamp_max", "erf", "matmul", "pow", "sigmoid", "softmax", "sqrt", "sum", "tanh"}


@pytest.fixture(autouse=True)
def _no_passes_after_the_rewrites(monkeypatch):
    """Fusion would hide the parts of what has not been recognised."""
    last = passes.PASSES.index(passes.apply_rewrites)
    monkeypatch.setattr(passes, "PASSES", passes.PASSES[: last + 1])


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        activations = nn.ReLU6(), nn.SiLU(), nn.Hardswish(), nn.GELU(), nn.GELU("tanh")
        norms = nn.LayerNorm(8), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True)
        self.layers, self.gain = nn.ModuleList([*activations, *norms]), nn.Parameter(torch.ones(8))
        for parameter in self.parameters():
            nn.init.normal_(parameter)

    def forward(self, x):
        rms_norm = self.gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
        return rms_norm, *(layer(x) for layer in self.layers)


class Attentions(nn.Module):
    def forward(self, x):
        keys, values, mask = x.sin(), x.cos(), x[:, :1, :, :1].transpose(-1, -2) > 1
        eager = (x @ keys.transpose(-1, -2) / 3).masked_fill(mask, -1e9).softmax(-1) @ values
        return (
            eager,
            F.scaled_dot_product_attention(x, keys, values, mask),
            F.scaled_dot_product_attention(x, values, keys, is_causal=True),
        )


def exporter(dynamo, opset):
    marks = [pytest.mark.slow] * dynamo
    return pytest.param(dynamo, opset, id=f"{'dynamo' if dynamo else 'script'}{opset}", marks=marks)


def imported(module, dynamo, opset, path):
    """The kinds of the optimised nodes, once the results are checked at two sizes."""
    if dynamo:
        pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    first, second = torch.randn(2, 4, 5, 8) * 3, torch.randn(3, 4, 7, 8) * 3
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 2: "length"}}}
    torch.onnx.export(module.eval(), (first,), path, dynamo=dynamo, opset_version=opset, **options)
    traced = wg.function(wg.onnx.load(path))
    with wg.no_grad(), torch.no_grad():
        for x in (first, second):
            for actual, expected in zip(traced(x.numpy()), module(x), strict=True):
                np.testing.assert_allclose(actual.numpy(), expected, 1e-5, 1e-5)
        return kinds(traced.graph(second.numpy()))


@pytest.mark.parametrize(
    ("dynamo", "opset"),
    [*(exporter(False, n) for n in (9, 13, 20)), *(exporter(True, n) for n in (18, 23))],
)
def test_activations_and_norms(dynamo, opset, tmp_path):
    found = imported(Layers(), dynamo, opset, tmp_path / "layers.onnx")
    assert (found["layer_norm"], found["rms_norm"], found["group_norm"]) == (1, 1, 2)
    assert found["gelu"] == 2 and {"hardtanh", "silu", "hardswish"} <= found.keys()
    assert PARTS.isdisjoint(found)


@pytest.mark.parametrize(
    ("dynamo", "opset"), [exporter(False, 14), exporter(True, 18), exporter(True, 23)]
)
def test_attention(dynamo, opset, tmp_path):
    found = imported(Attentions(), dynamo, opset, tmp_path / "attentions.onnx")
    assert found["attention"] == 3 and PARTS.isdisjoint(found)


def test_the_attention_operator_with_grouped_queries_and_a_cache(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 23]>
        g (float[1, 4, 1, 8] q, float[1, 2, 1, 8] k, float[1, 2, past, 8] cache)
            => (float[1, 4, 1, 8] y, float[1, 2, total, 8] keys, float[1, 2, total, 8] values) {
            y, keys, values = Attention (q, k, k, , cache, cache)
        }"""
    )
    onnx.save(model, tmp_path / "attention.onnx")
    traced, rng = wg.function(wg.onnx.load(model)), np.random.default_rng(0)
    for past in (3, 20):
        shapes = (1, 4, 1, 8), (1, 2, 1, 8), (1, 2, past, 8)
        inputs = [rng.standard_normal(shape, np.float32) for shape in shapes]
        expected = runner(tmp_path / "attention.onnx")(*inputs)[0]
        np.testing.assert_allclose(traced(*inputs)[0].numpy(), expected, 1e-5, 1e-6)
    found = kinds(traced.graph(*inputs))
    assert found["attention"] == 1 and "expand" not in found


def test_the_attention_operator_is_trained_with_a_window_over_its_cache():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 25]>
        g (float[1, 4, new, 8] q, float[1, 2, new, 8] k, float[1, 2, past, 8] cache)
            => (float[1, 4, new, 8] y) {
            y = Attention <is_causal = 1, left_window_size = 6> (q, k, k, , cache, cache)
        }"""
    )
    module, rng = wg.onnx.load(model), np.random.default_rng(0)

    @wg.function
    def gradients(*inputs):
        inputs = [each.detach().requires_grad_() for each in inputs]
        return wg.autograd.grad(module(*inputs).square().sum(), inputs)

    for new, past in ((3, 5), (20, 9), (11, 0)):
        shapes = (1, 4, new, 8), (1, 2, new, 8), (1, 2, past, 8)
        inputs = [rng.standard_normal(shape, np.float32) for shape in shapes]
        q, k, cache = leaves = [torch.tensor(each).double().requires_grad_() for each in inputs]
        keys, shown = (
            torch.cat([cache, k], 2),
            torch.ones(new, past + new).tril(past).triu(past - 6),
        )
        y = F.scaled_dot_product_attention(q, keys, keys, shown.bool(), enable_gqa=True)
        expected = torch.autograd.grad(y.square().sum(), leaves)
        for pair in zip(gradients(*inputs), expected, strict=True):
            np.testing.assert_allclose(*(each.numpy() for each in pair), 1e-4, 1e-5)
    assert kinds(gradients.graph(*inputs))["attention_grad"] == 1
