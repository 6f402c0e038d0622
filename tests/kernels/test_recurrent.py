"""The native sweeps of recurrent layers, against float64."""

import copy
import random

import numpy as np
import pytest
import torch

import wingrad as wg
from kernels.harness import assert_close, norm, normal
from wingrad.backends.cpu import runtime
from wingrad.ops import cells
from wingrad.ops.recurrent import recur

pytestmark = pytest.mark.usefixtures("each_build")

KINDS = [
    ("RNN", {}),
    ("RNN", {"nonlinearity": "relu"}),
    ("GRU", {}),
    ("LSTM", {}),
    ("LSTM", {"proj_size": 19}),
]
# Steps, batch and units: one task; rows shared out; columns shared out; several blocks of rows.
SIZES = [(1, 1, 21), (9, 23, 37), (3, 1, 385), (2, 100, 20)]


def with_gradients(library, outputs, variables):
    weights = [normal(y.shape, seed=seed) for seed, y in enumerate(outputs)]
    pairs = zip(outputs, weights, strict=True)
    loss = sum((y * library.tensor(weight).to(y.dtype)).sum() for y, weight in pairs)
    return [each.detach().numpy() for each in (*outputs, *library.autograd.grad(loss, variables))]


def results(library, layer, x, state, lengths):
    dtype, utils = next(layer.parameters()).dtype, library.nn.utils.rnn
    x, *state = inputs = [
        library.tensor(each, dtype=dtype).requires_grad_() for each in (x, *state)
    ]
    if lengths:
        x = utils.pack_padded_sequence(x, lengths, enforce_sorted=False)
    y, last = layer(x, tuple(state) if state[1:] else state[0])
    y = utils.pad_packed_sequence(y)[0] if lengths else y
    outputs = [y, *(last if state[1:] else [last])]
    return with_gradients(library, outputs, [*inputs, *layer.parameters()])


def both(name, options, x, units, lengths=None):
    ours = getattr(wg.nn, name)(x.shape[2], units, **options)
    theirs = getattr(torch.nn, name)(x.shape[2], units, **options).double()
    theirs.load_state_dict({key: torch.tensor(w.numpy()) for key, w in ours.state_dict().items()})
    widths = [ours.proj_size or units, units][: 1 + (name == "LSTM")]
    state = [np.tanh(normal((1 + ours.bidirectional, x.shape[1], n), seed=n)) for n in widths]
    actual = results(wg, ours, x, state, lengths)
    if not lengths:
        with wg.no_grad():  # which saves nothing
            given = [*map(wg.tensor, state)]
            y = ours(wg.tensor(x), given if given[1:] else given[0])[0]
        np.testing.assert_array_equal(y.numpy(), actual[0])
    return zip(actual, results(torch, theirs, x, state, lengths), strict=True)


def check(name, options, steps, batch, units, choose):
    options = options | {"bidirectional": choose.random() < 0.5}
    lengths = choose.choice([None, [choose.randint(1, steps) for _ in range(batch)]])
    x = normal((steps, batch, choose.randint(1, 20)), seed=0)
    with wg.conv_algorithm("direct"):  # Winograd's inner product bounds only the norm of its errors
        for actual, expected in both(name, options, x, units, lengths):
            assert_close(actual, expected, 5e-6, (options, x.shape, units, lengths))


@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize(("name", "options"), KINDS)
def test_values_and_gradients(name, options, sizes):
    check(name, options, *sizes, random.Random(f"{name}{options}{sizes}"))


@pytest.mark.parametrize("name", ["GRU", "LSTM"])
def test_large_products_may_pair_their_terms_unless_the_plain_sum_is_asked_for(name):
    x = normal((12, 20, 160), seed=0)

    def run(may_pair, algorithm):
        wg.manual_seed(0)
        with runtime.use_inner_product(may_pair), wg.conv_algorithm(algorithm):
            return [*both(name, {}, x, 160)]

    for actual, expected in run(True, "auto"):
        assert norm(actual - expected) <= 2e-6 * norm(expected)
    for (asked, _), (plain, _) in zip(run(True, "direct"), run(False, "auto"), strict=True):
        np.testing.assert_array_equal(asked, plain)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_random_sizes(seed, threads):
    choose = random.Random(seed)
    threads(choose.choice([1, 2, 3, 8]))
    name, options = choose.choice(KINDS)
    units = choose.randint(1, choose.choice([3, 40, 400])) + options.get("proj_size", 0)
    batch = choose.randint(1, choose.choice([3, 15, 110]))
    check(name, options, choose.randint(1, 9), batch, units, choose)


@pytest.mark.parametrize(("name", "options"), KINDS)
def test_nan_stays_in_its_sequence_and_large_inputs_saturate(name, options):
    x = normal((4, 3, 5), seed=0)
    x[2, 0, 1], x[1, 1, 0] = np.nan, 1e4
    for actual, expected in both(name, options, x, 21):
        np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
        assert np.allclose(actual, expected, 1e-3, 1e-3, equal_nan=True)


@pytest.mark.parametrize(("steps", "batch", "units"), SIZES)
@pytest.mark.parametrize("kind", [cells.EarlyResetGru, cells.Lstm])
def test_what_only_onnx_has_against_the_form_in_other_ops(kind, steps, batch, units):
    """The reset before the product, a lone reversed direction, and lengths out of range."""
    rows, lengths = kind.gates * units, wg.tensor(np.resize([steps + 1, 0, 1, -1, steps], batch))
    shapes = [(steps, batch, 3), *[(1, batch, units)] * kind.states]
    shapes += [(rows, 3), (rows, units), (rows,), (rows,)]
    arrays = [normal(shape, seed=seed) / shape[-1] ** 0.5 for seed, shape in enumerate(shapes)]

    def run(dtype):
        x, *rest = inputs = [wg.tensor(each, dtype=dtype).requires_grad_() for each in arrays]
        outputs = recur((kind(is_reversed=True),), x, rest[:-4], rest[-4:], lengths)
        return with_gradients(wg, outputs, inputs)

    for actual, expected in zip(run(wg.float32), run(wg.float64), strict=True):
        assert_close(actual, expected, 5e-6)


def test_weights_that_change_are_packed_again():
    layer, x = wg.nn.GRU(3, 5, bidirectional=True), wg.randn(2, 1, 3)
    with wg.no_grad():
        for parameter in layer.parameters():
            for _ in range(3):
                layer(x)
            parameter.mul_(-2)
            assert wg.equal(layer(x)[0], copy.deepcopy(layer)(x)[0])
