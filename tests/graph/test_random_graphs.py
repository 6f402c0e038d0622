"""Random graphs give the same values and gradients however they are run."""

import numpy as np
import pytest
import torch
from graph.random_graphs import RandomGraph

import wingrad as wg

pytestmark = pytest.mark.usefixtures("device")

QUICK, SLOW = range(40), range(40, 400)
# A gradient of these is one sum, whose terms add up to 700 in magnitude and cancel to under 1. The
# tolerance then allows them about one rounding each, which only the direct algorithm achieves.
CANCELLING = {226}


def seed_for(m, output):
    """Uneven weights for an output, made by ops so that they suit a symbolic shape too."""
    positions = m.arange(output.numel(), dtype=m.float64).reshape(output.shape)
    return (positions * 1.7).sin().to(output.dtype)


def with_gradients(m, forward, x, weights):
    outputs, variables = forward(x), [x, *weights]
    live = [y for y in outputs if y.requires_grad]
    found = [None] * len(variables)
    if live:
        seeds = [seed_for(m, y) for y in live]
        found = m.autograd.grad(live, variables, seeds, allow_unused=True)
    pairs = zip(variables, found, strict=True)
    return [*outputs, *(m.zeros_like(x) if g is None else g for x, g in pairs)]


def as_arrays(results):
    return [each if isinstance(each, np.ndarray) else each.detach().numpy() for each in results]


def assert_same(actual, expected, context):
    for position, (a, b) in enumerate(zip(as_arrays(actual), as_arrays(expected), strict=True)):
        assert a.shape == b.shape and a.dtype == np.float32, context
        scale = max(np.abs(b[np.isfinite(b)]).max(initial=0), 1)
        np.testing.assert_allclose(a, b, 0, 1e-4 * scale, err_msg=f"{context}, result {position}")


def runners(graph, weights):
    """By name: a function of an array, and whether it gives the gradients too."""

    def forward(x):
        return graph(wg, x, weights)

    def traced(optimize):
        function = wg.function(forward, optimize=optimize)
        return lambda x: with_gradients(wg, function, wg.tensor(x, requires_grad=True), weights)

    inference = wg.no_grad()(wg.function(forward))
    whole = wg.function(lambda x: with_gradients(wg, forward, x, weights))
    with wg.Graph() as explicit:
        placeholder = wg.placeholder((None, *graph.shape))
        fetches = with_gradients(wg, forward, placeholder, weights)
    session = wg.Session(explicit)
    return {
        "traced": (traced(optimize=False), True),
        "optimised": (traced(optimize=True), True),
        "inference": (lambda x: inference(wg.tensor(x)), False),
        "gradients inside": (lambda x: whole(wg.tensor(x, requires_grad=True)), True),
        "session": (lambda x: session.run(fetches, {placeholder: x}), True),
    }


def check(seed):
    graph = RandomGraph(seed, torch)
    weights = [wg.tensor(weight, requires_grad=True) for weight in graph.weights]
    batch = graph.pick([1, 1, 2, 3])
    inputs = [graph.input(batch), graph.input(batch), graph.input(graph.pick([0, 1, 4]))]
    if graph.random.random() < 0.3:
        inputs[1].flat[graph.random.randrange(inputs[1].size)] = np.nan

    def eager(m, x, weights):
        x = m.tensor(x, requires_grad=True)
        return with_gradients(m, lambda x: graph(m, x, weights), x, weights)

    algorithm = graph.pick(["auto", "auto", "winograd"])
    with wg.conv_algorithm("direct" if seed in CANCELLING else algorithm):
        expected = [eager(wg, x, weights) for x in inputs]
        doubles = [torch.tensor(w.astype(np.float64), requires_grad=True) for w in graph.weights]
        assert_same(expected[0], eager(torch, inputs[0].astype(np.float64), doubles), "eager")
        for name, (run, has_gradients) in runners(graph, weights).items():
            results, copies = [], []
            for x, wanted in zip(inputs, expected, strict=True):
                results.append(as_arrays(run(x)))
                copies.append([array.copy() for array in results[-1]])
                assert_same(
                    results[-1], wanted if has_gradients else wanted[: len(graph.outputs)], name
                )
            np.testing.assert_equal(results, copies, f"{name} changed an earlier result")


@pytest.mark.parametrize("seed", [*QUICK, *(pytest.param(s, marks=pytest.mark.slow) for s in SLOW)])
def test_every_way_of_running_a_graph_agrees(seed):
    check(seed)
