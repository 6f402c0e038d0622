"""The native engine: what it fuses, what a new size costs, and how a run ends."""

import _thread
import random
import sys
import threading

import numpy as np
import pytest
import torch
from graph.launches import Recorded, launches_of
from graph.programs import assert_same, kinds, normal, optimized, steps

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn, optim

X, Y = normal(2, 16, 6, 6), normal(2, 16, 6, 6, seed=1)
SHAPES = [(3, 5, 37), (5, 37), (37,), (3, 1, 1), (5, 1), ()]
UNARY = [
    lambda api, x: x.tanh(),
    lambda api, x: x.relu(),
    lambda api, x: -x,
    lambda api, x: x * 0.5 + 1,
    lambda api, x: (x.abs() + 1).log(),
    lambda api, x: x.sin(),
    lambda api, x: x.atan(),  # it has no native function, and so parts two runs
    lambda api, x: x * (x > 0.1).to(x.dtype),
    lambda api, x: x.sum(-1, keepdim=True) / 9 if x.ndim else x,
    lambda api, x: x.mT.sigmoid().mT if x.ndim > 1 else x,
]
BINARY = [
    lambda api, a, b: a + b,
    lambda api, a, b: a * b.tanh(),
    lambda api, a, b: a - b.cos(),
    lambda api, a, b: a / (b * b + 1),
    lambda api, a, b: api.where(a > 0.1, a, b),
]


def random_arithmetic(seed, api, *inputs):
    draw, values = random.Random(seed), list(inputs)
    for _ in range(draw.choice([3, 12, 70])):
        a, b = draw.choice(values[-3:]), draw.choice(values)
        is_unary = draw.random() < 0.5
        values.append(draw.choice(UNARY)(api, a) if is_unary else draw.choice(BINARY)(api, a, b))
    results = [values[-1], *draw.sample(values[len(inputs) :], 2)]
    total = sum(each.sin().sum() for each in (*results, *inputs))
    return [*results, *api.autograd.grad(total, inputs)]


@pytest.mark.parametrize("seed", range(40))
def test_fused_arithmetic_and_its_gradients_agree_with_pytorch(seed):
    arrays = [normal(*shape, seed=seed + i).numpy() for i, shape in enumerate(SHAPES)]
    tensors = [wg.tensor(each, requires_grad=True) for each in arrays]
    doubles = [torch.tensor(each).double().requires_grad_() for each in arrays]
    actual = wg.function(lambda *inputs: random_arithmetic(seed, wg, *inputs))(*tensors)
    for ours, right in zip(actual, random_arithmetic(seed, torch, *doubles), strict=True):
        right = right.detach().numpy()
        np.testing.assert_allclose(ours.detach().numpy(), right, atol=3e-5 * (1 + abs(right).max()))


def test_broadcasts_casts_and_a_reduction_are_one_launch():
    def masked_total(x, y, scale):
        return (wg.where(x > y, x * scale, (y > 0).float()).exp() - 1).sum((2, 3))

    assert launches_of(masked_total, X, Y, normal(16, 1, 1)).kernels == ["reduce"]


def test_a_value_that_is_also_read_later_is_a_second_result():
    def both(x, y):
        inner = (x * y).tanh()
        return (inner + 1).exp(), inner

    assert launches_of(both, X, Y).kernels == ["map"]


def test_a_small_value_is_not_computed_again_for_each_element():
    found = steps(optimized(lambda x, s: x * (s * s).exp() + 1, X, normal(16, 1, 1)))
    assert [str(node.attrs["formula"]) for node in found] == ["mul+exp", "mul+add"]


def test_any_run_becomes_the_epilogue_of_a_product():
    first, second, scale = nn.Linear(6, 40), nn.Linear(6, 40), normal(40)

    @wg.no_grad()
    def gated(x):
        return F.mish(first(x)) * second(x) * scale

    found = kinds(optimized(gated, X))
    del found["reshape"]
    assert found == {"fused_matmul": 2}


def test_views_launch_nothing():
    def views(x):
        return x.permute(0, 2, 3, 1)[:, 1:, ::2].unflatten(3, (2, 8)).flip(1)[0].exp()

    assert launches_of(views, X).kernels == ["map"]


def test_a_training_step_has_no_host_step_between_its_layers():
    model = nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.GELU(), nn.MaxPool2d(2))
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    step = wg.function(lambda x: optimizer.minimize(model(x).square().mean()))
    step(X)
    with Recorded() as recorded:
        step(X)
    large = [name for name, site in recorded if any(spec.ndim == 4 for spec in site.specs)]
    assert large and "python" not in large


def test_python_does_nothing_for_each_node():
    def calls_of(depth):
        function = wg.function(nn.Sequential(*[nn.Softmax(1), nn.Tanh()] * depth))
        function(X)
        calls = []
        sys.setprofile(lambda *event: calls.append(event[1]))
        try:
            function(X)
        finally:
            sys.setprofile(None)
        return len(calls)

    assert calls_of(100) - calls_of(2) < 10


def test_one_recording_serves_all_sizes():
    model = nn.Sequential(nn.Conv1d(16, 32, 1), nn.SiLU(), nn.MaxPool1d(2), nn.Conv1d(32, 8, 1))

    def network(x):
        y = model(x).mT
        return (y @ y.mT).softmax(-1)[:, 1:].reshape(x.shape[0], -1).mean(1)

    with wg.Graph() as graph:
        y = network(x := wg.placeholder(("batch", 16, "length")))
    with wg.Session(graph) as session, wg.no_grad(), Recorded() as recorded:
        for length in range(6, 200, 7):
            given = normal(2 + length % 3, 16, length)
            assert_same(wg.tensor(session.run(y, {x: given})), network(given))
    assert recorded.routines == 1


def test_a_size_that_does_not_fit_is_blamed_on_its_node_after_sizes_that_did():
    with wg.Graph() as graph:
        a, b = wg.placeholder((None, None)), wg.placeholder((None, None))
        results = {"matmul": a @ b, "add": a + b, "slice": a[2] * 2, "cat": wg.cat([a, b])}
    with wg.Session(graph) as session:
        for name, result in results.items():
            session.run(result, {a: np.ones((3, 3)), b: np.ones((3, 3))})
            with pytest.raises(wg.WingradError, match=f"in node '{name}"):
                session.run(result, {a: np.ones((2, 4)), b: np.ones((3, 5))})


def test_an_input_may_lie_differently_at_each_call():
    function = wg.function(lambda x: (x * 2).softmax(1).flatten(1))
    for order in [(0, 1, 2, 3), (0, 2, 3, 1), (3, 2, 1, 0), (0, 1, 2, 3)]:
        laid_out = X.numpy().transpose(order).copy().transpose(np.argsort(order))
        for array in (laid_out, laid_out[::-1], np.broadcast_to(laid_out[:1], X.shape)):
            x = wg.from_dlpack(array) if array.flags.writeable else wg.tensor(array)
            assert_same(function(x), (x * 2).softmax(1).flatten(1))


def test_ctrl_c_stops_a_run_between_its_launches():
    def products(x):
        for _ in range(repeats):
            x = x @ x
        return x

    repeats, x = 3000, wg.eye(1024)  # minutes of work, were it not interrupted
    started, function = threading.Event(), wg.function(products)

    def note_the_start(frame, event, _):
        if (
            event == "call"
            and frame.f_code.co_name == "run"
            and "routine" in frame.f_code.co_filename
        ):
            started.set()

    interrupter = threading.Thread(target=lambda: started.wait() and _thread.interrupt_main())
    interrupter.start()
    sys.setprofile(note_the_start)
    try:
        with pytest.raises(KeyboardInterrupt):
            function(x)
    finally:
        sys.setprofile(None)
        started.set()
        interrupter.join()
    repeats = 2
    assert_same(function(x), x)


def test_a_division_by_zero_within_a_fused_run_is_explained():
    with pytest.raises(wg.ArgumentError, match="integer division by zero"):
        wg.function(lambda a, b: (a + 1) // (b - 1) * 2)(wg.arange(9), wg.arange(9))
