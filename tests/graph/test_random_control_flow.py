"""Random branches and loops give PyTorch's values and gradients however they are run."""

import pytest
from graph.random_control import WIDTH, RandomProgram, assert_same, expected, feeds, with_gradients

import wingrad as wg

pytestmark = pytest.mark.usefixtures("device")

SEEDS = [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))]


def runners(program):
    weights = [wg.tensor(each, requires_grad=True) for each in program.weights]

    def forward(x, trips):
        return program(wg, x, trips, weights)

    def both(x, trips, forward=forward):
        return with_gradients(wg, forward, x, trips, weights)

    def on_arrays(function):
        return lambda x, trips: function(wg.tensor(x, requires_grad=True), wg.tensor(trips))

    with wg.Graph() as graph:
        ports = wg.placeholder(("batch", WIDTH)), wg.placeholder((), wg.int64)
        fetches = both(*ports)
    session, traced = wg.Session(graph), wg.function(forward)
    return {
        "eager": on_arrays(both),
        "differentiated outside": on_arrays(lambda x, trips: both(x, trips, traced)),
        "not optimised": on_arrays(wg.function(both, optimize=False)),
        "explicit": lambda *arrays: session.run(fetches, dict(zip(ports, arrays, strict=True))),
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_every_way_agrees_with_pytorch(seed):
    program = RandomProgram(seed)
    ways = runners(program)
    for arrays in feeds(seed):
        wanted = expected(program, *arrays)
        for name, run in ways.items():
            assert_same(run(*arrays), wanted, name)
