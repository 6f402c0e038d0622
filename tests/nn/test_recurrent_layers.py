"""RNN, LSTM, GRU, their cells and padded batches, against PyTorch."""

import numpy as np
import pytest
import torch
from nn.sequences import assert_starts_alike, compare_layers, leaves, twins
from nn.twins import assert_same, normal

import wingrad as wg
from wingrad import nn
from wingrad.nn.utils import rnn

pytestmark = pytest.mark.usefixtures("device")

DEEP = {"num_layers": 2, "bidirectional": True}
CASES = [
    *(
        (name, options)
        for name in ("LSTM", "GRU")
        for options in ({}, {"bias": False}, {"batch_first": True}, DEEP)
    ),
    ("LSTM", {"proj_size": 2, "batch_first": True, **DEEP}),
    ("GRU", {"num_layers": 3, "dropout": 1.0}),
    ("RNN", {"bias": False}),
    ("RNN", {"nonlinearity": "relu", "batch_first": True, **DEEP}),
]


def recurrent(name, options):
    return twins(lambda nn: getattr(nn, name)(3, 4, **options))


def random_state(layer, batch):
    count = layer.num_layers * (1 + layer.bidirectional)
    sizes = [layer.proj_size or 4, 4] if isinstance(layer, nn.LSTM) else [4]
    return [normal(count, *batch, size, seed=seed) for seed, size in enumerate(sizes, 1)]


def as_hx(state):
    return state if len(state) == 2 else state[0] if state else None


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(("name", "options"), CASES)
def test_layers(name, options, batch, has_state):
    pair = recurrent(name, options)
    x = normal(*batch, 5, 3) if pair[0].batch_first else normal(5, *batch, 3)
    state = random_state(pair[0], batch) if has_state else []
    compare_layers(pair, lambda _, layer, x, *state: layer(x, as_hx(state)), x, *state)


@pytest.mark.parametrize(("name", "options"), CASES)
def test_packed_batches_ignore_their_padding(name, options):
    pair, lengths, x = recurrent(name, options), [2, 5, 1, 4], normal(4, 6, 3)
    x[np.arange(6) >= np.array(lengths)[:, None]] = np.nan

    def call(library, layer, x, *state):
        utils = library.nn.utils.rnn
        packed = utils.pack_padded_sequence(x, library.tensor(lengths), True, enforce_sorted=False)
        output, last = layer(packed, as_hx(state))
        padded, returned = utils.pad_packed_sequence(output)
        assert returned.tolist() == lengths and output.batch_sizes.tolist() == [4, 3, 2, 2, 1]
        return padded, utils.pad_packed_sequence(output, True, -1.0, 7)[0], output.data, last

    compare_layers(pair, call, x, *random_state(pair[0], (4,)))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("name", ["LSTMCell", "GRUCell", "RNNCell"])
def test_cells(name, batch, bias):
    pair = recurrent(name, {"bias": bias})
    compare_layers(pair, lambda _, cell, x: cell(x * 2, cell(x)), x := normal(*batch, 3))
    with wg.no_grad(), torch.no_grad():
        ours, theirs = (
            cell.float()(m.tensor(x).float()) for m, cell in zip((wg, torch), pair, strict=True)
        )
    for results in zip(leaves(ours), leaves(theirs), strict=True):
        assert_same(*results, 1e-5)


def test_a_cell_with_a_relu():
    pair = recurrent("RNNCell", {"nonlinearity": "relu"})
    compare_layers(pair, lambda _, cell, x: cell(x * 2, cell(x)), normal(2, 3))


def test_pack_sequence():
    def call(library, layer, *sequences):
        output, last = layer(library.nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False))
        return output.data, last

    compare_layers(recurrent("RNN", DEEP), call, normal(2, 3), normal(4, 3), normal(1, 3))


@pytest.mark.parametrize("frozen", [None, "weight_hh_l0"])
def test_gradients_from_one_step_and_second_derivatives(frozen):
    def penalty(library, layer, x):
        for name, parameter in layer.named_parameters():
            parameter.requires_grad_(name != frozen)
        trained = [x, *(p for p in layer.parameters() if p.requires_grad)]
        loss = layer(x)[0][2].square().sum()
        library.autograd.grad(loss, x, retain_graph=True)  # must leave nothing behind
        return library.autograd.grad(loss, trained, create_graph=True)

    compare_layers(recurrent("LSTM", {"proj_size": 2}), penalty, normal(5, 2, 3))


def test_dropout_acts_only_in_training():
    pair = recurrent("LSTM", {"num_layers": 2, "dropout": 0.5})
    x = normal(5, 2, 3)
    assert not wg.allclose(pair[0](wg.tensor(x))[0], pair[0](wg.tensor(x))[0])
    compare_layers([layer.eval() for layer in pair], lambda _, layer, x: layer(x), x)


def test_an_empty_batch():
    layer = nn.LSTM(3, 4, **DEEP)
    output, (hidden, _) = layer(wg.zeros(5, 0, 3))
    output.sum().backward()
    assert (output.shape, hidden.shape) == ((5, 0, 8), (4, 0, 4))
    assert not layer.weight_hh_l0.grad.any()


@pytest.mark.parametrize(
    ("name", "options"), [("LSTM", {"proj_size": 32, **DEEP}), ("GRU", {}), ("GRUCell", {})]
)
def test_initial_weights(name, options):
    assert_starts_alike(lambda nn: getattr(nn, name)(16, 128, **options))


@pytest.mark.parametrize("options", [(), (True, 7), (False, -1.0, "left")])
@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_pad_sequence(options, shape, dtype):
    arrays = [(normal(length, *shape) * 9).astype(dtype) for length in (2, 0, 4)]
    ours, theirs = (
        library.nn.utils.rnn.pad_sequence([library.tensor(x) for x in arrays], *options)
        for library in (wg, torch)
    )
    assert_same(ours, theirs, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.GRU(3, 4, proj_size=2), "only an LSTM"),
        (lambda x: nn.LSTM(3, 4, proj_size=4), "proj_size"),
        (lambda x: nn.RNN(3, 4, 1, "gelu"), "'tanh' or 'relu'"),
        (lambda x: nn.RNNCell(3, 4)(x[0].double()), r"\.to\(wg.float32\)"),
        (lambda x: nn.LSTM(3, 4, 0), "num_layers"),
        (lambda x: nn.LSTM(4, 4)(x), r"\(steps, batch, 4\) or \(steps, 4\)"),
        (lambda x: nn.LSTM(3, 4)(x[:0]), "at least one step"),
        (lambda x: nn.LSTM(3, 4)(x, wg.zeros(2, 1, 2, 4)), "a pair"),
        (lambda x: nn.GRU(3, 4)(x, wg.zeros(1, 1, 4)), r"shape \(1, 2, 4\)"),
        (lambda x: nn.GRU(3, 4)(x, wg.zeros(1, 2, 4).double()), "dtype"),
        (lambda x: nn.GRUCell(3, 4)(x), r"\(batch, 3\)"),
        (lambda x: rnn.pack_padded_sequence(x, [6, 1]), "sequence 0 has 6"),
        (lambda x: rnn.pack_padded_sequence(x, [2, 0]), "sequence 1 has 0"),
        (lambda x: rnn.pack_padded_sequence(x, [1, 2]), "enforce_sorted=False"),
        (lambda x: rnn.pack_padded_sequence(x, [2]), "one length for each"),
        (lambda x: rnn.pack_padded_sequence(x, wg.ones(2)), "integers"),
        (
            lambda x: rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, [3, 1]), total_length=2),
            "least 3",
        ),
        (lambda x: rnn.pad_sequence([x, x[0]]), "only in length"),
        (lambda x: rnn.pad_sequence([]), "one or more"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(wg.WingradError, match=message):
        call(wg.zeros(5, 2, 3))
