"""Attention and imported recurrent layers, traced on a GPU as the lengths change."""

import numpy as np
import pytest

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn
from wingrad.nn.utils import rnn

pytestmark = pytest.mark.gpu


def assert_as_on_the_cpu(results, expected):
    for result, each in zip(results, expected, strict=True):
        assert result.is_cuda
        np.testing.assert_allclose(result.detach().cpu().numpy(), each.detach().numpy(), 1e-4, 1e-5)


def test_grouped_causal_attention_with_a_query_that_sees_no_key():
    def both_passes(q, k, mask):
        y = F.scaled_dot_product_attention(q, k, k, mask, is_causal=True, enable_gqa=True)
        return y, *wg.autograd.grad(y.sin().sum(), [q, k])

    traced = wg.function(both_passes)
    for queries, keys in (3, 5), (6, 2), (4, 7):
        q, k = wg.randn(4, queries, 3).requires_grad_(), wg.randn(2, keys, 3).requires_grad_()
        inputs = q, k, wg.arange(keys) > 0
        assert_as_on_the_cpu(traced(*(x.cuda() for x in inputs)), both_passes(*inputs))


def test_both_passes_drop_the_same_weights():
    @wg.function
    def both_passes(q, v):
        y = F.scaled_dot_product_attention(q, q, v, dropout_p=0.5)
        return y, *wg.autograd.grad(y.sum(), [v])

    q, v = wg.randn(12, 3, device="cuda"), wg.eye(12, device="cuda").requires_grad_()
    results = [both_passes(q, v) for _ in range(4)]
    for weights, gradient in results:
        assert 0.3 < (weights == 0).float().mean().item() < 0.7
        assert wg.allclose(gradient[:, 0], weights.sum(0), atol=1e-5)
    assert not wg.equal(results[-1][0], results[-2][0])


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_an_imported_layer_trains_on_padded_batches(kind, tmp_path):
    layer, path = getattr(nn, kind)(3, 4, bidirectional=True), tmp_path / "model.onnx"

    def encode(x, lengths):
        packed = layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))[0]
        return rnn.pad_packed_sequence(packed, total_length=x.shape[0])[0]

    axes = {"x": {0: "steps"}}
    wg.onnx.export(encode, (wg.ones(5, 2, 3), wg.tensor([5, 2])), path, dynamic_axes=axes)
    traced = wg.function(wg.onnx.load(path).cuda())
    for steps in 3, 6:
        x, lengths = wg.randn(steps, 2, 3).requires_grad_(), wg.tensor([2, steps])
        moved = x.cuda()
        ours, theirs = traced(moved, lengths.cuda()), encode(x, lengths)
        assert_as_on_the_cpu(
            [ours, *wg.autograd.grad(ours.square().sum(), [moved])],
            [theirs, *wg.autograd.grad(theirs.square().sum(), [x])],
        )
