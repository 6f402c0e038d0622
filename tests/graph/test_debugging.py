"""What a user is told when a graph makes a NaN, or cannot do what Python does."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from graph.scenarios import batch, network

import wingrad as wg
from wingrad import nn, optim
from wingrad.errors import AutogradError, GraphError


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    (offset,) = (offset for offset, line in enumerate(lines) if text in line)
    return f"test_debugging.py:{first + offset}"


def roots_of_logarithms(x):
    logarithms = x.log()
    roots = logarithms.sqrt()
    return roots.nan_to_num().sum()


@pytest.mark.parametrize(("value", "op"), [(-1.0, "log"), (0.5, "sqrt")])
def test_the_first_nan_is_named_with_its_line(value, op):
    with wg.Graph() as graph:
        x = wg.placeholder(())
        y = roots_of_logarithms(x)
    session = wg.Session(graph, check_nan=True)
    fast = wg.function(roots_of_logarithms, check_nan=True)
    message = rf"'{op}' .*{line_of(roots_of_logarithms, f'.{op}()')}\) made a NaN"
    for run in (lambda value: session.run(y, {x: value}), lambda value: fast(wg.tensor(value))):
        assert float(run(np.e)) == pytest.approx(1)
        with pytest.raises(GraphError, match=message):
            run(value)


def test_a_nan_that_comes_in_is_blamed_on_its_source():
    model = network()
    fast = wg.function(model, check_nan=True)
    with pytest.raises(GraphError, match=r"argument 'input'.* holds a NaN"):
        fast(batch() * np.nan)
    model[4].bias.data.fill_(np.nan)
    with pytest.raises(GraphError, match=r"parameter '4.bias'.* holds a NaN"):
        fast(batch())


def test_a_nan_in_the_backward_pass_stops_it_before_any_update():
    w = wg.zeros(2, requires_grad=True)
    optimizer = optim.SGD([w], lr=1)
    loss = wg.function(lambda: (w.sqrt() * 0).sum(), check_nan=True)
    step = wg.function(lambda: optimizer.minimize(loss()), check_nan=True)
    for run in (step, lambda: loss().backward()):
        with pytest.raises(GraphError, match="made a NaN: div"):
            run()
    assert w.tolist() == [0, 0] and w.grad is None


def test_an_infinity_is_no_nan():
    fast = wg.function(lambda x: x.masked_fill(x < 0, -np.inf).softmax(0), check_nan=True)
    assert fast(wg.tensor([-1.0, 1.0])).tolist() == [0, 1]


@pytest.mark.parametrize("read", [bool, float, int, wg.Tensor.item, wg.Tensor.tolist])
def test_reading_a_traced_value_points_at_the_line(read):
    def branch(x):
        return x if read(x.sum()) else -x

    with pytest.raises(GraphError, match=f"{line_of(branch, 'read(')} needs the values"):
        wg.function(branch)(batch())
    with wg.Graph(), pytest.raises(GraphError, match=line_of(branch, "read(")):
        branch(wg.placeholder((2,)))


def test_what_a_failed_call_has_kept_has_values():
    state = SimpleNamespace(total=wg.zeros(()))

    @wg.function
    def add(x):
        state.total = state.total + x.sum()
        state.mean = x.mean()
        return x.item()

    with pytest.raises(GraphError):
        add(wg.ones(()))
    assert state.total.item() == state.mean.item() == 1


def test_a_placeholder_in_another_thread_says_where_it_was_made():
    def spread(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(wg.sin, x * 2).result()

    with pytest.raises(GraphError, match=f"{line_of(spread, 'x * 2')}.*own thread"):
        wg.function(spread)(batch())


@pytest.mark.parametrize(
    ("function", "pure", "message"),
    [
        (lambda xs: xs.append(xs[0]), True, "changes a list, dict or dataclass among"),
        (lambda xs: wg.Variable(0), False, "make it outside"),
        (lambda xs: xs[0].sum().backward(), False, "computed outside"),
    ],
)
def test_what_a_trace_cannot_do_raises(function, pure, message):
    with pytest.raises(GraphError, match=message):
        wg.function(function, pure=pure)([batch().requires_grad_() * 2])


def test_a_schedule_cannot_step_inside_a_pure_function():
    schedule = optim.lr_scheduler.StepLR(optim.SGD(network().parameters()), 1)
    with pytest.raises(GraphError, match="outside"):
        wg.function(schedule.step, pure=True)()


def test_a_second_derivative_from_outside_raises():
    x = batch().requires_grad_()
    with pytest.raises(AutogradError, match="take it inside"):
        wg.autograd.grad(wg.function(lambda x: x.sum())(x), x, create_graph=True)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, k: nn.functional.leaky_relu(x, k / 20), "the op leaky_relu"),
        (lambda x, k: nn.Linear(3, 1)(x), "a tensor that it finds"),
    ],
)
def test_tracing_at_every_call_warns_with_the_reason(function, reason):
    fast = wg.function(function)
    with pytest.warns(UserWarning, match=reason) as warnings:
        for k in range(12):
            fast(batch(), k)
    assert [warning.filename for warning in warnings] == [__file__]
