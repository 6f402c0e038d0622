"""What a traced function does to Python's state happens at every call."""

import collections
import random
from types import SimpleNamespace

import numpy as np
import pytest
from graph.scenarios import Scenarios, around, batch, network

import wingrad as wg
from wingrad import nn

pytestmark = pytest.mark.usefixtures("device")

scenario = Scenarios()


@pytest.mark.parametrize("run", scenario, ids=lambda run: run.__name__)
def test_traced_as_eager(run):
    scenario.compare(run)


@scenario
def random_numbers_from_python_and_numpy(trace):
    random.seed(0)
    np.random.seed(0)
    generator, uniform = np.random.default_rng(0), random.random
    functions = [
        lambda x: x * np.random.beta(1, 1),
        lambda x: x * random.random(),
        lambda x: x * generator.normal(),
        lambda x: x * uniform(),
    ]
    return [around(trace(function)) for function in functions]


@scenario
def iterator(trace):
    batches = (batch(seed=seed) for seed in range(9))
    return around(trace(lambda x: x + next(batches)))


@scenario
def counters_that_are_read(trace):
    state, counts, log, array = SimpleNamespace(n=0), {"k": 0}, [], np.zeros(1)

    def by_attribute(x):
        state.n += 1
        return x * state.n

    def by_values(x):
        counts["k"] += 1
        return x * sum(counts.values())

    def by_length(x):
        log.append(1)
        return x * len(log)

    def by_array(x):
        array[0] += 1
        return x * float(array[0])

    return [around(trace(each)) for each in (by_attribute, by_values, by_length, by_array)]


@scenario
def added_and_then_assigned(trace):
    state = SimpleNamespace(offset=1)

    def shifted(x):
        x = x.clone()
        x += state.offset
        state.offset = 5
        return x

    return around(trace(shifted))


@scenario
def flags(trace):
    state = SimpleNamespace(is_odd=False, was_called=False)

    def alternate(x):
        state.is_odd, state.was_called = not state.is_odd, True
        return x * state.is_odd

    fast = trace(alternate)
    return around(fast, lambda: setattr(state, "was_called", False)), vars(state)


@scenario
def features_kept_by_hooks(trace):
    model, latest, all_of_them = network().eval(), {}, []
    model[0].register_forward_hook(lambda module, args, output: latest.update(first=output))
    fast, seen = trace(model), []
    for seed in range(4):
        fast(batch(seed=seed))
        seen.append(latest["first"])
    model[2].register_forward_hook(lambda module, args, output: all_of_them.append(output))
    return seen, around(fast), all_of_them


@scenario
def queue_of_tensors(trace):
    queue = collections.deque(maxlen=2)
    fast = trace(lambda x: (queue.append(x * 1), sum(queue))[1])
    return [fast(batch(seed=seed)) for seed in range(5)]


@scenario
def swapped_tensors(trace):
    state = SimpleNamespace(a=batch(seed=1), b=batch(seed=2))

    def swap(x):
        state.a, state.b = state.b, state.a
        return x * state.a

    return around(trace(swap))


@scenario
def tensor_that_grows(trace):
    rows = wg.zeros(1, 3)
    around(trace(lambda x: setattr(rows, "data", wg.cat([rows, x]))))
    return rows, rows.shape


@scenario
def layers_and_parameters_made_at_the_first_call(trace):
    class Lazy(nn.Module):
        def forward(self, x):
            if not hasattr(self, "layer"):
                self.layer, self.gain = nn.Linear(x.shape[1], 2), nn.Parameter(wg.ones(2))
            return self.layer(x) * self.gain

    module = Lazy()
    sum(around(trace(module))).sum().backward()
    return [parameter.grad for parameter in module.parameters()]


@scenario
def layer_made_at_every_call(trace):
    return around(trace(lambda x: nn.Linear(3, 2)(x)))


@scenario
def returned_array_that_the_caller_changes(trace):
    fast = trace(lambda x: (x, np.zeros(2)))
    fast(batch())[1].fill(5)
    return fast(batch())
