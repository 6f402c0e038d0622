"""An optimiser writes over the old weights if nothing else can see them, and only then."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch

import wingrad as wg
from wingrad import nn, optim
from wingrad.graph.tracing import late_updates, outcome

KINDS = {"SGD": {"lr": 0.1, "momentum": 0.9}, "Adam": {"lr": 0.01, "eps": 0.01}}
HOLDERS = {
    "numpy": lambda weight: weight.detach().numpy(),
    "part": lambda weight: weight.detach()[3:, 1].numpy(),
    "clone": lambda weight: weight.detach().clone(),
    "dlpack": lambda weight: torch.from_dlpack(weight.detach().clone()),
}


def address(tensor):
    return tensor.detach().numpy().ctypes.data


def training(api, layer, kind):
    optimizer = getattr(api.optim, kind)(layer.parameters(), **KINDS[kind])

    def step(x):
        optimizer.zero_grad()
        layer(x).sin().mean().backward()
        optimizer.step()

    return step


@pytest.fixture(params=[lambda step: step, wg.function], ids=["eager", "traced"])
def mode(request):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int)  # another thread exists, as in a notebook
        yield request.param


@pytest.mark.parametrize("kind", KINDS)
def test_the_memory_stays_and_all_readers_see_the_new_weights(mode, kind):
    layer, x = nn.Conv2d(96, 96, 3), wg.randn(2, 96, 8, 8)
    twin = torch.nn.Conv2d(96, 96, 3)
    twin.load_state_dict({k: torch.tensor(v.numpy()) for k, v in layer.state_dict().items()})
    step, their_step = mode(training(wg, layer, kind)), training(torch, twin, kind)
    places, their_x, view = [], torch.tensor(x.numpy()), layer.weight.detach()[5]
    for _ in range(4):
        step(x), their_step(their_x)
        places.append(address(layer.weight))
        with wg.no_grad():
            for _ in range(3):  # which caches the packed weights
                np.testing.assert_allclose(layer(x).numpy(), twin(their_x).detach(), atol=2e-5)
    assert len(set(places)) == 1 and view.equal(layer.weight[5])


@pytest.mark.parametrize("holder", HOLDERS)
def test_what_was_handed_out_keeps_its_values(mode, holder):
    layer = nn.Linear(300, 300)
    step = partial(mode(training(wg, layer, "SGD")), wg.randn(4, 300))
    for _ in range(3):
        held = HOLDERS[holder](layer.weight)
        before = held.tolist()
        step()
        assert held.tolist() == before != HOLDERS[holder](layer.weight).tolist()


def test_a_tape_and_a_traced_model_keep_up(mode):
    layer, x = nn.Linear(300, 300), wg.randn(4, 300, requires_grad=True)
    step, fast = mode(training(wg, layer, "SGD")), wg.function(layer)
    step(x.detach())
    loss, expected = layer(x).sum(), layer.weight.detach().sum(0)
    step(x.detach())
    loss.backward()
    assert wg.allclose(x.grad[0], expected, atol=1e-5)
    for _ in range(2):
        with wg.no_grad():
            assert wg.allclose(fast(x), layer(x), atol=1e-5)
        step(x.detach())


def test_a_traced_step_that_fails_after_the_update_changes_no_weight():
    layer, x = nn.Linear(300, 300), wg.randn(4, 300)
    optimizer = optim.SGD(layer.parameters(), lr=0.1)

    @wg.function
    def step(index):
        old = layer.weight.detach().clone()
        optimizer.minimize(layer(x).sum())
        return old, x[index]

    before = layer.weight.tolist()
    assert step(wg.tensor([0]))[0].tolist() == before
    before = layer.weight.tolist()
    with pytest.raises(wg.IndexingError):
        step(wg.tensor([9]))
    assert layer.weight.tolist() == before


def test_a_snapshot_from_another_thread_keeps_its_values():
    layer, x = nn.Linear(1024, 1024), wg.randn(1, 1024)
    step = training(wg, layer, "SGD")
    with ThreadPoolExecutor(1) as pool:
        steps, taken = [pool.submit(step, x) for _ in range(40)], 0
        while not taken or not steps[-1].done():
            snapshot, taken = layer.state_dict()["weight"], taken + 1
            before = snapshot.numpy().copy()
            time.sleep(0.002)
            np.testing.assert_array_equal(snapshot.numpy(), before)
            del snapshot
            time.sleep(0.001)


def test_ctrl_c_during_the_updates_of_a_traced_step_waits_for_all(monkeypatch):
    model, x = nn.Sequential(*(nn.Linear(300, 300) for _ in range(3))), wg.randn(4, 300)
    step = wg.function(training(wg, model, "SGD"))
    step(x)
    before, update = deepcopy(model), late_updates.update

    def interrupted(*args, **options):
        signal.raise_signal(signal.SIGINT)
        return update(*args, **options)

    monkeypatch.setattr(late_updates, "update", interrupted)
    with pytest.raises(KeyboardInterrupt):
        step(x)
    assert not any(map(wg.equal, model.parameters(), before.parameters()))


def test_ctrl_c_waits_for_the_updates_of_small_weights_too(monkeypatch):
    model, x = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3))), wg.randn(4, 4)
    step = wg.function(training(wg, model, "SGD"))
    step(x)
    before, store = deepcopy(model), outcome.store
    monkeypatch.setattr(
        outcome, "store", lambda *a: (store(*a), signal.raise_signal(signal.SIGINT))
    )
    with pytest.raises(KeyboardInterrupt):
        step(x)
    assert not any(map(wg.equal, model.parameters(), before.parameters()))


@pytest.mark.parametrize("kind", KINDS)
def test_the_first_step_is_in_place_too_even_after_loading(mode, kind):
    layer, other = nn.Linear(300, 300), nn.Linear(300, 300)
    step = mode(training(wg, layer, kind))
    layer.load_state_dict(other.state_dict())
    place, kept = address(layer.weight), other.weight.tolist()
    assert layer.weight.tolist() == kept
    step(wg.randn(4, 300))
    assert address(layer.weight) == place and other.weight.tolist() == kept != layer.weight.tolist()
