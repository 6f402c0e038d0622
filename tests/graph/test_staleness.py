"""A traced function must notice whatever would change its result in eager mode.

Each scenario takes `trace`, and runs twice: with `wg.function`, and with nothing in its place.
"""

import argparse
import collections
import configparser
import contextvars
import copy
import dataclasses
import functools
import itertools
import os
import sys
import threading
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from graph.scenarios import Scenarios, around, batch, count_traces, network

import wingrad as wg
from wingrad import nn

scenario = Scenarios()
SCALE = 2.0


@pytest.mark.parametrize("run", scenario, ids=lambda run: run.__name__)
def test_traced_as_eager(run):
    scenario.compare(run)


def test_a_rebound_attribute_is_seen_and_equal_calls_trace_once():
    class Scale(nn.Module):
        w, calls = 2, 0

        def forward(self, x):
            self.calls += 1
            return x * self.w

    module = Scale()
    fast = wg.function(module)
    with count_traces() as traces:
        assert [fast(wg.tensor(1.0)).item() for _ in range(100)] == [2] * 100
    assert (len(traces), module.calls) == (1, 100)
    module.w = 3
    assert fast(wg.tensor(1.0)).item() == 3


def test_a_tally_of_calls_causes_no_new_trace():
    number, log, box, state = 0, [], [0], {"calls": 0, "scale": 2}

    @wg.function
    def double(x):
        nonlocal number
        number += 1
        log.append(x.shape)
        box[0] += 1
        state["calls"] += 1
        return x * state["scale"]

    with count_traces() as traces:
        for _ in range(5):
            double(batch())
    assert (number, len(log), box[0], state["calls"], len(traces)) == (5, 5, 5, 5, 1)


@scenario
def settings_outside_python(trace):
    parser = configparser.ConfigParser()
    parser["model"] = {"scale": "2"}
    fast = trace(lambda x: x * parser.getfloat("model", "scale") + int(os.environ["SHIFT"]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHIFT", "1")
        changes = [lambda: parser.set("model", "scale", "3"), lambda: patch.setenv("SHIFT", "5")]
        return [around(fast, change) for change in changes]


@scenario
def method_of_a_built_in_layer_that_is_replaced(trace):
    model, patched = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), pytest.MonkeyPatch()
    results = []
    for function in (model, lambda x: model(x)):
        with wg.no_grad(), patched.context() as patch:
            change = functools.partial(patch.setattr, nn.Tanh, "forward", lambda self, x: x * 2)
            results.append(around(trace(function), change))
    return results


@scenario
def code_beneath_a_built_in_layer_that_is_patched(trace):
    model, x, results = nn.Sequential(nn.Conv2d(1, 1, 1), nn.Linear(2, 2)), batch(1, 1, 2, 2), []
    places = [(nn.Conv2d, "_conv_forward"), (nn.Conv2d, "__call__")]
    places += [(nn.functional, "conv2d"), (nn.functional, "linear")]
    for (owner, name), function in itertools.product(places, (model, lambda x: model(x))):
        fast, old, scales = trace(function), getattr(owner, name), itertools.count(2)
        results.append(around(fast, lambda: None, x))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, name, lambda *a, old=old, by=scales: old(*a) * next(by))
            results.append(around(fast, lambda: None, x))
        results.append(fast(x))
        assert not wg.allclose(results[-1], results[-2][0])
    return results


def test_state_that_the_function_does_not_name_causes_no_new_trace():
    settings = SimpleNamespace(scale=2, epoch=0)
    fast = wg.function(lambda x: x * getattr(settings, "scale", 1) * np.sqrt(2.0))
    with count_traces() as traces:
        for settings.epoch in range(5):
            fast(wg.tensor(np.random.rand(3)))
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("layer", "name", "value"),
    [
        (nn.Dropout(0.1), "p", 0.8),
        (nn.LeakyReLU(), "negative_slope", 0.5),
        (nn.Softmax(1), "dim", 2),
        (nn.MaxPool2d(2), "stride", 1),
        (nn.AdaptiveAvgPool2d(1), "output_size", 2),
        (nn.Upsample(scale_factor=2), "scale_factor", 3),
        (nn.Flatten(), "start_dim", 2),
        (nn.Conv2d(3, 2, 3), "stride", (2, 2)),
        (nn.BatchNorm2d(3), "eps", 1.0),
        (nn.GroupNorm(1, 3), "num_groups", 3),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_changed_setting_of_a_layer_is_seen(layer, name, value):
    def run(trace):
        own = copy.deepcopy(layer)
        return around(trace(own), lambda: setattr(own, name, value), batch(2, 3, 6, 6))

    scenario.compare(run)


def _scaled(x):
    return x * SCALE


@scenario
def global_of_a_helper(trace):
    with pytest.MonkeyPatch.context() as patch:
        return around(trace(lambda x: _scaled(x)), lambda: patch.setitem(globals(), "SCALE", 3.0))


@scenario
def closure_variable(trace):
    scale = 2
    fast = trace(lambda x: x * scale)
    before = fast(batch())
    scale = 3
    return before, fast(batch())


@scenario
def rebound_tensor(trace):
    state = SimpleNamespace(w=batch(seed=1))
    return around(trace(lambda x: x * state.w), lambda: setattr(state, "w", batch(seed=2)))


@scenario
def containers(trace):
    nested, queue, names = {"a": [1, 2]}, collections.deque([1]), {"a"}
    user, ordered = collections.UserDict(k=1), collections.OrderedDict(a=1, b=2)
    fast = trace(
        lambda x: [x * k for k in (*nested["a"], *queue, len(names), user["k"], *ordered.values())]
    )
    changes = [
        lambda: nested["a"].reverse(),
        lambda: queue.append(3),
        lambda: names.add("b"),
        lambda: user.update(k=5),
        lambda: ordered.move_to_end("a"),
    ]
    return [around(fast, change) for change in changes]


@scenario
def numpy_array(trace):
    array = np.ones(3, np.float32)
    return around(trace(lambda x: x * wg.tensor(array)), lambda: array.fill(4))


@scenario
def memory_shared_with_numpy(trace):
    array = np.ones(3, np.float32)
    shared = wg.from_dlpack(array)
    return around(trace(lambda x: x * (shared * 2)), lambda: array.fill(4))


@scenario
def attributes_of_all_kinds_of_owner(trace):
    @dataclasses.dataclass(slots=True)
    class Slotted:
        k: int = 1

    class Plain:
        k = 1

    class Table(dict):
        pass

    owners = [Slotted(), Plain, Plain(), Table(), ModuleType("settings"), threading.local()]
    owners += [batch(), lambda: None]
    for owner in owners:
        owner.k = 1
    fast = trace(lambda x: [x * owner.k for owner in owners])
    return [around(fast, functools.partial(setattr, owner, "k", 3)) for owner in owners]


@scenario
def attribute_behind_a_property(trace):
    class Settings:
        hidden = 1
        scale = property(lambda self: self.hidden)

    settings = Settings()
    return around(trace(lambda x: x * settings.scale), lambda: setattr(settings, "hidden", 3))


@scenario
def attribute_with_a_computed_name(trace):
    settings = SimpleNamespace(scale4=1)
    fast = trace(lambda x: x * getattr(settings, f"scale{len(x)}"))
    return around(fast, lambda: setattr(settings, "scale4", 3))


@scenario
def attributes_through_vars(trace):
    options = argparse.Namespace(alpha=1)
    fast = trace(lambda x: wg.add(x, x, **vars(options)))
    return around(fast, lambda: setattr(options, "alpha", 3))


@scenario
def attribute_that_appears(trace):
    settings = SimpleNamespace()
    return around(trace(lambda x: x * getattr(settings, "k", 1)), lambda: setattr(settings, "k", 3))


@scenario
def attribute_of_an_argument(trace):
    settings = SimpleNamespace(k=1)
    return around(trace(lambda x, s: x * s.k), lambda: setattr(settings, "k", 3), batch(), settings)


@scenario
def method_of_a_dataclass_argument(trace):
    scales = [1]

    @dataclasses.dataclass
    class Sample:
        x: wg.Tensor

        def scaled(self):
            return self.x * scales[0]

    return around(trace(lambda s: s.scaled()), lambda: scales.insert(0, 3), Sample(batch()))


@scenario
def module_imported_inside(trace):
    def scaled(x):
        import scenario_settings

        return x * scenario_settings.k

    module = ModuleType("scenario_settings")
    module.k = 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)
        return around(trace(scaled), lambda: setattr(module, "k", 3))


@scenario
def context_variable(trace):
    scale = contextvars.ContextVar("scale")
    return around(trace(lambda x: x * scale.get(1)), lambda: scale.set(3))


@scenario
def partial_and_default_arguments(trace):
    first, second = [1], [1]
    fast = trace(functools.partial(lambda a, x, b=second: x * a[0] + b[0], first))
    return [around(fast, functools.partial(each.insert, 0, 3)) for each in (first, second)]


@scenario
def nested_traced_function(trace):
    scales = [1]
    inner = trace(lambda x: x * scales[0])
    return around(trace(lambda x: inner(x) + 1), lambda: scales.insert(0, 3))


@scenario
def changes_to_a_model(trace):
    return _changes_to_a_model(trace)


@scenario
def changes_to_layers_that_a_call_skips(trace):
    with wg.no_grad():
        return _changes_to_a_model(lambda model: trace(lambda x: model(x) + model[4].bias))


def _changes_to_a_model(trace):
    model, other = network(), network()
    fast = trace(model)
    changes = [
        model.eval,
        lambda: model[0].weight.data.mul_(2),
        lambda: model[1].running_mean.add_(1),
        lambda: model.load_state_dict(other.state_dict()),
        lambda: setattr(model[0], "bias", nn.Parameter(wg.ones(5))),
        lambda: model.__setitem__(2, nn.Tanh()),
        lambda: vars(model[1]).update(eps=0.25),
        lambda: setattr(model[2], "forward", lambda x: x * 2),
        lambda: model.append(nn.Sigmoid()),
        lambda: model._modules.update({"5": nn.Softplus()}),
        lambda: model[0]._parameters.update(bias=None),
        lambda: vars(model[1]).update(eps=0.5),
        lambda: model[4].register_forward_hook(lambda layer, args, y: y * 3),
        model.train,
    ]
    return [around(fast, change) for change in changes]


@scenario
def forward_hook_added_and_removed(trace):
    model = network().eval()
    fast = trace(model)
    before = fast(batch())
    handle = model[0].register_forward_hook(lambda module, args, output: output * 2)
    return before, around(fast, handle.remove)


@scenario
def gradient_hook_and_its_state(trace):
    w, scales = batch().requires_grad_(), [2]
    fast = trace(lambda x: wg.autograd.grad((w * x).sum(), w))
    hooked = around(fast, lambda: w.register_hook(lambda gradient: gradient * scales[0]))
    return hooked, around(fast, lambda: scales.insert(0, 3))


@scenario
def seeds_and_generators(trace):
    generator = wg.Generator()
    fast = trace(lambda x: x + wg.randn(3) + wg.rand(3, generator=generator))
    reseeded = around(fast, lambda: (wg.manual_seed(1), generator.manual_seed(2)))
    return reseeded, wg.rand(2)


@scenario
def seed_set_inside(trace):
    fast = trace(lambda: (wg.manual_seed(5), wg.randn(3))[1])
    return [(fast(), wg.rand(2)) for _ in range(3)]
