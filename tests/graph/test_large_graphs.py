"""Large graphs need no recursion, and work in proportion to their size."""

import gc
import sys

import numpy as np
import pytest

import wingrad as wg
import wingrad.nn.functional as F

ONES = np.ones((1, 2, 1, 1), np.float32)


def arithmetic(x, weight, nodes):
    for _ in range(nodes // 2):
        x = -(x + weight[0, 0])
    return x


def convolutions(x, weight, nodes):
    for _ in range(nodes // 2):
        x = F.conv2d(x, weight).relu()
    return x


def fan(x, weight, nodes):
    pieces = weight.repeat(nodes // 8, 1, 1, 1).unbind()
    return wg.cat([F.conv2d(x, (piece * 2)[None]) for piece in pieces], 1).sum(1, keepdim=True)


def identity_weight():
    return wg.eye(2).reshape(2, 2, 1, 1).requires_grad_()


def in_a_session(build, nodes):
    weight = identity_weight()
    with wg.Graph() as graph:
        x = wg.placeholder((None, 2, 1, 1))
        y = build(x, weight, nodes)
        fetches = [y, *wg.gradients(y, [x, weight])]
    return wg.Session(graph).run(fetches, {x: ONES})[:2]


def in_a_function(build, nodes):
    x, weight = wg.tensor(ONES, requires_grad=True), identity_weight()
    y = wg.function(lambda x: build(x, weight, nodes))(x)
    y.sum().backward()
    return y.detach().numpy(), x.grad.numpy()


def lines_executed(function):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    previous = sys.gettrace()
    gc.collect()
    gc.disable()  # a collection would run the finalisers of other graphs
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(previous)
        gc.enable()
    return count


def test_a_chain_of_ten_thousand_nodes():
    def chain(x):
        for _ in range(5000):
            x = 1 - (-x)
        return x

    with wg.Graph() as graph:
        x = wg.placeholder(())
        y = chain(x)
    assert wg.Session(graph).run(y, {x: 2}) == 5002
    assert wg.function(chain)(wg.tensor(2.0)).item() == 5002


@pytest.mark.slow
@pytest.mark.parametrize("run", [in_a_session, in_a_function])
@pytest.mark.parametrize("build", [arithmetic, convolutions])
def test_gradients_through_ten_thousand_nodes(run, build):
    np.testing.assert_equal(run(build, 10_000), (ONES, ONES))


@pytest.mark.slow
@pytest.mark.parametrize("run", [in_a_session, in_a_function])
@pytest.mark.parametrize("build", [arithmetic, convolutions, fan])
def test_the_work_is_linear_in_the_size(run, build):
    run(build, 8)  # the first run also fills caches
    sizes = 94, 188, 282  # whole numbers of the longest fused run
    small, medium, large = (lines_executed(lambda n=n: run(build, n)) for n in sizes)
    assert large - medium < 1.005 * (medium - small)
