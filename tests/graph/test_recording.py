"""Python runs at each call and programs are reused; `pure=True` and built-in layers skip it."""

import gc
import os
import signal
import threading
import weakref
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from graph.scenarios import Scenarios, around, batch, count_traces, network
from onnx import TensorProto, helper

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn, optim
from wingrad.graph import ir

scenario = Scenarios()


@pytest.mark.parametrize("run", scenario, ids=lambda run: run.__name__)
def test_traced_as_eager(run, device):
    scenario.compare(run)


@scenario
def lists_and_objects_that_the_function_fills(trace):
    fast, given = trace(lambda xs: (xs.append(xs[-1] * 2), SimpleNamespace(y=-xs[0]))[1]), [batch()]
    return [fast(given).y for _ in range(3)], given


@scenario
def argument_that_is_also_found(trace):
    w = batch()
    fast = trace(lambda x: x.add_(1) * w)
    return fast(w), fast(batch(seed=1)), fast(w[1:2]), w


@scenario
def grad_cam_between_two_results(trace):
    body, head, x = nn.Linear(3, 5), nn.Linear(5, 2), batch()
    fast = trace(lambda x: (features := body(x).relu(), head(features) + features[:, :2]))
    features, logits = fast(x)
    (between,) = wg.autograd.grad(logits[:, 0].sum(), features)
    features, logits = fast(x)
    features.retain_grad()
    features.register_hook(lambda gradient: gradient * 3)
    (logits.sum() + features.sum()).backward()
    return between, features.grad, body.weight.grad


@scenario
def hooks_and_custom_gradients_see_the_python_of_their_time(trace):
    state, seen, x = SimpleNamespace(alpha=1.0), [], batch().requires_grad_()

    class Reverse(wg.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.sign = x.sign()
            return x * 1

        @staticmethod
        def backward(ctx, gradient):
            return -state.alpha * gradient * ctx.sign

    def model(x):
        h = Reverse.apply(x)
        h.register_hook(seen.append)
        return h.square().sum()

    fast = trace(model)
    for shift in range(4):
        loss, state.alpha = fast(x - shift / 2), state.alpha + 1
        loss.backward()
    return x.grad, seen


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x * k + (k + 1) / (x.abs() + k + 2),
        lambda x, k: x.long() + k,
        lambda x, k: x * (1e6 + k),
        lambda x, k: x.clone().fill_(k) + wg.full((3,), k / 2),
        lambda x, k: x + wg.tensor(np.full((2000, 1, 3), k, np.float32)),
        lambda x, k: x.clamp(max=k / 10).masked_fill(x > k / 20, k),
        lambda x, k: x * wg.tensor(k).item(),
        lambda x, k: x + wg.arange(k, k + 3),
    ],
)
def test_numbers_that_vary_become_inputs(function, device):
    fast = wg.function(function)
    with count_traces() as traces:
        for k in range(20):
            assert wg.allclose(fast(batch(), k), function(batch(), k))
    assert len(traces) <= 2


@pytest.mark.parametrize(
    "key", ["t", ":, t - 9", "None, 1, t : t + 3", "t : t + 5 : 2, 0", "..., 8 - t"]
)
def test_indices_that_vary_become_inputs(key, device):
    def run(trace):
        table, cache = batch(12, 12).requires_grad_(), wg.zeros(12, 12)

        @trace
        def step(t):
            place = eval(f"np.s_[{key}]", {"np": np, "t": t})
            cache[place] += table[place].detach()
            table[place].square().sum().backward()

        table.grad = wg.zeros(12, 12)
        for t in range(1, 8):
            step(t)
        return table.grad, cache

    with count_traces() as traces:
        scenario.compare(run)
    assert len(traces) == 2


def test_an_index_that_has_become_an_input_is_still_checked():
    fast = wg.function(lambda x, t: x[t] * 2)
    assert [fast(wg.arange(3), t).item() for t in (0, 1, -1)] == [0, 2, 4]
    with pytest.raises(wg.IndexingError, match="out of range"):
        fast(wg.arange(3), 3)


def test_python_runs_once_around_a_model_that_cannot_be_traced():
    node = helper.make_node("Expand", ["x", "shape"], ["y"])
    ports = [("x", TensorProto.FLOAT, [1]), ("shape", TensorProto.INT64, [1])]
    inputs = [helper.make_tensor_value_info(*port) for port in ports]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None])
    graph = helper.make_graph([node], "expand", inputs, [output])
    model = wg.onnx.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]))
    calls, count, w = [], wg.zeros(()), wg.ones(1, requires_grad=True)

    @wg.function
    def step(shape):
        calls.append(count.add_(1).clone())
        model(w * 2, shape).sum().backward()

    for size in (2, 3):
        step(wg.tensor([size]))
    assert ([each.item() for each in calls], w.grad.item()) == ([1, 2], 10)


def test_slices_of_a_dataset_and_tensors_that_are_replaced_share_a_program():
    data, state = batch(50, 4), SimpleNamespace(total=wg.zeros(()))

    @wg.function
    def add(x, y):
        state.total = state.total + (x * y).sum()

    with count_traces() as traces:
        for start in range(0, 50, 5):
            add(data[start : start + 5, :-1], data[start : start + 5, 1:])
    assert len(traces) == 2
    assert wg.allclose(state.total, (data[:, :-1] * data[:, 1:]).sum())


def test_a_call_that_matches_builds_nothing():
    model = network()
    optimizer = optim.Adam(model.parameters())
    step = wg.function(lambda x: optimizer.minimize(model(x).sum()))
    step(batch())
    with mock.patch.object(ir.Node, "__init__", side_effect=AssertionError):
        step(batch(seed=1))
    assert optimizer.state[model[0].weight]["step"] == 2


def test_a_counter_counts_every_call():
    class Counting(nn.Linear):
        total = 0

        def forward(self, x):
            self.total += len(x)
            return super().forward(x)

    model = Counting(3, 1)
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    step = wg.function(lambda x: optimizer.minimize(model(x).sum()))
    for _ in range(7):
        step(batch())
    assert model.total == 7 * 4


@pytest.mark.parametrize("pure", [False, True])
@pytest.mark.parametrize("is_taped", [False, True])
@pytest.mark.parametrize("library", [torch, np])
def test_another_librarys_array_is_taken_as_a_tensor(library, is_taped, pure):
    layer, given = nn.Linear(3, 2), library.ones((2, 3), dtype=library.float32)
    fast = wg.function(lambda x: (layer(x), x[0]), pure=pure)
    with wg.set_grad_enabled(is_taped):
        first = fast(given)
        given *= 2
        second = fast(given)
        given *= 2
    for (y, row), value in [(first, 1.0), (second, 2.0)]:
        assert wg.allclose(y, layer(wg.full((2, 3), value))) and row.tolist() == [value] * 3
    if is_taped:
        first[0].sum().backward()
        assert layer.weight.grad.tolist() == [[2] * 3] * 2


def test_a_buffer_that_the_function_refills():
    buffer = np.zeros(2, np.float32)
    held = wg.from_numpy(buffer)

    def total(take):
        return sum(buffer.fill(k) or take() * 1 for k in (1, 2, 3))

    assert wg.function(total)(lambda: wg.from_numpy(buffer)).tolist() == [6, 6]
    with pytest.raises(wg.GraphError, match="another library wrote"):
        wg.function(total)(lambda: held)


def test_a_pure_function_runs_its_python_once_for_each_kind_of_call():
    model, calls = network().eval(), []
    fast = wg.function(lambda x, k=1: (calls.append(k), model(x) * k)[1], pure=True)
    changes = [lambda: None, lambda: model[0].weight.data.mul_(2), model.train, model.eval]
    for change, count in zip(changes, [1, 1, 2, 3], strict=True):
        change()
        for seed in range(3):
            result = fast(batch(seed=seed))
        assert len(calls) == count
        assert model.training or wg.allclose(result, model(batch(seed=2)), atol=1e-6)
    assert wg.allclose(fast(batch(), 2), model(batch()) * 2, atol=1e-6)


@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_a_pure_step_trains_as_eager_mode_does(name):
    def run(trace):
        model, calls = network(), []
        optimizer = getattr(optim, name)(model.parameters(), lr=0.05)
        schedule = optim.lr_scheduler.StepLR(optimizer, 2, 0.5)

        def step(x):
            calls.append(1)
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        fast, losses = step if trace is not wg.function else trace(step, pure=True), []
        for seed in range(8):
            losses.append(fast(batch(seed=seed)))
            schedule.step()
            if seed % 2:
                optimizer.zero_grad()
        assert len(calls) == (2 if fast is not step else 8)  # with a `.grad`, and without
        return losses, model.state_dict()

    scenario.compare(run)


def test_a_pure_function_tells_its_argument_from_a_tensor_that_it_finds():
    w = batch()
    fast = wg.function(lambda x: x * w, pure=True)
    assert fast(w).equal(w * w) and fast(batch(seed=1)).equal(batch(seed=1) * w)


def test_a_pure_function_that_sets_a_hook_runs_again():
    w = wg.ones(2, requires_grad=True)
    fast = wg.function(lambda x: (a := x * w, a.retain_grad(), (a * 3).sum()), pure=True)
    for _ in range(3):
        a, _, loss = fast(wg.ones(2))
        loss.backward()
        assert a.grad.tolist() == [3, 3]


def test_a_pure_function_gets_parameters_as_they_are():
    rates = {nn.Parameter(wg.ones(2)): rate for rate in (0.25, 0.5)}
    fast = wg.function(lambda parameter: parameter.data.sub_(rates[parameter]), pure=True)
    for parameter in [*rates] * 2:
        fast(parameter)
    assert [parameter[0].item() for parameter in rates] == [0.5, 0]


def test_a_pure_function_that_keeps_a_tensor_runs_again():
    state = SimpleNamespace(total=wg.zeros(()))
    fast = wg.function(lambda x: setattr(state, "total", state.total + x), pure=True)
    around(fast, lambda: None, wg.ones(()))
    assert state.total == 4


@pytest.mark.parametrize("layer", [nn.Identity(), nn.Flatten(), nn.ReLU(inplace=True)])
def test_a_result_does_not_follow_the_callers_array(layer):
    fast, array = wg.function(layer), np.ones((1, 2, 2), np.float32)
    with wg.no_grad():
        results = around(fast, lambda: None, array)
    array *= 2
    assert [each.sum().item() for each in results] == [4] * 4


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("stage", ["recording", "compiling"])
def test_a_child_that_is_forked_while_another_thread_traces_can_call(stage):
    parent, is_inside, may_go_on = os.getpid(), threading.Event(), threading.Event()

    def pause(at):
        if at == stage and os.getpid() == parent:
            is_inside.set()
            may_go_on.wait()

    fast = wg.function(lambda x: (pause("recording"), x * 2)[1])
    with mock.patch(
        "wingrad.graph.running.compiling.optimize", lambda p: (pause("compiling"), p)[1]
    ):
        thread = threading.Thread(target=fast, args=[wg.ones(())])
        thread.start()
        is_inside.wait()
        if not (child := os.fork()):
            signal.alarm(20)
            try:
                os._exit(int(fast(wg.tensor(3.0))))
            finally:
                os._exit(1)
        may_go_on.set()
        thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6


def _use_in_a_trainer(model):
    data = [(batch(), wg.tensor([0, 1, 0, 1]))] * 2
    trainer = wg.Trainer(model, optim.Adam(model.parameters()), F.cross_entropy)
    trainer.fit(data, epochs=2, validation_data=data, verbose=False)
    trainer.evaluate(data)


def _use_with_gradients(model, pure=False):
    fast = wg.function(lambda x: model(x).detach() + model(x), pure=pure)
    for _ in range(3):
        fast(batch()).sum().backward()


@pytest.mark.parametrize(
    "use", [_use_in_a_trainer, _use_with_gradients, lambda model: _use_with_gradients(model, True)]
)
def test_a_dropped_model_is_freed_without_the_cycle_collector(use):
    gc.disable()
    try:
        for _ in range(2):
            model = nn.Sequential(nn.Linear(3, 9000), nn.BatchNorm1d(9000), nn.Linear(9000, 2))
            use(model)
            weight = model[0].weight
            held = [weakref.ref(each) for each in (model, weight, weight._data)]
            del model, weight
            assert [each() is None for each in held] == [True] * 3
    finally:
        gc.enable()
