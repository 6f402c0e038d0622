"""Recurrent layers, imported and exported."""

import numpy as np
import onnx
import pytest
import torch
from exchange.exported import runner
from exchange.one_node import agree, check_gradients, normal, pick, run

import wingrad as wg
from wingrad import nn
from wingrad.nn.utils import rnn

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(rng, operator, count):
    """All the inputs, for 5 steps of a batch of 3, with 2 features and a hidden size of 4."""
    width, state = 4 * GATES[operator], (count, 3, 4)
    shapes = [(5, 3, 2), (count, width, 2), (count, width, 4), (count, 2 * width), state]
    if operator == "LSTM":
        shapes += [state, (count, 12)]
    inputs = [normal(rng, *shape) / 2 for shape in shapes]
    return [*inputs[:4], np.int32([5, 1, 3]), *inputs[4:]]


@pytest.mark.parametrize("operator", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("seed", range(4))
def test_layers(operator, direction, seed):
    rng = np.random.default_rng(seed)
    inputs = layer(rng, operator, 1 + (direction == "bidirectional"))
    inputs[3:] = [pick(rng, x, x, None) for x in inputs[3:]]
    attributes = {"direction": direction, "hidden_size": 4, "clip": 0.6 if seed > 1 else None}
    if operator != "RNN":
        attributes["input_forget" if operator == "LSTM" else "linear_before_reset"] = seed % 2
    agree(operator, pick(rng, 7, 14), *inputs, outputs=2 + (operator == "LSTM"), **attributes)


def test_activations_take_their_arguments_in_turn():
    attributes = {
        "activations": ["HardSigmoid", "Softsign", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"],
        "activation_alpha": [0.3, 0.1, 0.8, 0.6],
        "activation_beta": [0.4, 1.5],
    }
    inputs = layer(np.random.default_rng(0), "LSTM", 2)
    agree("LSTM", 14, *inputs, hidden_size=4, direction="bidirectional", **attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lengths_are_clipped_and_an_empty_sequence_keeps_its_state(dtype):
    inputs = [x.astype(dtype) for x in layer(np.random.default_rng(0), "GRU", 2)]

    def results(*lengths):
        given = *inputs[:4], np.int32(lengths), inputs[5]
        return run("GRU", 14, *given, direction="bidirectional", outputs=2)

    y, last = results(9, -1, 0)
    assert_same([y, last], results(5, 0, 0))
    assert not y[:, :, 1:].any()
    assert_same([last[:, 1:]], [inputs[5][:, 1:]])


def test_weights_for_another_direction_are_refused():
    with pytest.raises(wg.ShapeError, match=r"W must have the shape \(1, 12, 2\)"):
        run("GRU", 14, *layer(np.random.default_rng(0), "GRU", 2))


@pytest.mark.parametrize("operator", GATES)
def test_a_batch_may_come_first(operator):
    x, *weights, lengths, h = layer(np.random.default_rng(0), operator, 2)[:6]
    options = {"direction": "bidirectional", "outputs": 2}
    y, last = run(operator, 14, x, *weights, lengths, h, **options)
    x, h = x.swapaxes(0, 1), h.swapaxes(0, 1)
    turned = run(operator, 14, x, *weights, lengths, h, layout=1, **options)
    assert_same(turned, [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)])


@pytest.mark.parametrize(("operator", "count"), [("RNN", 6), ("GRU", 6), ("LSTM", 7), ("LSTM", 8)])
def test_gradients(operator, count):
    inputs = layer(np.random.default_rng(0), operator, 2)[:count]
    inputs = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs]
    check_gradients(operator, 14, *inputs, direction="bidirectional")


def assert_same(actual, expected):
    for pair in zip(actual, expected, strict=True):
        ours, theirs = (x.detach().numpy() if wg.is_tensor(x) else x for x in pair)
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


class Tagger(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, lengths):
        output, last = self.layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        output = rnn.pad_packed_sequence(output, total_length=x.shape[0])[0]
        return output, *(last if isinstance(last, tuple) else [last])


@pytest.mark.parametrize(
    ("kind", "options", "operator"),
    [
        ("LSTM", {"bidirectional": True}, "LSTM"),
        ("GRU", {"bias": False}, "GRU"),
        ("RNN", {"nonlinearity": "relu", "bidirectional": True}, "RNN"),
        ("LSTM", {"proj_size": 2}, "Loop"),
    ],
)
def test_an_export_serves_any_length_and_loads_back(kind, options, operator, tmp_path):
    model, path = Tagger(getattr(nn, kind)(3, 4, 2, **options)), tmp_path / "model.onnx"
    axes = {"x": {0: "steps", 1: "batch"}, "lengths": {0: "batch"}}
    wg.onnx.export(model, (wg.ones(5, 2, 3), wg.tensor([5, 2])), path, dynamic_axes=axes)
    assert operators(path).count(operator) == 2
    theirs, loaded = runner(path), wg.onnx.load(path)
    for lengths in ([1], [3, 9, 1, 4]):
        given = wg.randn(max(lengths), len(lengths), 3), wg.tensor(lengths)
        assert_same(theirs(*(each.numpy() for each in given)), expected := model(*given))
        assert_same(loaded(*given), expected)
    for module in (model, loaded):
        module(*given)[0].square().sum().backward()
    found = dict(loaded.named_parameters())
    assert sorted(found) == sorted(name for name, _ in model.named_parameters())
    for name, parameter in model.named_parameters():
        assert_same([found[name].grad], [parameter.grad])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", GATES)
def test_an_imported_layer_is_one_node_and_is_exported_as_it_came(kind, tmp_path):
    layer, path = getattr(torch.nn, kind)(3, 4, bidirectional=True), str(tmp_path / "model.onnx")
    example, axes = (torch.ones(5, 2, 3),), {"x": [0]}
    torch.onnx.export(layer, example, path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    module, theirs = wg.onnx.load(path), runner(path)
    with wg.Graph() as graph:
        x = wg.placeholder(("steps", 2, 3))
        fetches = module(x)
    assert str(graph).count("= recurrent(") == 1
    wg.onnx.export(graph, fetches, path := tmp_path / "again.onnx")
    assert operators(path).count(kind) == 1
    for steps in (1, 7):
        given = normal(np.random.default_rng(0), steps, 2, 3)
        assert_same(wg.Session(graph).run(fetches, {x: given}), theirs(given))
        assert_same(runner(path)(given), theirs(given))
