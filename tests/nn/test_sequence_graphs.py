"""Recurrent and attention layers in traced functions and in ONNX files."""

from copy import deepcopy
from unittest import mock

import numpy as np
import pytest
from devices import raises_at_once

import wingrad as wg
from wingrad import nn, optim
from wingrad.graph.running.compiling import Options
from wingrad.nn.utils import rnn
from wingrad.ops import recurrent

pytestmark = pytest.mark.usefixtures("device")


class Packing(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, lengths):
        output, _ = self.layer(rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))
        return rnn.pad_packed_sequence(output, True, total_length=x.shape[1])[0]


class Unpacked(Packing):
    def forward(self, x, lengths):
        return self.layer(x)[0] * lengths[:, None, None]


class Encoding(Packing):
    def forward(self, x, lengths):
        padding = wg.arange(x.shape[1]) >= lengths.unsqueeze(1)
        return self.layer(x, src_key_padding_mask=padding, is_causal=True)


class Attending(Packing):
    def forward(self, x, lengths):
        padding = wg.arange(x.shape[1]) >= lengths.unsqueeze(1) - 1  # may hide every key
        output, weights = self.layer(x, x * 2, x, padding)
        return output + weights


MODELS = {
    "lstm": lambda: Packing(nn.LSTM(4, 5, bidirectional=True, proj_size=3)),
    "gru": lambda: Unpacked(nn.GRU(4, 5, 2, batch_first=True)),
    "attention": lambda: Attending(nn.MultiheadAttention(4, 2, batch_first=True)),
    "encoder": lambda: Encoding(
        nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True), 2)
    ),
}


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]()


def batch(*lengths):
    return wg.randn(len(lengths), 4, 4), wg.tensor(lengths)


@pytest.mark.parametrize("traces", ["step", "model"])
def test_traced_training_equals_eager(model, traces):
    def stepper(module, call):
        optimizer = optim.SGD(module.parameters(), lr=0.1)

        def step(x, lengths):
            optimizer.zero_grad()
            call(x, lengths).sin().mean().backward()
            optimizer.step()

        return step

    twin = deepcopy(model)
    eager = stepper(twin, twin)
    traced = stepper(model, wg.function(model) if traces == "model" else model)
    traced = wg.function(traced) if traces == "step" else traced
    for inputs in (batch(4, 1, 2), batch(2, 3, 3)):
        eager(*inputs)
        traced(*inputs)
    for ours, expected in zip(model.parameters(), twin.parameters(), strict=True):
        assert wg.allclose(ours, expected, atol=1e-6)


def test_export_with_a_dynamic_batch(model, tmp_path):
    path = tmp_path / "model.onnx"
    from exchange.exported import runner

    wg.onnx.export(model, batch(4, 2), path, dynamic_batch=True)
    run = runner(path)
    for x, lengths in (batch(3), batch(1, 4, 2, 3, 3)):
        (output,) = run(x.numpy(), lengths.numpy())
        expected = model(x, lengths).detach().numpy()
        np.testing.assert_allclose(output, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_training_takes_the_same_nodes_at_any_length(kind):
    layer = kind(3, 7)

    def kinds(steps):
        gradients = wg.function(lambda x: wg.autograd.grad(layer(x)[0].sum(), layer.parameters()))
        return [node.kind for node in gradients.graph(wg.zeros(steps, 2, 3), optimize=False).nodes]

    assert (short := kinds(4)) == kinds(300)
    assert short.count("recurrent") == short.count("recurrent_grad") == 1


def test_a_graph_without_a_backward_pass_saves_nothing():
    layer = nn.GRU(3, 4)
    graph = wg.function(lambda x: layer(x)[0].detach()).graph(wg.zeros(5, 2, 3))
    assert [len(node.outputs) for node in graph.nodes if node.kind == "recurrent"] == [2]


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_second_derivatives_of_a_long_sequence_are_loops(kind, monkeypatch):
    monkeypatch.setattr(recurrent, "MOST_UNROLLED", 3)
    model, (x, lengths) = MODELS[kind]().double(), batch(4, 1, 2)
    variables = [x := x.double().requires_grad_(), *model.parameters()]

    def penalty(x, lengths):
        (slope,) = wg.autograd.grad(model(x, lengths).sin().sum(), x, create_graph=True)
        return wg.autograd.grad(slope.square().sum(), [x, *variables[1:]])

    fast = wg.function(penalty)
    assert "loop" in [node.kind for node in fast.graph(x, lengths).nodes]
    for actual, expected in zip(fast(x, lengths), penalty(x, lengths), strict=True):
        assert wg.allclose(actual, expected, atol=1e-10)


def test_sequences_of_varying_length_share_a_program():
    layer = nn.LSTM(3, 4, bidirectional=True)
    fast = wg.function(layer)

    def check(*lengths):
        for x in (wg.randn(length, 2, 3) for length in lengths):
            assert wg.allclose(fast(x)[0], layer(x)[0], atol=1e-5)

    check(3, 5, 9, 4, 14)
    with mock.patch.object(Options, "compile", side_effect=AssertionError):
        check(7, 20, 6)


@raises_at_once
def test_what_a_graph_cannot_know_is_refused():
    x, lengths = batch(2, 3)
    unpack = wg.function(lambda x, n: rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, n, True)))
    with pytest.raises(wg.GraphError, match="total_length=4"):
        unpack(x, lengths)
    traced = wg.function(MODELS["lstm"]())
    for length in (0, 5):
        with pytest.raises(wg.WingradError, match="out of range"):
            traced(x, wg.tensor([2, length]))
