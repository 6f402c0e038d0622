"""Traced functions as CUDA graphs."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from devices import require_shim

import wingrad as wg
from wingrad import nn
from wingrad.graph.running import executor, gpu

pytestmark = pytest.mark.gpu


def network(*more):
    convolutions = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, bias=False)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
    return nn.Sequential(*convolutions, nn.ReLU(), nn.MaxPool2d(2), *more, *head)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.detach().cpu().numpy(), expected.detach().numpy(), 1e-4, 1e-5)


@wg.no_grad()
def test_replays_follow_inputs_and_weights_and_leave_earlier_results():
    model = network().eval()
    there = copy.deepcopy(model).cuda()
    traced, pairs = wg.function(there), []
    for call in range(8):
        if call == 4:
            model[0].weight.mul_(2)
            there[0].weight.mul_(2)
        x = wg.randn(1, 3, 9, 9)
        pairs.append((traced(x.cuda()), model(x)))
    for pair in pairs:
        assert_close(*pair)


@wg.no_grad()
def test_inference_is_one_graph_between_two_copies():
    cupy, traced = require_shim(), wg.function(network().eval().cuda())
    x = wg.randn(1, 3, 9, 9, device="cuda")
    for _ in range(3):
        cupy.launches.clear()
        cupy.transfers.clear()
        traced(x)
    assert (cupy.launches, cupy.transfers) == (["copy_each", "graph", "copy_each"], [])


@wg.no_grad()
def test_a_capture_that_ran_out_of_memory_is_tried_again(monkeypatch):
    cupy, traced = require_shim(), wg.function(network().eval().cuda())
    x = wg.randn(1, 3, 9, 9, device="cuda")
    traced(x)
    with monkeypatch.context() as short, pytest.raises(wg.cuda.OutOfMemoryError):
        short.setattr(cupy, "CAPACITY", 0)
        traced(x)
    for _ in range(25):
        cupy.launches.clear()
        traced(x)
    assert "graph" in cupy.launches


def test_a_traced_module_stays_traced_when_it_moves():
    traced = wg.function(nn.Linear(2, 2))
    assert traced.cuda() is traced and traced.weight.is_cuda


def training(model, make_optimizer, wrap):
    optimizer = make_optimizer(model.parameters())
    schedule = wg.optim.lr_scheduler.ExponentialLR(optimizer, 0.7)

    @wrap
    def descend(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    def step(x, y):
        loss = descend(x, y)
        schedule.step()
        return loss

    return step


def sgd(weights):
    return wg.optim.SGD(weights, 0.1, momentum=0.9)


def test_a_replayed_step_trains_as_the_cpu_does_under_a_schedule():
    model = network()
    there = copy.deepcopy(model).cuda()
    eager, traced = training(model, sgd, lambda f: f), training(there, sgd, wg.function)
    for _ in range(6):
        x, y = wg.randn(4, 3, 9, 9), wg.randint(4, (4,))
        assert_close(traced(x.cuda(), y.cuda()), eager(x, y))
    for pair in zip(there.state_dict().values(), model.state_dict().values(), strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("make_optimizer", [sgd, wg.optim.AdamW])
def test_a_step_with_dropout_is_one_graph(make_optimizer):
    cupy, step = require_shim(), training(network(nn.Dropout()).cuda(), make_optimizer, wg.function)
    x, y = wg.randn(4, 3, 9, 9, device="cuda"), wg.randint(4, (4,), device="cuda")
    for _ in range(5):
        cupy.launches.clear()
        cupy.transfers.clear()
        step(x, y)
    assert cupy.launches == ["copy_each", "graph", "copy_each"]
    assert len(cupy.transfers) <= 3 and all(way == "up" for way, _ in cupy.transfers)


def test_each_replay_draws_the_random_numbers_that_eager_code_would():
    def noisy(x):
        return nn.functional.dropout(x.sin() + wg.randn_like(x)).cos().cumsum(0)

    x, runs = wg.ones(50, device="cuda"), []
    for run in (noisy, wg.function(noisy)):
        wg.manual_seed(3)
        runs.append([run(x).tolist() for _ in range(4)])
    assert runs[0][2] != runs[0][3]
    np.testing.assert_allclose(*runs, atol=1e-5)


def test_a_replay_reports_a_bad_index():
    traced = wg.function(lambda x, i: x.sin()[i].cos().cumsum(0).exp())
    x = wg.ones(3, device="cuda")
    for _ in range(3):
        traced(x, wg.tensor([1], device="cuda")).cpu()
    with pytest.raises(wg.IndexingError, match="index 5"):
        traced(x, wg.tensor([5], device="cuda")).cpu()


def test_a_session_feeds_and_trains_a_variable_on_the_gpu():
    with wg.Graph() as graph:
        x, weight = wg.placeholder((None, 2), device="cuda"), wg.Variable([1.0, 2.0], device="cuda")
        step = wg.optim.SGD([weight], 0.25).minimize((x @ weight).sum())
    session = wg.Session(graph)
    for _ in range(4):
        session.run(step, {x: [[1, 3]]})
    assert weight.is_cuda and weight.tolist() == [0, -1]


def test_a_feed_that_is_on_the_gpu_stays_there():
    cupy, given = require_shim(), wg.ones(100, device="cuda")
    with wg.Graph() as graph:
        x = wg.placeholder((100,), device="cuda")
        total = x.sum()
    cupy.transfers.clear()
    assert wg.Session(graph).run(total, {x: given}) == 100
    assert all(size < 400 for _, size in cupy.transfers)


def test_threads_share_graphs_and_emptying_the_cache_drops_them():
    model = network().eval()
    traced = wg.function(copy.deepcopy(model).cuda())
    inputs = [wg.randn(1 + i % 2, 3, 9, 9) for i in range(24)]

    @wg.no_grad()
    def check(position):
        assert_close(traced(inputs[position].cuda()), model(inputs[position]))
        if position == 12:
            wg.cuda.empty_cache()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, range(len(inputs))))


@wg.no_grad()
def test_a_replay_keeps_its_addresses_while_its_function_is_captured_again(monkeypatch):
    from wingrad.backends.cuda import replay

    model, x, other = network().eval(), wg.randn(1, 3, 9, 9), wg.randn(1, 3, 9, 9).cuda()
    traced, copy_each = wg.function(copy.deepcopy(model).cuda()), replay._copy_each
    for _ in range(3):
        traced(other)

    def as_if_interrupted(*arguments):
        monkeypatch.undo()
        wg.cuda.empty_cache()
        traced(other)
        copy_each(*arguments)

    monkeypatch.setattr(replay, "_copy_each", as_if_interrupted)
    assert_close(traced(x.cuda()), model(x))
    assert replay._copy_each is copy_each


@wg.no_grad()
def test_a_first_run_leaves_the_program_that_other_threads_read(monkeypatch):
    orders = {}

    def noting(program):
        orders[program] = program.nodes.copy()
        return gpu.GpuExecutable(program)

    monkeypatch.setattr(executor, "GpuExecutable", noting)
    wg.function(lambda x, y: ((x + 1).sum(), (y * 2).sum()))(wg.ones(3).cuda(), wg.ones(3))
    assert orders
    assert all(program.nodes == order for program, order in orders.items())
