"""A new size needs no new optimisation, and gives what eager mode does."""

import copy
import gc
import operator
import weakref
from itertools import product

import numpy as np
import pytest
import torch
from graph.counting import optimisations  # noqa: F401
from graph.programs import assert_same, normal
from graph.random_graphs import RandomGraph
from graph.test_random_graphs import assert_same as assert_near
from graph.test_random_graphs import runners, with_gradients
from ops.test_samples import VALID, arrays_of, evaluate

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn, optim
from wingrad.core.dispatch import apply_multi
from wingrad.graph.running.templates import MOST_PROGRAMS
from wingrad.graph.tracing.recording import MOST_RECORDINGS
from wingrad.ops.batch_norm import CHANNEL_MOMENTS

# ruff: noqa: F811

LENGTHS = [7, 12, 5, 31, 9, 1, 24, 2, 18, 12, 40, 3]


class Attention(nn.Module):
    """It counts with its sizes in Python, and makes a mask from them with NumPy."""

    def __init__(self):
        super().__init__()
        self.qkv, self.positions = nn.Linear(8, 24), nn.Parameter(normal(64, 8))

    def forward(self, x):
        batch, length, _ = x.shape
        heads = self.qkv(x + self.positions[:length]).reshape(batch, length, 3, 2, 4)
        q, k, v = heads.permute(2, 0, 3, 1, 4).unbind()
        mask = wg.tensor(np.triu(np.full((length, length), -1e9, np.float32), 1))
        mixed = (q @ k.mT + mask).softmax(-1) @ v
        return mixed.transpose(1, 2).reshape(batch * length, 8).sum(0) / length


def test_a_users_python_is_optimised_twice_for_all_lengths(optimisations):
    model = Attention()
    fast = wg.function(model)
    with wg.no_grad():
        for length in LENGTHS:
            assert_same(fast(normal(2, length, 8)), model(normal(2, length, 8)))
    assert len(optimisations) == 2


def test_sizes_that_only_happened_to_be_equal_come_apart(optimisations):
    def function(a, b):
        return (a[:, None] * b).reshape(-1)[1:] + wg.arange(len(a) * len(b) - 1)

    fast = wg.function(function)
    for m, n in [(2, 2), (3, 3), (4, 4), (4, 6), (5, 2), (7, 3), (2, 9), (6, 6), (8, 5)]:
        assert_same(fast(normal(m), normal(n, seed=1)), function(normal(m), normal(n, seed=1)))
    assert len(optimisations) <= 4


def test_a_size_that_follows_no_rule_is_given_to_each_run(optimisations):
    def function(x):
        return x[len(x) ** 2 % 5 :].cumsum(0)

    fast = wg.function(function)
    for size in range(6, 40):
        assert_same(fast(normal(size)), function(normal(size)))
    assert len(optimisations) <= 5


def test_a_number_that_became_a_size_is_still_checked_against_its_dtype():
    traced = wg.function(lambda x: x + wg.full_like(x, len(x)))
    for length in (3, 5, 255):
        assert traced(wg.zeros(length, dtype=wg.uint8)).tolist() == [length] * length
    with pytest.raises(wg.ArgumentError, match="300 is out of range for uint8"):
        traced(wg.zeros(300, dtype=wg.uint8))
    fill = wg.function(lambda x, value: x + wg.full_like(x, value))
    for value in (3, 5, 7, 2**70):
        assert fill(wg.zeros(2), value).tolist() == [value] * 2


@pytest.mark.parametrize("dtype", [wg.float32, wg.float64])
def test_an_empty_batch_after_others_has_no_nan_in_its_moments(dtype):
    traced = wg.function(lambda x: apply_multi(CHANNEL_MOMENTS, x))
    for batch in (4, 3, 0):
        x = normal(batch, 2, 3, 3).to(dtype)
        mean, variance = traced(x)
        assert_same(mean, x.sum((0, 2, 3)) / max(9 * batch, 1))
        assert variance.isfinite().all()


def test_a_power_of_a_half_is_a_square_root():
    values = [-np.inf, -0.0, 4.0]
    for exponent in (0.5, -0.5):
        found = wg.function(operator.pow)(wg.tensor(values), exponent).numpy()
        np.testing.assert_array_equal(found, torch.tensor(values) ** exponent)


def test_an_option_that_differs_is_never_taken_for_a_size(optimisations):
    fast = wg.function(lambda x, axis: x.sum(axis))
    for size, axis in [(2, 0), (3, 1), (4, 2), (5, 0), (6, 1), (7, 2), (8, 0), (9, 1), (10, 2)]:
        x = normal(size, size, size)
        assert_same(fast(x, axis), x.sum(axis))
    assert len(optimisations) == 6


def test_a_built_in_network_is_optimised_twice_for_all_images(optimisations):
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2)).eval()
    fast = wg.function(model)
    with wg.no_grad():
        for shape in [(1, 3, 9, 30), (2, 3, 21, 12), (5, 3, 8, 8), (1, 3, 17, 40), (3, 3, 33, 6)]:
            assert_same(fast(normal(*shape)), model(normal(*shape)))
    assert len(optimisations) == 2
    assert "batch_norm" not in [node.kind for node in optimisations[-1].nodes]


@pytest.mark.parametrize("whole_step", [True, False])
def test_training_on_changing_lengths(whole_step, optimisations):
    def train(model, wrap):
        optimizer = optim.AdamW(model.parameters(), lr=0.01)
        forward = model if whole_step else wrap(model)

        def step(x):
            optimizer.zero_grad()
            loss = forward(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        step = wrap(step) if whole_step else step
        return wg.stack([step(normal(2, length, 8)) for length in LENGTHS])

    model = Attention()
    expected = train(copy.deepcopy(model), lambda function: function)
    np.testing.assert_allclose(train(model, wg.function).numpy(), expected.numpy(), 1e-3)
    assert len(optimisations) <= (4 if whole_step else 7)


def test_two_models_never_share_a_program(optimisations):
    models, fast = [nn.Linear(4, 4) for _ in range(2)], wg.function(lambda model, x: model(x))
    with wg.no_grad():
        for size in range(1, 6):
            for model in models:
                assert_same(fast(model, normal(size, 4)), model(normal(size, 4)))
    assert len(optimisations) == 4


@pytest.mark.filterwarnings("ignore:wg.function has compiled")
def test_recordings_and_programs_are_bounded():
    by_size, by_option = wg.function(lambda x: x * 2), wg.function(F.leaky_relu)
    for size in range(MOST_RECORDINGS + 20):
        by_size(normal(size))
    assert len(by_size._caller.recordings.latest) == MOST_RECORDINGS
    by_option(normal(3), 0.0)
    first = weakref.ref(by_option._caller.recordings.latest[0].trace.forward())
    for slope in range(1, MOST_PROGRAMS + 1):
        by_option(normal(3), slope / 100)
    gc.collect()
    assert first() is None
    assert_same(by_option(normal(3), 0.0), normal(3).relu())


def test_a_session_is_optimised_once(optimisations):
    layer = nn.Conv2d(2, 4, 3)
    with wg.Graph() as graph:
        x = wg.placeholder(("batch", 2, None, None))
        features = layer(x).relu().flatten(1)
        y = features.sum(1)
    with wg.Session(graph) as session, wg.no_grad():
        for shape in [(1, 2, 3, 3), (4, 2, 9, 5), (0, 2, 4, 4), (2, 2, 20, 7)]:
            expected = layer(normal(*shape)).relu().flatten(1).sum(1).numpy()
            np.testing.assert_allclose(session.run(y, {x: normal(*shape)}), expected, 1e-5, 1e-6)
        assert len(optimisations) == 1
        for width in (3, 8):  # its width follows from a placeholder that is not fed
            fed = normal(2, width).numpy()
            np.testing.assert_allclose(session.run(y, {features: fed}), fed.sum(1), 1e-5, 1e-6)
    assert len(optimisations) == 2


def test_calls_that_take_the_shortest_way_see_every_change():
    model = nn.Sequential(nn.Linear(3, 40), nn.Dropout(1.0), nn.LeakyReLU(0.1)).eval()
    fast, x = wg.function(model), normal(2, 3).numpy().copy()
    changes = [
        lambda: x.fill(-2),
        lambda: model[0].weight.mul_(2),
        lambda: setattr(model[0], "bias", nn.Parameter(normal(40))),
        lambda: vars(model[2]).update(negative_slope=0.5),
        lambda: model[0].register_forward_hook(lambda *_: normal(2, 40)),
        model.train,
    ]
    with wg.no_grad():
        for change in changes:
            before = [fast(x) for _ in range(3)][-1]
            kept = before.clone()
            change()
            assert_same(fast(x), model(wg.tensor(x)))
            assert not wg.allclose(fast(x), before) and wg.equal(before, kept)


def test_a_large_borrowed_array_does_not_show_through_a_result():
    fast, x = wg.function(nn.Dropout().eval()), np.zeros(100_000, np.float32)
    doubled = wg.function(lambda x: x.clone(), pure=True)
    with wg.no_grad():
        results = [function(x) for function in (fast, doubled) for _ in range(4)]
    x += 1
    assert not any(result.any() for result in results)


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(s, marks=pytest.mark.slow) for s in range(8, 150))]
)
def test_random_graphs_agree_at_changing_sizes(seed, optimisations):
    graph = RandomGraph(1000 + seed, torch)
    weights = [wg.tensor(weight, requires_grad=True) for weight in graph.weights]
    inputs = [graph.input(batch) for batch in (2, 3, 5, 4, 7, 1, 6)]
    expected = [
        with_gradients(
            wg, lambda x: graph(wg, x, weights), wg.tensor(x, requires_grad=True), weights
        )
        for x in inputs
    ]
    for name, (run, has_gradients) in runners(graph, weights).items():
        optimisations.clear()
        for x, wanted in zip(inputs, expected, strict=True):
            assert_near(run(x), wanted if has_gradients else wanted[: len(graph.outputs)], name)
        # With gradients outside, there are two forward programs and a backward one.
        assert len(optimisations) <= {"session": 1, "optimised": 9}.get(name, 3), name


def enlarged(array, axes, factor):
    grows = [(i in axes or i - array.ndim in axes) and n > 1 for i, n in enumerate(array.shape)]
    return np.tile(array, np.where(grows, factor, 1)) if array.ndim else array


@pytest.mark.slow
@pytest.mark.parametrize("sample", [each for each in VALID if each.symbolic], ids=repr)
def test_every_op_and_its_gradient_at_changing_sizes(sample):
    def function(*tensors):
        return [*filter(wg.is_tensor, evaluate(sample, tensors, 1))]

    fast = wg.function(function)
    for axes, factor in product([(0,), (-1, -2)], [1, 2, 3, 5, 0]):
        arrays = [enlarged(x, axes, factor) for x in arrays_of(sample, np.float32)]
        try:
            expected = function(*map(wg.tensor, arrays))
        except (wg.WingradError, ValueError, IndexError):  # the sample does not take such sizes
            continue
        for actual, wanted in zip(fast(*map(wg.tensor, arrays)), expected, strict=True):
            wanted = wanted.detach().numpy()
            scale = np.abs(wanted[np.isfinite(wanted)].astype(np.float64)).max(initial=1)
            np.testing.assert_allclose(
                actual.detach().numpy(), wanted, 0, 2e-3 * scale, strict=True
            )
