"""`wg.function`: arguments, results, gradients, methods and threads."""

import copy
import dataclasses
import gc
import threading
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graph.scenarios import Scenarios, around, batch, count_traces, network

import wingrad as wg
from wingrad import nn, optim

pytestmark = pytest.mark.usefixtures("device")

scenario = Scenarios()
Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass
class Sample:
    x: wg.Tensor

    def __post_init__(self):
        self.rows = len(self.x)


@pytest.mark.parametrize("run", scenario, ids=lambda run: run.__name__)
def test_traced_as_eager(run):
    scenario.compare(run)


@scenario
def python_arguments_that_compare_equal(trace):
    fast = trace(lambda x, k: (x * k, 1 / (x.float() * k)))
    return [fast(wg.tensor([1, 2]), k) for k in (1, 1.0, True, 0.0, -0.0)]


@scenario
def shapes_and_dtypes(trace):
    fast = trace(lambda x: x.reshape(x.shape[0], -1).sum(1))
    return [fast(x) for x in (batch(2, 3, 4), batch(5, 3, 4), batch().double(), batch().long())]


@scenario
def writes_to_arguments(trace):
    def bump(a, b):
        a += 1
        a[0] = 5
        return a + b

    fast, x, y = trace(bump), batch(), batch(seed=1)
    return fast(x, y), fast(x, x), fast(y, x), x, y


@scenario
def gradients_of_arguments_and_weights(trace):
    model, x = network(), batch().requires_grad_()
    sum(y.square().sum() for y in around(trace(model), lambda: None, x * 2)).backward()
    return x.grad, [parameter.grad for parameter in model.parameters()], model.state_dict()


@scenario
def gradient_after_the_weights_have_moved(trace):
    layer, x = nn.Linear(3, 2), batch().requires_grad_()
    y = trace(layer)(x)
    layer.weight.data.zero_()
    y.sum().backward()
    return x.grad


@scenario
def requires_grad_set_inside(trace):
    def saliency(x):
        x.requires_grad_().square().sum().backward()
        return x.grad

    fast, inputs = trace(saliency), [batch(seed=seed) for seed in range(3)]
    return [(fast(x), x.requires_grad, x.grad) for x in inputs]


@scenario
def custom_gradient(trace):
    class Round(wg.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.round()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0]

    x = batch().requires_grad_()
    results = around(trace(lambda x: Round.apply(x) * 2), lambda: None, x)
    sum(results).sum().backward()
    return results, x.grad


@scenario
def methods_and_copies_of_their_objects(trace):
    class Scaled(nn.Linear):
        scale = 1

        @trace
        def forward(self, x):
            return super().forward(x) * self.scale

    first, second = Scaled(3, 2), Scaled(3, 2)
    before = first(batch()), second(batch())
    third = copy.deepcopy(first)
    third.scale = 7
    return before, third(batch()), first(batch())


@scenario
def deep_copy_has_weights_of_its_own(trace):
    model = network().eval()
    fast = trace(model)
    fast(batch())
    twin = copy.deepcopy(fast)
    model[0].weight.data.mul_(2)
    return fast(batch()), twin(batch())


@scenario
def attribute_set_on_the_traced_module(trace):
    fast = trace(nn.LeakyReLU())
    return around(fast, lambda: setattr(fast, "negative_slope", 0.5))


def test_containers_go_in_and_come_out():
    @wg.function
    def pack(pair, *, sample):
        return {
            "sum": [pair.first.cpu() + pair.second["b"]],
            "rest": (Sample(sample.x * sample.rows), 3),
        }

    for k in (1.0, 2.0):
        x = wg.tensor([k, k])
        result = pack(Pair(x, {"b": np.ones(2, np.float32)}), sample=Sample(x))
        assert result["sum"][0].tolist() == [k + 1] * 2
        sample, three = result["rest"]
        assert (sample.x.tolist(), sample.rows, three) == ([2 * k] * 2, 2, 3)


def test_a_result_is_never_overwritten():
    fast = wg.function(nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3)))
    with wg.no_grad():
        first = fast(batch(1, 8, 9, 9))
        kept = first.numpy().copy()
        fast(batch(1, 8, 9, 9, seed=1))
    np.testing.assert_array_equal(first.numpy(), kept)


def test_arguments_are_not_kept_alive():
    fast, x = wg.function(lambda x: x * 2), batch()
    fast(x)
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None


def test_each_convolution_algorithm_has_its_trace():
    layer, x = nn.Conv2d(16, 16, 3), batch(1, 16, 14, 14)
    fast, results = wg.function(layer), []
    for algorithm in ("winograd", "direct"):
        with wg.conv_algorithm(algorithm), wg.no_grad():
            results.append(fast(x).tolist())
            assert results[-1] == layer(x).tolist()
    assert results[0] != results[1]  # they round differently


def test_eval_returns_the_traced_module():
    model = network()
    fast = wg.function(model)
    assert fast.eval() is fast and not model.training


def test_a_traced_submodule_stays_in_the_tree():
    parent, child = nn.Module(), network()
    parent.body = child
    keys = list(parent.state_dict())
    parent.body = fast = wg.function(child)
    parent.alias, parent.whole = wg.function(child), wg.function(parent)
    parent.head = wg.function(nn.Linear(2, 1))
    assert list(parent.state_dict()) == [*keys, "head.weight", "head.bias"]
    assert parent.eval().body is fast and not child.training
    parent.body = replacement = nn.ReLU()
    del parent.head
    assert parent.body is replacement and not hasattr(parent, "head")


def test_a_layer_without_weights_may_be_made_inside():
    fast = wg.function(lambda x: nn.MSELoss()(nn.ReLU()(x), x) * wg.constant(2.0))
    with count_traces() as traces:
        around(fast)
    assert len(traces) == 1


def in_threads(work, count=4):
    barrier = threading.Barrier(count)

    def start(index):
        barrier.wait()
        return work(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(start, range(count)))


def test_threads_share_one_trace_from_the_first_call():
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3))
    fast = wg.function(model.eval())

    def evaluate(module, seed):
        x = batch(1, 8, 12, 12, seed=seed).requires_grad_()
        y = module(x)
        return wg.cat([y.flatten(), wg.autograd.grad(y.sum(), x)[0].flatten()])

    with count_traces() as traces:
        results = in_threads(lambda seed: [evaluate(fast, seed) for _ in range(10)])
    assert len(traces) == 2  # forward and backward
    for seed, repeats in enumerate(results):
        expected = evaluate(model, seed)
        assert all(wg.allclose(result, expected, atol=1e-4) for result in repeats)


def test_threads_lose_no_update():
    w = wg.zeros((), requires_grad=True)
    optimizer = optim.SGD([w], lr=1)
    step = wg.function(lambda: optimizer.minimize(-w))
    in_threads(lambda _: [step() for _ in range(25)])
    assert w.item() == 100
