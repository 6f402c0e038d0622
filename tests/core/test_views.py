"""A write reaches every tensor that shares the memory in PyTorch, and no other."""

import copy

import numpy as np
import pytest
import torch
from core.view_programs import check

import wingrad as wg
from wingrad import nn, optim
from wingrad.core.storage import owner_of

on_each_device = pytest.mark.usefixtures("device")
eager_and_traced = pytest.mark.parametrize(
    "trace", [lambda function: function, wg.function], ids=["eager", "traced"]
)


@pytest.mark.parametrize(
    "seeds", [range(150), pytest.param(range(150, 1500), marks=pytest.mark.slow)], ids=str
)
def test_random_programs_give_pytorchs_values_and_gradients(seeds):
    assert set(map(check, seeds)) == {"computed", "refused at the end"}


@on_each_device
@eager_and_traced
def test_a_view_never_falls_behind(trace):
    def centre(x):
        a, b = x[:2], x[2:]
        x -= a.mean()
        return b

    x = wg.arange(4.0)
    b = trace(centre)(x)
    assert b.tolist() == [1.5, 2.5]
    b += 1
    assert x.tolist() == [-0.5, 0.5, 2.5, 3.5]


@on_each_device
@eager_and_traced
def test_no_write_is_lost(trace):
    def through_a_list(x):
        parts = list(x.chunk(2))
        parts[0] += 1

    def after_rebinding(x):
        v = x[:, :2]
        x = x.view(1, 2, 4)
        v += 1
        return x

    x = wg.zeros(2, 4)
    trace(through_a_list)(x)
    assert x.tolist() == [[1] * 4, [0] * 4]
    assert trace(after_rebinding)(x).tolist() == [x.tolist()] == [[[2, 2, 1, 1], [1, 1, 0, 0]]]


@eager_and_traced
@pytest.mark.parametrize("by_data", [True, False])
def test_tied_weights_train_as_in_pytorch(trace, by_data):
    values = np.random.default_rng(0).standard_normal((2, 260, 260)) / 10

    def train(api, trace):
        encoder, decoder = (api.nn.Linear(260, 260, bias=False).double() for _ in range(2))
        encoder.weight.data = api.tensor(values[0])
        if by_data:
            decoder.weight.data = encoder.weight.data.t()
        else:
            decoder.weight = api.nn.Parameter(encoder.weight)
        model, x = api.nn.Sequential(encoder, decoder), api.tensor(values[1])
        optimizer = api.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)

        @trace
        def step():
            optimizer.zero_grad()
            (model(x) - x).square().mean().backward()
            optimizer.step()

        for _ in range(3):
            step()
        return [each.tolist() for each in model.parameters()]

    np.testing.assert_allclose(train(wg, trace), train(torch, lambda step: step), rtol=1e-10)


def test_a_tie_survives_loading_and_a_deep_copy():
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 2))
    model[1].weight.data = model[0].weight.data.t()
    model.load_state_dict({key: value * 2 for key, value in model.state_dict().items()})
    twin = copy.deepcopy(model)
    for each, value in [(model, 1), (twin, 2)]:
        each[0].weight.data.fill_(value)
    assert [each[1].weight.sum().item() for each in (model, twin)] == [6, 12]


def test_a_gradient_is_accumulated_and_cleared_in_its_memory():
    layer = nn.Linear(2, 1)
    layer(wg.ones(2)).backward()
    row = layer.weight.grad[0]
    layer(wg.ones(2)).backward()
    assert row.tolist() == [2, 2]
    nn.utils.clip_grad_value_(layer.parameters(), 0.5)
    assert row.tolist() == [0.5, 0.5]
    layer.zero_grad(set_to_none=False)
    assert row.tolist() == [0, 0]


@on_each_device
@pytest.mark.parametrize(
    "write",
    [
        "x[i] = row",
        "x[i] += row",
        "x[i].copy_(row)",
        "x.T[:, i] = row",
        "x.view(-1)[200 * i : 200 * i + 200] = row",
        "x[wg.tensor([i])] = row",
        "previous = x[i - 1]; x[i] = previous + row - previous",
        "x[0] = row; x[i] = x[0]",
    ],
)
def test_a_loop_over_rows_copies_the_tensor_once(write):
    x, places = wg.zeros(400, 200), set()
    kept, names = x.clone(), {"wg": wg, "x": x}
    for i in range(6):
        exec(write, names | {"i": i, "row": wg.full((200,), float(i))}, names)
        memory = owner_of(x._data)
        places.add(memory.ctypes.data if x.device.type == "cpu" else memory.address)
        del memory
    assert len(places) == 1
    assert x[1:7, 7].tolist() == [1, 2, 3, 4, 5, 0] and not kept.any()


def test_what_was_handed_out_between_writes_keeps_its_values():
    x, weight, kept = wg.zeros(400, 200), wg.ones(200, requires_grad=True), []
    for i, take in enumerate([x.numpy, x.clone, lambda: x[:4].numpy(), lambda: x * weight]):
        x[i] = 1
        kept.append(take())
    x[4] = 1
    kept[3].sum().backward()
    assert [float(each.sum()) / 200 for each in kept[:3]] == [1, 2, 3]
    assert weight.grad.tolist() == [4] * 200


def test_a_long_chain_of_views():
    x = view = wg.zeros(3001)
    for _ in range(3000):
        view = view[1:]
    view += 1
    x *= 2
    assert (x[-1].item(), view.item()) == (2, 2)


def test_a_change_after_use_does_not_reach_the_gradient():
    x = wg.tensor([1.0, 2.0], requires_grad=True)
    h = x * 1
    y = (h * h).sum()
    h += 1
    y.backward()
    assert x.grad.tolist() == [2, 4]


def test_a_write_changes_the_object_and_none_of_its_copies():
    x = same = wg.ones(2)
    copies = [x.clone(), x.numpy(), wg.tensor(x), wg.zeros(2).copy_(x), x + 0]
    x *= 3
    assert (x is same, same.tolist()) == (True, [3, 3])
    assert [copy.tolist() for copy in copies] == [[1, 1]] * 5


def test_data_writes_through():
    model = nn.Linear(2, 2)
    before = model.weight.detach().clone()
    model.weight.data.mul_(2)
    model.weight.data -= before
    model.weight.data[0] += before[0]
    assert model.weight.equal(before * wg.tensor([[2], [1]]))


def test_an_old_data_follows_later_writes():
    x = wg.ones(1)
    data = x.data
    data.add_(1).add_(1)
    x += 10
    data.mul_(2)
    assert x.item() == 26


def test_snapshots_stay_put_through_an_optimiser_step():
    model = nn.Linear(40, 40)
    optimizer = optim.SGD(model.parameters(), lr=1, momentum=0.9)
    for keep in (lambda: model.state_dict()["weight"], lambda: model.weight.detach().numpy()):
        kept, values = keep(), model.weight.tolist()
        model(wg.ones(40)).sum().backward()
        optimizer.step()
        assert kept.tolist() == values != model.weight.tolist()


@pytest.mark.parametrize(
    "alias",
    [
        lambda x: x[0],
        lambda x: x.T,
        lambda x: x.view(-1)[1:],
        lambda x: x.detach(),
        lambda x: x[0].contiguous(),
        lambda x: wg.einsum("ij->ji", x),
    ],
)
def test_a_write_to_a_view_reaches_its_base(alias):
    x = wg.ones(2, 2)
    view = alias(x)
    view.clone().zero_()
    view += 1
    view[0] += 1
    assert x.sum() == 4 + view.numel() + view[0].numel()


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda x: x[0].add_(1), "a view of a leaf"),
        (lambda x: (x * 1).chunk(2)[0].add_(1), "split, chunk or unbind"),
        (lambda x: wg.no_grad()((x * 1).t)().add_(1), "made under no_grad"),
        (lambda x: x.detach().expand(3, 2, 2).add_(1), "one place in memory"),
    ],
)
def test_a_write_without_a_clear_meaning_raises(write, words):
    x = wg.ones(2, 2, requires_grad=True)
    with pytest.raises(wg.WriteError, match=words):
        write(x)
    assert x.sum() == 4


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: (x + 1).view(-1),
        lambda x: x.T.contiguous(),
        lambda x: x[None] @ x,
        lambda x: x @ x[0],
        lambda x: x.max(0).values,
        lambda x: x.logsumexp(0),
        lambda x: wg.einsum("ij,jk", x, x),
    ],
)
def test_a_fresh_result_can_be_written_to(compute):
    x = wg.ones(2, 2)
    assert compute(x).zero_().sum() == 0
    assert x.sum() == 4


def test_augmented_assignment_to_an_item_works():
    x = wg.zeros(2, 3)
    x[0] += 1
    x[:, 1:] -= 2
    x[1:] *= 2
    x[x < -3] /= 4
    x[0][1] += 1
    assert x.tolist() == [[1, 0, -1], [0, -1, -1]]


def test_a_leaf_that_requires_a_gradient_is_written_only_off_the_tape():
    x = wg.ones(1, requires_grad=True)
    for write in (lambda: x.add_(1), x.zero_):
        with pytest.raises(wg.WriteError, match="no_grad"):
            write()
    with wg.no_grad():
        x += 1
    assert (x.item(), x.is_leaf, x.requires_grad) == (2, True, True)


def test_a_write_brings_its_history_along():
    x, total = wg.tensor(2.0, requires_grad=True), wg.zeros(())
    total += x * x
    total += wg.zeros(()).copy_(x)
    total.backward()
    assert x.grad.item() == 5


def test_a_clone_lets_go_of_the_tensor_that_it_was_sliced_from():
    assert wg.ones(100, 100)[0].clone()._data.base is None
