"""A write reaches every tensor that shares the memory in PyTorch, and no other."""

import copy
import inspect
import itertools
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from core.view_programs import check
from graph.launches import Recorded

import wingrad as wg
from wingrad import nn
from wingrad.core import storage
from wingrad.core.storage import owner_of
from wingrad.core.views import path
from wingrad.errors import DTypeError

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


@on_each_device
@eager_and_traced
def test_tensors_that_are_copied_together_go_on_sharing(trace):
    def copies(x):
        whole, row = copy.deepcopy((x, x[0]))
        row += 1
        return whole, row, copy.copy(x).add_(2)

    x, fast = wg.zeros(2, 2), trace(copies)
    for whole, row, alone in (fast(x), fast(x)):
        row += 1
        assert (whole.sum(), alone.sum(), x.sum()) == (4, 8, 0)


@eager_and_traced
@pytest.mark.parametrize("name", ["zeros_like", "ones_like", "rand_like", "randn_like"])
def test_a_tensor_like_a_transposed_one_is_transposed(trace, name):
    def is_reached(api, x):
        like = getattr(api, name)(x)
        like.reshape(-1).fill_(100)
        return (like == 100).all()

    for turn in (lambda x: x, lambda x: x.T, lambda x: x[:, ::2], lambda x: x.T[::2]):
        expected = is_reached(torch, turn(torch.zeros(3, 4))).item()
        assert trace(is_reached)(wg, turn(wg.zeros(3, 4))).item() == expected


def test_a_view_as_another_dtype_shares_the_bits_and_needs_the_same_width():
    x = wg.zeros(2)
    x.view(wg.int32)[1] = 0x3F800000
    assert x.tolist() == [0, 1]
    with pytest.raises(DTypeError, match="another width"):
        x.view(wg.uint8)


def test_a_tie_survives_loading_but_a_deep_copy_unties_parameters():
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 2))
    model[1].weight.data = model[0].weight.data.t()
    model.load_state_dict({key: value * 2 for key, value in model.state_dict().items()})
    twin, (whole, row) = copy.deepcopy(model), copy.deepcopy([x := wg.zeros(2, 2), x[0]])
    for each in (model[0].weight.data, twin[0].weight.data, whole):
        each.fill_(1)
    assert model[1].weight.sum() == 6 != twin[1].weight.sum()
    assert (row.sum(), x.sum()) == (2, 0)


def test_a_write_in_a_hook_changes_the_gradient():
    w = wg.ones(3, requires_grad=True)
    w.register_hook(lambda gradient: gradient.clamp_(-1, 1) is None or None)
    (w * wg.tensor([0.5, 2.0, 3.0])).sum().backward()
    assert w.grad.tolist() == [0.5, 1, 1]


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


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x[1:],
        lambda x: x[:, 0:][2::1],
        lambda x: x.view(-1).view(len(x), -1),
        lambda x: x.T,
        lambda x: x.data.view(x.shape),
    ],
)
def test_a_chain_of_like_views_stays_short(step):
    def run(api):
        x = view = api.zeros(300, 2)
        for _ in range(100):
            view = step(view)
            view[0] += 1
        return x.tolist(), view

    ours, view = run(wg)
    assert ours == run(torch)[0] and len(path(view._alias.view)) <= 5


def test_a_recurrence_over_rows_keeps_rows_for_its_gradient():
    x, w = wg.ones(400, 200), wg.full((200,), 0.5, requires_grad=True)
    tracemalloc.start()
    for i in range(1, 40):
        x[i] = x[i - 1] * w
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    x[3].sum().backward()
    assert peak < 6 * x.numel() * 4 and w.grad.tolist() == [0.75] * 200


@pytest.mark.parametrize("loop", ["inside", "of constants", "around"])
def test_a_traced_loop_over_rows_copies_the_tensor_once(loop, monkeypatch):
    rows, x = wg.randn(20, 200), wg.zeros(400, 200)
    monkeypatch.setattr(
        storage.Storage, "donate", lambda s, own=storage.Storage.donate: places.add(s) or own(s)
    )
    places, put = set(), wg.function(lambda i, row: x.__setitem__(i, row))

    @wg.function
    def fill(target, rows):
        target = wg.zeros(400, 200) if loop == "of constants" else target
        for i in range(20):
            target[i] = float(i) if loop == "of constants" else rows[i] + target[i - 1] * 0
        return target

    if loop == "around":
        for i in range(20):
            put(i, rows[i])
    else:
        with Recorded() as launches:
            x = fill(x, rows)
    expected = wg.arange(20.0)[:, None] if loop == "of constants" else rows
    assert (x[:20] == expected).all() and not x[20:].any()
    if loop == "inside":  # each write after the first takes the place of the one before
        assert sum(old.size == x.numel() for old, _ in launches.overwritten) == 19
    else:
        assert len(places) == 1


@pytest.mark.parametrize("is_traced", [False, True])
def test_ctrl_c_at_any_moment_leaves_views_whole(is_traced):
    x = wg.zeros(400, 200)
    row, write = x[3], lambda value: x.__setitem__(3, row + value)
    write = wg.function(write) if is_traced else write
    write(wg.ones(()))
    for moment in range(1, 3000):
        calls = itertools.count()

        def interrupt(frame, event, _, moment=moment, calls=calls):
            # Python takes a signal as a function starts.
            code = frame.f_code
            is_own = "wingrad" in code.co_filename and not code.co_flags & inspect.CO_GENERATOR
            if event == "call" and is_own and next(calls) == moment:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)
        try:
            write(wg.ones(()))
        except KeyboardInterrupt:
            pass
        else:
            break
        finally:
            sys.setprofile(None)
            wg.set_grad_enabled(True)
        kept = x.clone()
        x[3] = -moment
        assert row.tolist() == x[3].tolist() == [-moment] * 200 != kept[3].tolist()
