"""Sizes that depend on data cut a program into segments."""

import numpy as np
import pytest
import torch
from graph.counting import optimisations  # noqa: F401
from graph.programs import assert_same, normal

import wingrad as wg
from wingrad import nn, optim

# ruff: noqa: F811

FUNCTIONS = {
    "mask": lambda m, x: (x[x > 0].square() * 2,),
    "rows": lambda m, x: (x[x[:, 0] > 0].sum(0), x[x[:, 0] > 0][1:].T),
    "twice": lambda m, x: (x[x > -1][x[x > -1] < 1].exp(),),
    "nonzero": lambda m, x: (*m.where(x > 0.5), (x > 0).nonzero(), x.masked_select(x < 0)),
    "assignment": lambda m, x: (x.index_put((x > 0,), x[x > 0] * 3),),
    "repeats": lambda m, x: (x.repeat_interleave((x[:, 0] > 0).long() * 2, 0),),
    "of its shape": lambda m, x: (m.ones(x[x > 0].shape) + x.sum(), m.arange(x[x < 0].shape[0])),
}


def inputs():
    """The last two have no positive entry, and no other."""
    return [*(normal(6, 3, seed=seed) for seed in range(3)), -normal(6, 3).abs(), wg.ones(6, 3)]


def with_gradient(m, function, x):
    x = m.tensor(x.numpy(), requires_grad=True)
    results = function(x)
    (gradient,) = m.autograd.grad(sum(y.sin().sum() for y in results if y.requires_grad), x)
    return [y.detach() for y in (*results, gradient)]


@pytest.mark.parametrize("options", [{}, {"pure": True}, {"optimize": False}, {"check_nan": True}])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_pytorchs(name, options, optimisations):
    function = FUNCTIONS[name]
    fast = wg.function(lambda x: function(wg, x), **options)
    for x in inputs():
        expected = with_gradient(torch, lambda x: function(torch, x), x)
        assert_same(with_gradient(wg, fast, x), expected)
    assert len(optimisations) <= 2  # forward and backward


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_session_finds_the_sizes(name, optimisations):
    with wg.Graph() as graph:
        placeholder = wg.placeholder((None, 3))
        fetches = FUNCTIONS[name](wg, placeholder)
    session = wg.Session(graph)
    for x in [*inputs(), normal(11, 3)]:
        results = map(wg.tensor, session.run(fetches, {placeholder: x}))
        assert_same([*results], FUNCTIONS[name](torch, torch.tensor(x.numpy())))
    assert len(optimisations) == 1


def test_a_feed_may_give_a_size_that_depends_on_data():
    with wg.Graph() as graph:
        x = wg.placeholder((None,))
        chosen = x[x > 0]
        y = chosen + wg.arange(chosen.shape[0])
    assert wg.Session(graph).run(y, {chosen: [5, 5, 5]}).tolist() == [5, 6, 7]


def test_counts_that_do_not_wait_for_each_other_share_a_cut():
    def segments(function):
        fast = wg.function(function)
        assert_same(fast(normal(9)), function(normal(9)))
        return len(fast._caller.recordings.latest[0].trace.forward().executables)

    assert segments(lambda x: x[x > 0].sum() + x[x < -1].sum() + x[x.abs() < 1].sum()) == 2
    assert segments(lambda x: (y := x[x > -1])[y < 1]) == 3


def test_weights_are_stable_in_every_segment_and_follow_their_changes():
    layer = nn.Linear(3, 3)

    def function(x):
        return layer(x[layer(x)[:, 0] > 0])

    fast = wg.function(function)
    with wg.no_grad():
        for x in inputs():
            assert_same(fast(x), function(x))
            layer.weight.mul_(-1.5)
    for segment in fast._caller.recordings.latest[0].trace.forward().executables:
        assert sum(value.node.is_stable for value in segment.program.inputs) == 2


def test_a_training_step_may_leave_out_samples(optimisations):
    def train(wrap):
        wg.manual_seed(0)
        layer = nn.Linear(3, 1)
        optimizer = optim.SGD(layer.parameters(), lr=0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            layer(x[x[:, 0] > 0]).square().sum().backward()
            optimizer.step()

        for x in inputs():
            step(x)
        return layer.weight.detach()

    assert_same(train(wg.function), train(lambda function: function))
    assert len(optimisations) == 1


def test_a_result_that_is_a_view_stays_one():
    def function(x):
        chosen = x[x[:, 0] > 0]
        return chosen, chosen.T[1:].reshape(2, 1, -1)

    x = wg.ones(4, 3)
    whole, view = wg.function(function)(x)
    whole.mul_(2)
    assert view.shape == (2, 1, 4) and view.sum().item() == 16


@pytest.mark.parametrize(
    "use",
    [len, lambda y: y.numel() == 0, lambda y: y.shape != (1,), lambda y: y.size(0) > 2, wg.squeeze],
)
def test_python_cannot_count_with_such_a_size(use):
    with pytest.raises(wg.GraphError, match="depends on the values of a tensor"):
        wg.function(lambda x: use(x[x > 0]))(normal(4))


def test_check_nan_looks_past_a_cut():
    with pytest.raises(wg.GraphError, match="made a NaN: log"):
        wg.function(lambda x: x[x < 0].log(), check_nan=True)(wg.tensor(np.float32([1, -1])))
