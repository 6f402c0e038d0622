"""Running the same story with and without `wg.function`."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

import wingrad as wg
from wingrad import nn
from wingrad.graph.tracing import calls


class Scenarios(list):
    """A decorator that collects functions of `trace`."""

    def __call__(self, run):
        self.append(run)
        return run

    @staticmethod
    def compare(run):
        outcomes = []
        for trace in (wg.function, lambda function: function):
            wg.manual_seed(0)
            outcomes.append(_leaves(run(trace)))
        assert outcomes[1]
        for actual, expected in zip(*outcomes, strict=True):
            assert (actual is None) == (expected is None)
            if expected is not None:
                np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


def _leaves(tree):
    if isinstance(tree, dict | list | tuple):
        children = tree.values() if isinstance(tree, dict) else tree
        return [leaf for child in children for leaf in _leaves(child)]
    return [tree.detach().numpy() if isinstance(tree, wg.Tensor) else tree]


def around(function, change=lambda: None, *args):
    """The results of two calls before `change`, and of two after it."""
    args = args or (batch(),)
    results = [function(*args), function(*args)]
    change()
    return [*results, function(*args), function(*args)]


def batch(*shape, seed=0):
    return wg.tensor(np.random.default_rng(seed).standard_normal(shape or (4, 3), np.float32))


def network():
    # A bias before a batch norm has a gradient of pure rounding, which Adam would magnify.
    first = nn.Linear(3, 5, bias=False)
    return nn.Sequential(first, nn.BatchNorm1d(5), nn.ReLU(), nn.Dropout(0.3), nn.Linear(5, 2))


@contextmanager
def count_traces():
    """Gives a list with one entry for each trace that is made."""
    with mock.patch.object(calls, "Trace", wraps=calls.Trace) as trace:
        yield trace.call_args_list
