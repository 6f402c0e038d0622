"""An entry of `state_dict()` writes to its model while it is current, and is a snapshot after."""

import copy
import pickle

import numpy as np
import pytest
import torch

import wingrad as wg
from wingrad import nn, optim

REMEDIES = r"\.clone\(\).*call state_dict\(\) again"


@pytest.fixture(params=[lambda function: function, wg.function], ids=["eager", "traced"])
def trace(request):
    return request.param


def step(model):
    optim.SGD(model.parameters(), lr=1).minimize(model(wg.ones(2, 3)).sum())


def values(model):
    return np.concatenate([each.tolist() for each in map(wg.flatten, model.parameters())])


@pytest.mark.parametrize("is_taken_inside", [True, False])
def test_weight_averaging_reaches_the_model(trace, is_taken_inside, device):
    ema = nn.Linear(3, 2)
    before, best, state = values(ema), ema.state_dict(), ema.state_dict()

    @trace
    def halve():
        for v in (ema.state_dict() if is_taken_inside else state).values():
            v *= 0.5
        return ema.bias * 1

    halve()
    assert halve().equal(ema.bias)
    np.testing.assert_array_equal(values(ema), before / 4)
    assert best["bias"].tolist() == before[-2:].tolist()


def test_a_view_of_an_entry_and_tied_entries_write_as_in_pytorch():
    def written(api):
        model = api.nn.Sequential(api.nn.Embedding(2, 2), api.nn.Linear(2, 2, bias=False))
        model[1].weight = model[0].weight = api.nn.Parameter(api.ones(2, 2))
        state = model.state_dict()
        state["0.weight"][0].zero_()
        for entry in state.values():
            entry.data.mul_(3)
        return model[1].weight.tolist(), state["0.weight"].tolist()

    assert written(wg) == written(torch)


@pytest.mark.parametrize(
    "use",
    [
        lambda entry: wg.zeros(2, 3).lerp_(entry, 0.5),
        lambda entry: wg.zeros(2, 3).double().lerp_(entry.double(), 0.5),
        lambda entry: entry.detach().T.contiguous()[0] + 1,
        lambda entry: entry.zero_(),
        lambda entry: entry.__setitem__(0, 1),
    ],
)
@pytest.mark.parametrize("is_stepped_inside", [True, False])
def test_an_average_that_would_never_move_raises(trace, use, is_stepped_inside):
    model = nn.Linear(3, 2)
    live = model.state_dict()
    if not is_stepped_inside:
        step(model)
    with pytest.raises(wg.WriteError, match=REMEDIES):
        trace(lambda: (is_stepped_inside and step(model), use(live["weight"])))()


def test_an_entry_from_a_traced_call_is_outdated_in_its_turn(trace):
    model = nn.Linear(3, 2)
    old, new = trace(lambda: (model.state_dict(), step(model), model.state_dict())[::2])()
    new["bias"].zero_()
    assert model.bias.tolist() == [0, 0] != old["bias"].tolist()
    step(model)
    for state in (old, new):
        with pytest.raises(wg.WriteError, match=REMEDIES):
            state["bias"].sum()


@pytest.mark.parametrize("change", [step, nn.Module.double], ids=["step", "cast"])
def test_the_best_weights_can_be_loaded_saved_copied_printed_and_compared(change, tmp_path):
    model = nn.Linear(3, 2)
    best, before, weight = model.state_dict(), values(model), model.weight.detach().clone()
    change(model)
    wg.save(best, tmp_path / "best")
    entry, target = best["weight"], wg.zeros(2, 3)
    target[:] = entry
    copies = [target, entry.clone(), wg.tensor(entry), wg.zeros(2, 3).copy_(entry)]
    copies += [nn.Parameter(entry), wg.load(tmp_path / "best")["weight"], copy.deepcopy(entry)]
    copies += [pickle.loads(pickle.dumps(entry)), wg.from_dlpack(torch.from_dlpack(entry))]
    assert all((each * 1).equal(weight) for each in copies)
    assert entry.equal(weight) and wg.allclose(weight, entry) and not (entry != weight).any()
    assert (repr(entry), f"{entry[0, 0]:.3f}") == (repr(weight), f"{weight[0, 0]:.3f}")
    model.load_state_dict({key: value.cpu() for key, value in best.items()})
    np.testing.assert_array_equal(values(model), before)


def test_a_model_that_starts_from_an_entry_trains_alone():
    first, second = nn.Linear(3, 2), nn.Linear(3, 2)
    state, before = first.state_dict(), values(first)
    second.weight.data, second.bias = state["weight"], nn.Parameter(state["bias"])
    step(second)
    np.testing.assert_array_equal(values(first), before)
    assert (state["bias"] * 1).equal(first.bias)


def test_loading_a_current_entry_leaves_it_current():
    model = nn.Linear(3, 2)
    state = model.state_dict()
    state["bias"] = wg.zeros(2)
    model.load_state_dict(state)
    state["weight"].zero_()
    assert not values(model).any()
