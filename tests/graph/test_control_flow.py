"""`wg.cond` and `wg.while_loop`: the same eagerly, in traced functions and in explicit graphs."""

import gc
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from unittest import mock

import numpy as np
import pytest
from graph.scenarios import Scenarios, around, batch, count_traces, network

import wingrad as wg
from wingrad import nn, optim
from wingrad.graph.control import loops, nodes
from wingrad.graph.running.compiling import Options

pytestmark = pytest.mark.usefixtures("device")

scenario = Scenarios()
Pair = namedtuple("Pair", "first second")


def each_way(function, *args):
    return [function(wg.tensor(p), *args) for p in (True, False, False, True)]


def repeat(count, step, *state):
    return wg.while_loop(lambda i, *_: i < count, lambda i, *s: (i + 1, *step(*s)), (0, *state))[1:]


def gradients_of(loss, *tensors):
    found = wg.autograd.grad(loss, tensors, allow_unused=True)
    return [wg.zeros_like(x) if g is None else g for x, g in zip(tensors, found, strict=True)]


def leaf(*shape, seed=0):
    return batch(*shape, seed=seed).requires_grad_()


@pytest.mark.parametrize("run", scenario, ids=lambda run: run.__name__)
def test_traced_as_eager(run):
    scenario.compare(run)


@scenario
def nested_results_and_operands(trace):
    def then(x, more):
        return {"a": Pair(x * 2, [more["y"]]), "b": None, "c": 3}

    def otherwise(x, more):
        return {"a": Pair(more["y"] - x, [x.exp()]), "b": None, "c": 3}

    fast = trace(lambda p, x, y: wg.cond(p, then, otherwise, (x, {"y": y})))
    return each_way(fast, batch(), batch(seed=1))


@scenario
def lone_tensors_and_numbers_as_predicates(trace):
    def function(p, x):
        y = wg.cond(p.reshape(1, 1).float(), wg.sin, wg.cos, x)
        y = wg.cond(x.shape[0] > 2, lambda: y + 1, lambda: y.item())
        return wg.while_loop(lambda z: z.abs().sum() < 100, lambda z: z * 2, y)

    return each_way(trace(function), batch())


@scenario
def nested_state(trace):
    def body(i, pair, rest):
        return i + 1, Pair(pair.second, pair.first + pair.second), {"seen": 1.5, "none": None}

    def function(n):
        state = (0, Pair(wg.tensor(0), wg.tensor(1)), {"seen": 0.0, "none": None})
        return wg.while_loop(lambda i, *_: i < n, body, state)

    fast = trace(function)
    return [fast(wg.tensor(n)) for n in (0, 1, 10, -3)]


@scenario
def gradients_reach_operands_and_layers(trace):
    first, second, x = nn.Linear(3, 2), nn.Linear(3, 2), leaf()
    fast = trace(lambda p, x: wg.cond(p, first, lambda x: second(x * x).tanh(), (x,)))
    weights = [*first.parameters(), *second.parameters()]
    return [gradients_of(y.square().sum(), x, *weights) for y in each_way(fast, x)]


@scenario
def a_training_step_with_a_loop(trace):
    layer = nn.Linear(3, 3)
    optimizer = optim.SGD(layer.parameters(), lr=0.1)

    @trace
    def step(n, x):
        optimizer.zero_grad()
        (y,) = repeat(n, lambda h: (layer(h).tanh() + x,), wg.zeros_like(x))
        loss = y.square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return [step(wg.tensor(n), batch()) for n in (3, 1, 5, 2)], layer.weight


@scenario
def a_loop_reads_what_follows_from_weights_that_are_trained(trace):
    weight = (batch(3, 3) / 2).requires_grad_()
    optimizer = optim.SGD([weight], lr=0.5)

    @trace
    def step(x):
        optimizer.zero_grad()
        derived = weight.tanh()
        (y,) = repeat(3, lambda h: ((h @ derived.T).sin(),), x)
        y.square().mean().backward()
        optimizer.step()
        return y.detach()

    return [step(batch()) for _ in range(4)]


@scenario
def the_other_branch_makes_no_nan_and_no_error(trace):
    def function(x, index):
        y = wg.cond((x > 0).all(), lambda: x.log() + x[index], lambda: x * 2)
        return y, gradients_of(y.sum(), x)

    return trace(function)(wg.tensor([0.0, -1.0], requires_grad=True), wg.tensor([7, 7]))


@scenario
def a_state_that_only_the_test_reads_makes_no_nan(trace):
    def function(a):
        def body(x, error):
            following = (x + a / x) / 2
            return following, (following - x).square().sqrt()

        root, _ = wg.while_loop(lambda x, error: error > 0, body, (a, 1.0))
        return root, gradients_of(root, a)

    return trace(function)(wg.tensor(4.0, requires_grad=True))


class Reversed(wg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -3 * gradient


@scenario
def detach_hooks_and_custom_gradients(trace):
    scale = wg.tensor(0.5)

    def step(h):
        h = Reversed.apply(h) * h.detach().cos()
        h.register_hook(lambda gradient: gradient * scale)
        with wg.no_grad():
            offset = h.sin()
        return (h + offset,)

    x = leaf()
    fast = trace(lambda p, x: wg.cond(p, lambda: repeat(2, step, x), lambda: step(x))[0])
    return [gradients_of(y.sum(), x) for y in each_way(fast, x)]


@scenario
def second_derivatives(trace):
    def function(p, x, w):
        def step(h):
            return (wg.cond(p, lambda: (h * w).sin(), lambda: h * h * w),)

        (y,) = repeat(3, step, x)
        first = wg.autograd.grad(y.sum(), [x, w], create_graph=True)
        return gradients_of(first[0].square().sum() + first[1].sum(), x, w)

    return each_way(trace(function), (batch() / 2).requires_grad_(), leaf(3, seed=1))


@scenario
def gradient_descent_inside_a_loop(trace):
    def function(x, target):
        slope = wg.grad(lambda x: (x - target).square().sum())
        (y,) = repeat(4, lambda x: (x - 0.1 * slope(x),), x)
        return y, gradients_of(y.square().sum(), x, target)

    return trace(function)(leaf(), leaf(seed=1))


@scenario
def branches_of_different_sizes(trace):
    x = leaf()
    fast = trace(lambda p, x: wg.cond(p, lambda: x[:1] * 2, lambda: wg.cat([x, x.sin()])).exp())
    return [(y, gradients_of(y.sum(), x)) for y in each_way(fast, x)]


@scenario
def a_state_that_grows(trace):
    def function(n, x, w):
        (y,) = repeat(n, lambda rows: (wg.cat([rows, (rows.mean(0, keepdim=True) * w).sin()]),), x)
        return y, gradients_of(y.square().sum(), x, w)

    fast = trace(function)
    return [fast(wg.tensor(n), leaf(), leaf(3, seed=1)) for n in (3, 0, 1)]


@scenario
def a_branch_writes_to_tensors_from_outside(trace):
    count = wg.zeros(2)

    def function(p, x):
        y = x * 2

        def then():
            count[0] += 1
            y.mul_(x)

        wg.cond(p, then, lambda: None)
        return y, gradients_of(y.sum(), x)

    return each_way(trace(function), leaf()), count


@scenario
def a_loop_writes_to_its_state_and_to_tensors_from_outside(trace):
    total, start = wg.zeros(3), wg.tensor(0)

    def body(i, rows):
        total.add_(1)
        rows[i] = total
        i += 1
        return i, rows

    fast = trace(lambda n: wg.while_loop(lambda i, _: i < n, body, (start, wg.zeros(4, 3))))
    return [fast(wg.tensor(n)) for n in (2, 0, 4)], total, start


@scenario
def random_numbers_and_batch_statistics(trace):
    model, x = network(), leaf()

    def function(p, x):
        def step(total):
            return (total + wg.cond(p, model, lambda x: x[:, :2] * wg.rand(2), (x,)),)

        return repeat(3, step, wg.zeros(4, 2))[0] + wg.rand(1)

    results = each_way(trace(function), x)
    gradients = [gradients_of(y.square().sum(), x, model[0].weight) for y in results]
    return results, gradients, model.state_dict()


@scenario
def a_pure_function_notices_a_layer_in_a_branch(trace):
    model = network()

    def function(x):
        return wg.cond(x.sum() < 100, model, lambda x: x[:, :2], (x,))

    return around(trace(function, pure=True) if trace is wg.function else function, model.eval)


@scenario
def weights_that_change_between_calls(trace):
    layer = nn.Linear(3, 3).requires_grad_(False)
    fast = trace(lambda x: repeat(2, lambda h: (layer(h) * layer.bias.exp(),), x))
    return around(fast, lambda: [layer.weight.mul_(2), layer.bias.add_(1)])


@scenario
def views_from_outside_that_are_behind(trace):
    def function(p, x):
        y = x.clone()
        row = y[0]
        y += 1
        return wg.cond(p, lambda: row * 2, lambda: row * 3) + row

    return each_way(trace(function), batch())


def test_a_body_that_is_recorded_again_is_not_compiled_again():
    layer, scale = nn.Linear(3, 3), 1.0

    @wg.function
    def fast(p, x):
        def step(h):
            return (wg.cond(p, lambda: layer(h) * scale, lambda: h[:2].repeat(2, 1)),)

        return repeat(2, step, x)[0]

    def call(p):
        y = fast(wg.tensor(p), batch())
        y.sum().backward()
        return y

    for scale in (1.0, 2.0, 3.0):  # noqa: B007
        call(True), call(False)
    with count_traces() as traces, compilations() as compile:
        scale = 4.0
        call(False)
        assert wg.allclose(call(True), layer(layer(batch()) * 4) * 4, atol=1e-5)
    assert not traces and not compile.called


def compilations():
    return mock.patch.object(Options, "compile", autospec=True, side_effect=Options.compile)


def test_a_new_size_needs_no_new_program():
    layer = nn.Linear(3, 3)

    def function(p, x):
        def step(h):
            return (
                wg.cond(p, lambda: layer(h) - h.mean(0), lambda: h.reshape(-1).sin().view_as(h)),
            )

        y = repeat(2, step, x)[0]
        return y, *gradients_of(y.square().sum(), x, layer.weight)

    def check(*sizes):
        for rows, p in product(sizes, (True, False)):
            inputs = wg.tensor(p), leaf(rows, 3)
            for actual, expected in zip(fast(*inputs), function(*inputs), strict=True):
                assert wg.allclose(actual, expected, atol=1e-4)

    fast = wg.function(function)
    check(4, 9, 5, 17, 6)
    with compilations() as compile:
        check(11, 7, 30)
    assert not compile.called


def test_equal_bodies_on_other_weights_each_keep_what_they_derive():
    def traced_twins():
        twins = [nn.Linear(3, 3) for _ in "ab"]
        return wg.function(lambda x: [repeat(2, lambda h, f=f: (f(h),), x) for f in twins])

    functions = [traced_twins(), traced_twins()]
    programs = [function.graph(batch()) for function in functions]
    bodies = [node.attrs["body"] for each in programs for node in each.nodes if node.kind == "loop"]
    assert len(set(bodies)) == 4
    assert [value.node.is_stable for value in bodies[0].program.inputs].count(True) == 2


def test_a_graph_has_one_node_for_a_long_loop(device):
    trips = 100_000 if device == "cpu" else 100
    fast = wg.function(lambda x: repeat(trips, lambda x: (x + 1,), x)[0])
    kinds = [node.kind for node in fast.graph(wg.tensor(0.0)).nodes]
    assert kinds.count("loop") == 1 and len(kinds) < 12
    assert fast(wg.tensor(0.0)).item() == trips


@pytest.mark.parametrize("trace", [wg.function, lambda function: function])
def test_a_loop_that_does_not_end_is_refused(trace, monkeypatch):
    for module in (loops, nodes):
        monkeypatch.setattr(module, "MOST_TRIPS", 50)
    fast = trace(lambda n: wg.while_loop(lambda i: i < n, lambda i: i + 1, (wg.tensor(0),))[0])
    assert fast(wg.tensor(50)).item() == 50
    with pytest.raises(wg.GraphError, match="at most 50 trips"):
        fast(wg.tensor(51))


def test_an_explicit_graph_takes_any_size_and_has_gradients():
    layer = nn.Linear(3, 3)

    def forward(x, n):
        def step(h):
            return (
                wg.cond(h.sum() > 0, lambda: layer(h).tanh(), lambda: h + wg.ones(x.shape[0], 1)),
            )

        y = repeat(n, step, x)[0]
        return [y, *gradients_of(y.square().sum(), x, layer.weight)]

    with wg.Graph() as graph:
        x, n = wg.placeholder(("batch", 3)), wg.placeholder((), wg.int64)
        fetches = forward(x, n)
    session = wg.Session(graph)
    for rows, trips in ((4, 3), (1, 0), (7, 5)):
        given = leaf(rows, 3, seed=rows)
        results = session.run(fetches, {x: given.detach().numpy(), n: trips})
        for actual, expected in zip(results, forward(given, trips), strict=True):
            np.testing.assert_allclose(actual, expected.detach().numpy(), 1e-4, 1e-5)


def test_a_node_is_added_outside_the_with_block():
    with wg.Graph() as graph:
        x = wg.placeholder(())
    y = wg.cond(x > 0, wg.sqrt, wg.neg, (x,))
    (z,) = wg.while_loop(lambda z: z < 10, lambda z: z * 3, (y,))
    fetches, session = [z, *wg.gradients(z, x)], wg.Session(graph)
    assert session.run(fetches, {x: 4}) == [18, 2.25]
    assert session.run(fetches, {x: -5}) == [15, -3]


def test_a_variable_changes_when_its_branch_is_computed():
    with wg.Graph() as graph:
        p, count = wg.placeholder((), wg.bool), wg.Variable(0)
        chosen = wg.cond(p, lambda: count.assign_add(1), lambda: count * 0)
        looped = repeat(3, lambda: [count.assign_add(10)][:0])
        other = wg.identity(p)
    session = wg.Session(graph)
    assert [session.run(chosen, {p: each}) for each in (True, False, True)] == [1, 0, 2]
    session.run(other, {p: True})
    assert looped == () and session.run(count) == 2


def test_check_nan_names_the_node_in_the_branch():
    fast = wg.function(lambda p, x: wg.cond(p, wg.log, wg.exp, x), check_nan=True)
    assert fast(wg.tensor(False), wg.tensor(-1.0)).item() > 0
    with pytest.raises(wg.GraphError, match="made a NaN: log"):
        fast(wg.tensor(True), wg.tensor(-1.0))


def test_threads_share_a_loop():
    fast = wg.function(lambda n: repeat(n, lambda x: (x + 2,), wg.tensor(0))[0])
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: fast(wg.tensor(n)).item(), range(20))
    assert list(results) == list(range(0, 40, 2))


def test_a_result_does_not_keep_what_its_branch_found():
    found = [batch()]
    y = wg.function(lambda x: wg.cond(x.sum() > 0, lambda: x * found[0], lambda: x))(leaf())
    gone = weakref.ref(found.pop())
    gc.collect()
    assert gone() is None and y.requires_grad


def leak(p, x):
    kept = []
    wg.cond(p, lambda: kept.append(x * 2), lambda: None)
    return kept[0] + 1


def write_beside_a_view(p, x):
    y = x.detach() * 2
    row = y[0]
    return wg.cond(p, lambda: y.add_(1)[0] + row, lambda: row)


def write_with_a_gradient(p, x):
    total = wg.zeros(4, 3)
    return repeat(2, lambda: [total.add_(x)][:0])


def partial_gradient(p, x):
    y = x * x
    return wg.cond(p, lambda: wg.autograd.grad((x * y).sum(), x)[0], lambda: x)


def branches(then, otherwise):
    return lambda p, x: wg.cond(p, then, otherwise, (x,))


def loop_of(body):
    return lambda p, x: wg.while_loop(lambda x: x.sum() < 0, body, (x,))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (branches(wg.sum, wg.exp), wg.ShapeError, r"dimensions.*float32\(\).*float32\(4, 3\)"),
        (branches(wg.exp, lambda x: x.double()), wg.DTypeError, "same dtypes"),
        (branches(wg.exp, lambda x: (x, x)), wg.GraphError, "same containers"),
        (branches(lambda x: 1, lambda x: 2), wg.GraphError, "tensors wherever they differ"),
        (branches(wg.exp, 3), wg.ArgumentError, "function as 'otherwise'"),
        (branches(lambda x: x.sum().item(), wg.exp), wg.GraphError, "needs the values.*branch"),
        (branches(lambda x: x.sum().backward(), wg.exp), wg.GraphError, "cannot set the .grad"),
        (branches(lambda x: setattr(x, "data", x * 2), wg.exp), wg.GraphError, "other memory"),
        (lambda p, x: wg.cond(x > 0, wg.exp, wg.exp, x), wg.ShapeError, "one element"),
        (lambda p, x: wg.cond("yes", wg.exp, wg.exp, x), wg.DTypeError, "bool or a tensor"),
        (loop_of(lambda x: x.double()), wg.DTypeError, "keep its dtypes"),
        (loop_of(lambda x: x.sum()), wg.ShapeError, "numbers of dimensions"),
        (loop_of(lambda x: (x, x)), wg.GraphError, "a state like the one that it takes"),
        (loop_of(lambda x: "x"), wg.DTypeError, "tensors and numbers, not a str"),
        (leak, wg.GraphError, "made in a branch"),
        (write_beside_a_view, wg.GraphError, "another view"),
        (write_with_a_gradient, wg.GraphError, "put that tensor in the state"),
        (partial_gradient, wg.GraphError, "which was computed from"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused(function, error, message):
    with pytest.raises(error, match=message):
        wg.function(function)(wg.tensor(True), leaf())


def test_a_deleted_function_frees_its_bodies():
    layer = nn.Linear(3, 3)
    fast = wg.function(lambda x, layer=layer: repeat(2, lambda h: (layer(h),), x))
    fast(batch())
    weight = weakref.ref(layer.weight._data)
    del layer, fast
    gc.collect()
    gc.collect()  # what the first has freed may have held a key of a weak table
    assert weight() is None
