"""A served call asks neither each weight nor the model for its sizes, and still misses nothing."""

import copy
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from exchange.test_sizes import Draft, floats, normal, runtime

import wingrad as wg
from wingrad import nn, optim
from wingrad.core.storage import owner_of
from wingrad.core.views import alias_of
from wingrad.graph.tracing import replay
from wingrad.graph.tracing.calls import Caller


@pytest.fixture
def long_calls(monkeypatch):
    """Those that have not taken a shortcut."""
    calls, call = [], Caller.call
    monkeypatch.setattr(Caller, "call", lambda *args: calls.append(1) or call(*args))
    return calls


def step(layer):
    with wg.enable_grad():
        optim.SGD(layer.parameters(), lr=0.1).minimize(layer(wg.ones(2, layer.in_features)).sum())


def rebind(layer):
    layer.weight.data = layer.weight * 3


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "bias": lambda layer: layer.bias.add_(1),
    "view": lambda layer: layer.weight.t()[1].zero_(),
    "item": lambda layer: layer.bias.__setitem__(2, 7.0),
    "data": lambda layer: layer.weight.data.neg_(),
    "entry": lambda layer: layer.state_dict()["bias"].add_(1),
    "load": lambda layer: layer.load_state_dict({k: v * 2 for k, v in layer.state_dict().items()}),
    "init": lambda layer: nn.init.ones_(layer.weight),
    "rebound": rebind,
    "round trip": lambda layer: layer.half().float(),
    "parameter": lambda layer: setattr(layer, "bias", nn.Parameter(layer.bias + 1)),
    "step": step,
    "traced write": wg.function(lambda layer: layer.weight.mul_(2)),
    "traced rebinding": wg.function(rebind),
}


@pytest.mark.parametrize("width", [4, 300], ids=["awake", "dormant"])
@pytest.mark.parametrize("change", CHANGES)
@wg.no_grad()
def test_a_change_to_a_served_weight_is_seen(change, width, long_calls):
    layer, x = nn.Linear(width, width), normal(3, width)
    twin, fast = copy.deepcopy(layer), wg.function(layer)
    for _ in range(2):
        fast(x), long_calls.clear(), fast(x), fast(x)
        assert not long_calls
        CHANGES[change](layer), CHANGES[change](twin)
        np.testing.assert_allclose(fast(x).numpy(), twin(wg.tensor(x)).numpy(), 1e-4, 1e-4)


@wg.no_grad()
def test_a_state_in_a_tuple_takes_the_short_way(long_calls):
    fast, x = wg.function(layer := nn.LSTM(4, 4)), wg.randn(1, 2, 4)
    ours = expected = wg.randn(1, 2, 4), wg.randn(1, 2, 4)
    for _ in range(4):
        ours, expected = fast(x, hx=ours)[1], layer(x, expected)[1]
        assert all(map(wg.equal, ours, expected))
    assert len(long_calls) == 1


@wg.no_grad()
def test_tuples_of_other_lengths_have_shortcuts_of_their_own():
    fast = wg.function(lambda a, b: sum(a) - sum(b), pure=True)
    x, y, z = (wg.tensor([value]) for value in (1.0, 2.0, 4.0))
    for _ in range(3):
        assert (fast((x, y), (z,)).item(), fast((x,), (y, z)).item()) == (-1, -5)


@wg.no_grad()
def test_a_write_to_another_tensor_costs_no_long_call(long_calls):
    fast, x, other = wg.function(nn.Linear(4, 4)), normal(3, 4), wg.zeros(3)
    first = fast(x)
    for _ in range(3):
        other[0] += 1
        assert wg.equal(fast(x), first)
    assert len(long_calls) == 1


@wg.no_grad()
def test_a_replaced_weight_is_not_kept_beyond_the_next_call():
    layer, x = nn.Linear(4, 4), normal(3, 4)
    fast = wg.function(layer)
    fast(x), fast(x), fast(x)
    memory = weakref.ref(owner_of(layer.bias._data))
    layer.bias.add_(1)
    fast(x)
    assert memory() is None


def cached_attention():
    """Its cache comes back with the heads inside the positions."""
    g = Draft(x=floats("batch", "new", 2, 4), past=floats("batch", 2, "past", 4))
    flat = g.Concat(g.Transpose("past", perm=[0, 2, 1, 3]), "x", axis=1)
    present = g.Transpose(g.Tanh(flat), perm=[0, 2, 1, 3])
    return g.model(g.Neg(g.Slice(present, [2], [6], [2])), present)


@pytest.mark.parametrize("convert", [wg.Tensor.numpy, lambda x: x], ids=["arrays", "tensors"])
@wg.no_grad()
def test_a_growing_cache_takes_a_long_call_only_where_a_guard_fails(convert, long_calls):
    model = cached_attention()
    session, fast = runtime(model), wg.function(wg.onnx.load(model))
    past, counts = convert(wg.zeros(2, 2, 0, 4)), []
    for position in range(30):
        x = normal(2, 1, 2, 4, seed=position)
        expected = session.run(None, {"x": x, "past": np.ascontiguousarray(past)})
        results = fast(x, past=past)
        for ours, theirs in zip(results, expected, strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs, 1e-5, 1e-6, strict=True)
        past = convert(results[1])
        counts.append(len(long_calls))
    assert counts[8] == counts[-1]


@pytest.mark.parametrize("seed", range(5))
@wg.no_grad()
def test_any_sizes_and_layouts_in_any_order(seed):
    model, rng = cached_attention(), np.random.default_rng(seed)
    session, fast = runtime(model), wg.function(wg.onnx.load(model))
    for _ in range(40):
        batch, new, old = rng.integers(1, 4), rng.integers(1, 4), rng.choice([0, 1, 2, 7, 600])
        order = rng.permutation(4)
        past = normal(batch, 2, old, 4).transpose(order).copy().transpose(np.argsort(order))
        past = past[:, ::-1] if rng.random() < 0.2 else past
        feeds = {"x": normal(batch, new, 2, 4), "past": past}
        expected = session.run(None, {name: each.copy() for name, each in feeds.items()})
        results = fast(**feeds)
        past[...] = np.nan  # no result may follow it
        for ours, theirs in zip(results, expected, strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs, 1e-5, 1e-6, strict=True)


@wg.no_grad()
def test_sizes_that_do_not_fit_are_refused_as_at_the_first_call():
    fast = wg.function(wg.onnx.load(cached_attention()))
    fast(normal(2, 3, 2, 4), normal(2, 2, 7, 4))
    for shape in [(3, 2, 7, 4), (2, 2, 7, 5), (2, 2, 7), (2, 2, 7, 4, 1)]:
        with pytest.raises(wg.errors.ShapeError):
            fast(normal(2, 3, 2, 4), normal(*shape))


@wg.no_grad()
def test_a_write_just_before_a_buffer_gets_its_cell_is_seen(monkeypatch):
    layer, x = nn.BatchNorm1d(4).eval(), wg.ones(2, 4)
    fast = wg.function(layer)
    fast(x)

    def as_if_interrupted(tensor):
        if tensor is layer.running_mean and tensor._alias is None:
            tensor.add_(100)
        return alias_of(tensor)

    monkeypatch.setattr(replay, "alias_of", as_if_interrupted)
    fast(x)
    assert fast(x).mean().item() == pytest.approx(-99, abs=0.01)


def test_a_weight_may_be_rebound_by_another_thread_while_it_is_traced():
    weight, other = nn.Parameter(wg.ones(3)), wg.ones(3)
    weight.detach()  # which gives it a cell

    @wg.function
    def double(x):
        product = x * weight
        with ThreadPoolExecutor(1) as pool:
            pool.submit(setattr, weight, "data", other).result()
        return product + weight.view(3)

    assert double(wg.ones(3)).tolist() == [2, 2, 2]
