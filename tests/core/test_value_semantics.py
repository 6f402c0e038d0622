"""A write changes one tensor. Where PyTorch would change a second, it does so here or raises."""

import pytest

import wingrad as wg
from wingrad import nn, optim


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


def test_data_writes_through_and_state_dict_refuses():
    model = nn.Linear(2, 2)
    before = model.weight.detach().clone()
    model.weight.data.mul_(2)
    model.weight.data -= before
    model.weight.data[0] += before[0]
    assert model.weight.equal(before * wg.tensor([[2], [1]]))
    with pytest.raises(wg.WriteError, match="load_state_dict"):
        model.state_dict()["weight"].mul_(2)


def test_an_old_data_does_not_undo_later_writes():
    x = wg.ones(1)
    data = x.data
    data.add_(1).add_(1)
    x += 10
    with pytest.raises(wg.WriteError, match="out of date"):
        data.mul_(2)
    assert x.item() == 13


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
def test_a_write_that_would_be_lost_raises(alias):
    x = wg.ones(2, 2)
    view = alias(x)
    with pytest.raises(wg.WriteError, match="would be lost"):
        view += 1
    with pytest.raises(wg.WriteError, match="would be lost"):
        view.zero_()
    with pytest.raises(wg.WriteError, match="would be lost"):
        view[0] = 5
    assert x.sum() == 4
    assert view.clone().zero_().sum() == 0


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
    assert x.tolist() == [[1, -1, -1], [0, -1, -1]]
    with pytest.raises(wg.WriteError):
        x[0][1] += 1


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
