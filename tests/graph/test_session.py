"""Explicit graphs: building, feeding, fetching, and the state that a run changes."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from devices import raises_at_once
from graph.scenarios import batch, network

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn, optim
from wingrad.errors import DTypeError, GraphError, ShapeError

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture
def graph():
    return wg.Graph()


@pytest.fixture(params=[True, False], ids=["optimised", "as built"])
def run(request, graph):
    with wg.Session(graph, optimize=request.param) as session:
        yield session.run


@pytest.fixture
def x(graph):
    with graph:
        return wg.placeholder(("batch", 3), name="x")


def test_five_nodes(graph, run):
    with graph:
        a, b = wg.placeholder((), name="a"), wg.placeholder((), name="b")
        product, total = a * b, a + b
        both = product + total
    assert run([product, total, both], {a: 2, b: 4}) == [8, 6, 14]
    assert run({"k": (both,)}, {product: 1, total: 2}) == {"k": (3,)}


@raises_at_once
def test_only_the_ancestors_run(graph, run, x):
    with graph:
        failing = x[wg.placeholder((1,), wg.int64, name="index")]
        runs = wg.Variable(0)
        runs.assign_add(1)
    assert run([x.sum(), runs], {x: [[1, 2, 3]]}) == [6, 0]
    with pytest.raises(wg.WingradError, match=r"test_session.py.*out of range"):
        run(failing, {x: [[1, 2, 3]], "index": [5]})


def test_names_and_scopes(graph, run):
    with graph, wg.name_scope("outer"), wg.name_scope("inner"):
        first, second = wg.constant(1.0, name="c"), wg.constant(2.0, name="c")
        wg.identity(first + second, name="sum")
    assert (first.name, second.name) == ("outer/inner/c", "outer/inner/c_1")
    assert run("outer/inner/sum:0") == 3
    with pytest.raises(GraphError, match="is it 'outer/inner/sum'"):
        run("outer/inner/sun")


def test_constants_and_variables_can_be_fed(graph, run):
    with graph:
        constant, variable = wg.constant(2.0), wg.Variable(3.0)
        y = constant * variable
    assert [run(y, feeds) for feeds in ({constant: 5}, {variable: 5}, {})] == [15, 10, 6]


def test_sizes_are_those_of_each_run(graph, run, x):
    with graph:
        mean = x.reshape(x.shape[0], -1).sum(0) / x.shape[0]
    for rows in (1, 5, 2):
        data = batch(rows, 3).numpy()
        np.testing.assert_allclose(run(mean, {x: data}), data.mean(0), rtol=1e-6)


def test_feeds_and_results_share_no_memory_with_variables(graph, run):
    with graph:
        variable, new = wg.Variable([0.0]), wg.placeholder((1,))
        assign = variable.assign(new)
    data = np.ones(1, np.float32)
    run(assign, {new: data})[0] = data[0] = 7
    assert run(variable) == 1


def test_gradients_to_the_second_order(graph, run, x):
    with graph:
        first, unused = wg.gradients(x**3, [x, wg.Variable(1.0)])
        (second,) = wg.gradients(first, x)
    assert unused is None
    np.testing.assert_allclose(
        run([first, second], {x: [[1, 2, 3]]}), [[[3, 12, 27]], [[6, 12, 18]]]
    )


def test_a_read_sees_the_updates_built_before_it(graph, run):
    with graph:
        variable = wg.Variable(1.0)
        early, add_one = variable * 2, variable.assign_add(1)
        late, add_ten = variable * 2, variable.assign_add(10)
    assert run([late, early, add_one, variable]) == [4, 2, 2, 2]
    assert run([late, add_ten]) == [4, 12]
    assert run([add_ten, add_one]) == [23, 13]


def test_random_nodes_draw_at_each_run_and_initial_values_once(graph, run):
    with graph:
        variable, noise = wg.Variable(wg.randn(3)), wg.randn(3)
    wg.manual_seed(1)
    expected = [wg.randn(3).tolist() for _ in range(2)]
    wg.manual_seed(1)
    assert [run(noise).tolist() for _ in range(2)] == expected
    assert run(variable).tolist() == run(variable).tolist()


def test_a_parameter_and_a_deep_copy_made_inside(graph, run, x):
    with graph:
        layer, gain = nn.Linear(3, 1), nn.Parameter(wg.ones(()))
        target = copy.deepcopy(layer)
        step = optim.SGD([*layer.parameters(), gain], lr=0.1).minimize((layer(x) + gain).sum())
    before = layer.weight.tolist()
    run(step, {x: [[1, 2, 3]]})
    assert gain.requires_grad and gain.item() == pytest.approx(0.9)
    assert target.weight.tolist() == before != layer.weight.tolist()


@pytest.mark.parametrize("kind", [partial(optim.SGD, momentum=0.9), optim.AdamW])
def test_scheduled_and_resumed_training_is_as_eager(graph, run, x, kind):
    model, labels = network(), [0, 1, 1, 0]
    twin = copy.deepcopy(model)
    optimizer, twins_optimizer = (kind(each.parameters(), lr=0.05) for each in (model, twin))
    with graph:
        y = wg.placeholder(("batch",), wg.int64)
        step = optimizer.minimize(F.cross_entropy(model(x), y))

    def train(optimizer, take_step):
        wg.manual_seed(1)
        schedule = optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
        for seed in range(6):
            take_step(batch(seed=seed))
            schedule.step()
            if seed == 1:
                saved = optimizer.state_dict()
            if seed == 3:
                optimizer.load_state_dict(saved)

    train(optimizer, lambda data: run(step, {x: data, y: labels}))
    train(
        twins_optimizer,
        lambda data: twins_optimizer.minimize(F.cross_entropy(twin(data), wg.tensor(labels))),
    )
    for name, expected in twin.state_dict().items():
        np.testing.assert_allclose(model.state_dict()[name].numpy(), expected.numpy(), atol=1e-5)


def test_a_step_that_has_changed_its_kind_is_refused(graph, run):
    with graph:
        variable = wg.Variable(0.0)
        optimizer = optim.SGD([variable], lr=1)
        step = optimizer.minimize(-variable)
    optimizer.param_groups[0]["momentum"] = 0.5
    with pytest.raises(GraphError, match=r"call minimize\(\) or step\(\) again"):
        run(step)
    with graph:
        step = optimizer.minimize(-variable)
    assert [run([step, variable])[1] for _ in range(2)] == [1, 2.5]


def test_a_layer_that_is_cast_inside(graph, run, x):
    with graph:
        norm = nn.BatchNorm1d(3, momentum=1.0).double()
        y = norm(x.double())
    assert run(y, {x: [[1, 2, 3], [3, 2, 1]]}).dtype == np.float64
    assert norm.running_mean.dtype is norm.weight.dtype is wg.float64
    assert norm.running_mean.tolist() == [2, 2, 2]


@raises_at_once
def test_a_failed_run_leaves_the_variables(graph, run, x):
    with graph:
        norm, runs, index = nn.BatchNorm1d(3), wg.Variable(0), wg.placeholder((1,), wg.int64)
        fetches = [runs.assign_add(1), norm(x)[index]]
    with pytest.raises(wg.WingradError, match="out of range"):
        run(fetches, {x: batch(), index: [9]})
    assert runs.item() == 0 and norm.running_mean.tolist() == [0, 0, 0]


def test_one_sample_does_not_spoil_running_statistics(graph, run, x):
    with graph:
        norm = nn.BatchNorm1d(3)
        y = norm(x)
    run(y, {x: batch(1, 3)})
    assert norm.running_var.tolist() == [1, 1, 1]


def test_threads_lose_no_update(graph, run):
    with graph:
        count = wg.Variable(0).assign_add(1)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(run, [count] * 100)) == list(range(1, 101))


@pytest.mark.parametrize(
    ("feeds", "error", "message"),
    [
        ({}, GraphError, "need a feed for the placeholder 'x'"),
        ({"x": np.ones((1, 4)), "k": [1]}, ShapeError, r"'x'.*\(1, 4\).*float32\(batch, 3\)"),
        ({"x": np.ones(3), "k": [1]}, ShapeError, "'x'"),
        ({"x": [[1], [1, 2]]}, ShapeError, "'x'.*not an array"),
        ({"x": None}, DTypeError, "'x'.*must hold numbers"),
        ({"x": np.ones((2, 3)), "k": [1]}, ShapeError, "'k'.*'x' has made batch 2"),
        ({"x": np.ones((1, 3)), "k": [0.5]}, DTypeError, "'k'.*int64 cannot hold"),
        (np.ones((2, 3)), GraphError, "must be a dict"),
    ],
)
def test_bad_feeds(graph, x, feeds, error, message):
    with graph:
        y = x.sum(1) * wg.placeholder(("batch",), wg.int64, name="k")
    with pytest.raises(error, match=message):
        wg.Session(graph).run(y, feeds)


def test_a_tensor_of_another_graph(x):
    with wg.Graph() as other:
        y = wg.constant(1.0)
        with pytest.raises(GraphError, match=r"'x'.*another graph"):
            x + y
    for arguments in [(x,), (y, {x: batch()})]:
        with pytest.raises(GraphError, match=r"'x'.*another graph"):
            wg.Session(other).run(*arguments)


def test_a_closed_session(graph, x):
    session = wg.Session(graph)
    session.close()
    with pytest.raises(GraphError, match=r"'x'.*closed"):
        session.run(x, {x: batch()})


def test_mistakes_raise_when_the_node_is_made(graph, x):
    with graph:
        counts = wg.Variable([1, 2], name="counts")
        with pytest.raises(ShapeError, match="3 columns and the second 4 rows"):
            x @ wg.ones(4, 2)
        for bad in (partial(counts.assign, [1, 2, 3]), partial(counts.assign_add, 1.5)):
            with pytest.raises(ShapeError, match=r"'counts'.*keeps its shape and dtype"):
                bad()
        with pytest.raises(GraphError, match="use assign"):
            counts += 1


def test_a_write_to_a_placeholder_or_its_view_follows_the_feed():
    with wg.Graph() as graph:
        x = wg.placeholder(("batch", 3))
        column = x[:, 0]
        column -= 10
        x *= 2
        total = x.sum()
        with wg.no_grad(), pytest.raises(wg.GraphError, match="use assign"):
            wg.Variable([1.0, 2.0])[:1].zero_()
    assert wg.Session(graph).run(total, {x: [[1, 2, 3]]}) == -8
