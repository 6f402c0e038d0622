"""Recurrent and attention layers in traced functions and in ONNX files."""

from copy import deepcopy
from math import prod
from unittest import mock

import numpy as np
import pytest
from devices import raises_at_once

import wingrad as wg
from wingrad import nn, optim
from wingrad.graph.control import recurrence
from wingrad.graph.running.compiling import Options
from wingrad.nn.utils import rnn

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


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_training_is_linear_in_the_steps_and_makes_each_weight_gradient_once(kind):
    layer = kind(3, 7)

    def shapes(steps):
        gradients = wg.function(lambda x: wg.autograd.grad(layer(x)[0].sum(), layer.parameters()))
        graph = gradients.graph(wg.zeros(steps, 2, 3), optimize=False)
        return [value.spec.shape for node in graph.nodes for value in node.outputs]

    runs = [shapes(steps) for steps in (4, 8, 12)]
    short, middle, long = (sum(map(prod, run)) for run in runs)
    assert long - middle == middle - short
    weight = layer.weight_hh_l0.shape
    assert len({run.count(weight) + run.count(weight[::-1]) for run in runs}) == 1


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_a_long_sequence_is_a_loop_with_the_same_gradients(kind, monkeypatch):
    monkeypatch.setattr(recurrence, "MOST_UNROLLED", 3)
    model, (x, lengths) = MODELS[kind](), batch(4, 1, 2)
    fast, variables = wg.function(model), [x.requires_grad_(), *model.parameters()]
    assert [node.kind for node in fast.graph(x, lengths).nodes].count("loop") == 2
    outputs = [way(x, lengths) for way in (fast, model)]
    results = [(y, *wg.autograd.grad(y.sin().sum(), variables)) for y in outputs]
    for actual, expected in zip(*results, strict=True):
        assert wg.allclose(actual, expected, atol=1e-5)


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
