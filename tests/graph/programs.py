"""Programs made from small functions, for the tests of the optimiser and the executor."""

from collections import Counter

import numpy as np

import wingrad as wg
from wingrad.graph.ir import Operation


def normal(*shape, seed=0):
    return wg.tensor(np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32))


def kernel(outputs, inputs, size=3, seed=0):
    return normal(outputs, inputs, size, size, seed=seed) / (size * inputs**0.5)


def assert_same(actual, expected):
    if isinstance(expected, wg.Tensor):
        actual, expected = [actual], [expected]
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), 2e-5, 2e-5, strict=True)


def optimized(function, *arguments):
    """The optimised program of a call, whose results are checked against eager mode's."""
    traced = wg.function(function)
    with wg.no_grad():
        for _ in range(2):  # the second run finds the leavings of the first in its arena
            assert_same(traced(*arguments), function(*arguments))
        return traced.graph(*arguments)


def steps(program):
    """The nodes that each run computes."""
    return [node for node in program.nodes if isinstance(node, Operation) and not node.is_stable]


def kinds(program):
    return Counter(node.kind for node in steps(program))
