"""What samples do not show of the shape functions: writes, traces at several sizes, extremes."""

import numpy as np
import pytest
import torch

import wingrad as wg


def agree(program, *arrays):
    ours, theirs = (program(m, *map(m.tensor, arrays)) for m in (wg, torch))
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a.detach().numpy(), b.detach().numpy(), 1e-6, strict=True)


@pytest.mark.parametrize("length", [9, 300_000])  # a large tensor is written in its own memory
@pytest.mark.parametrize("detach", [False, True])
def test_a_write_to_one_window_reaches_the_source_and_the_other_windows(length, detach):
    def program(m, x):
        windows = x.unfold(0, 4, 2).detach() if detach else x.unfold(0, 4, 2)
        windows[0] = -1
        windows[1, 1:] += 10
        x[5] = 7
        x.as_strided((2, 2), (1, 1), 6)[0].zero_()
        return x, windows

    agree(program, np.arange(length, dtype=np.float32))


def test_all_overlapping_windows_cannot_be_updated_at_once():
    x = wg.ones(6)
    with pytest.raises(wg.WriteError, match="unfold"):
        x.unfold(0, 3, 1).add_(1)
    x.unfold(0, 3, 2).zero_()
    assert x.tolist() == [0, 0, 0, 0, 0, 1]


def test_views_from_before_a_reshape_in_place_still_share_values_and_gradients():
    def program(m, leaf):
        x = leaf.requires_grad_() * 2
        row = x[0]
        assert x.t_().unsqueeze_(0) is x
        row *= leaf[1]
        x[0, 1] += leaf[:, 0]
        return x, row, *m.autograd.grad((x * x).sum() + row.sum(), leaf)

    agree(program, np.arange(6.0).reshape(2, 3))


def test_a_tensor_that_was_reshaped_in_place_serves_the_tape_and_traces():
    x, weight = wg.arange(6.0).view(2, 3).clone(), wg.ones(2, 3, requires_grad=True)
    product, row = x * weight, x[0]
    x.t_()
    product.sum().backward()
    assert weight.grad.tolist() == [[0, 1, 2], [3, 4, 5]]
    wg.function(lambda x: x[0].add_(10))(x)
    assert x.tolist() == [[10, 13], [1, 4], [2, 5]] and row.tolist() == [10, 1, 2]


def test_a_leaf_is_reshaped_in_place_only_without_gradients():
    weight = wg.ones(2, 3, requires_grad=True)
    with pytest.raises(wg.WriteError, match="without the underscore"):
        weight.t_()
    with wg.no_grad():
        weight.t_()
    weight.sum().backward()
    assert weight.is_leaf and weight.grad.shape == (3, 2)


def test_a_trace_refuses_to_reshape_its_argument():
    with pytest.raises(wg.GraphError, match="without the underscore"):
        wg.function(lambda x: x.unsqueeze_(0))(wg.ones(2))


def test_as_strided_counts_in_memory_order():
    def program(m, x):
        heads = x.transpose(0, 1)  # as in Longformer, whose chunks overlap by half
        head, token, feature = heads.stride()
        return [heads.as_strided((2, 3, 4, 5), (head, 2 * token, token, feature))]

    agree(program, np.arange(80.0).reshape(8, 2, 5))


TRACED = {
    "unique": lambda x: x.unique(return_inverse=True, return_counts=True),
    "unique_rows": lambda x: wg.stack([x % 2, x, x // 3], 1).unique(dim=0, return_counts=True),
    "bincount": lambda x: (x.bincount(), x[x > 4].bincount(minlength=2)),
    "isin": lambda x: (wg.isin(x, x[x > 4] - 1), wg.searchsorted(x.sort().values, x)),
    "windows": lambda x: (x.unfold(0, 3, 2), *(x + 1).tensor_split(3), (x + 1).unsqueeze_(0)),
    "pieces": lambda x: (x[x > 0].diff(), x[x > 0].diag(), x.masked_scatter(x > 2, -x)),
}


@pytest.mark.parametrize("name", TRACED)
def test_a_trace_follows_sizes_and_values(name):
    traced, rng = wg.function(TRACED[name]), np.random.default_rng(0)
    for length, high in [(12, 8), (12, 3), (17, 9), (40, 20)]:
        x = wg.tensor(rng.integers(0, high, length))
        assert [y.tolist() for y in traced(x)] == [y.tolist() for y in TRACED[name](x)]


def test_windows_that_a_trace_returns_are_views():
    windows_of = wg.function(lambda x: x.unfold(0, 3, 1))
    for length in (4, 4, 6):
        x = wg.zeros(length)
        windows = windows_of(x)
        windows[0] = 1
        assert x.sum().item() == 3 and windows[1].tolist() == [1, 1, 0]


def test_searching_among_extremes():
    def program(m, x):
        ordered, large = x[:-2], m.tensor([2**62, 2**62 + 1] * 9)
        return (
            m.searchsorted(ordered, x),
            m.searchsorted(ordered, x, right=True),
            m.isin(x, x.repeat(2)),
            m.isin(large, large[::2]),
            m.unique(large),
            *m.unique(x, return_counts=True),
        )

    agree(program, np.float32([-np.inf, -0.0, 0, 1, 1, np.inf, np.nan, np.nan]))


def test_unique_orders_wide_rows():
    rows = np.random.default_rng(0).integers(0, 2, (20, 77))
    rows[:, :70] = rows[0, :70]
    agree(lambda m, x: m.unique(x, True, True, True, 0), np.concatenate([rows, rows[::3]]))


def test_bad_values_are_named():
    with pytest.raises(wg.ShapeError, match="fewer elements"):
        wg.ones(3).masked_scatter(wg.ones(3) > 0, wg.ones(2))
    with pytest.raises(wg.ArgumentError, match="negative"):
        wg.tensor([1, -1]).bincount()
    with pytest.raises(wg.ArgumentError, match="finite"):
        wg.tensor([1, wg.nan]).histc()


CALLS = [
    lambda m, x: m.cat(tensors=(m.tensor([]), x.long(), x), dim=np.int64(1)),
    lambda m, x: m.concatenate([x, x], axis=1),
    lambda m, x: m.split(tensor=x, split_size_or_sections=[m.tensor(1), np.int32(2)])[1],
    lambda m, x: x.split(split_size=m.tensor(2), dim=-1)[1],
    lambda m, x: x.chunk(m.tensor(2), 1)[1],
    lambda m, x: m.reshape(x, shape=[m.tensor(2), np.int64(-1)]),
    lambda m, x: x.view(size=(1, 12, 1)).squeeze(0, 2),
    lambda m, x: x.repeat(repeats=(2, 1)).sum_to_size(size=(1, 4)),
    lambda m, x: m.permute(x, dims=[1, 0]).flip(dims=(0,)).roll(shifts=m.tensor(1), dims=0),
    lambda m, x: x.narrow(1, m.tensor(1), m.tensor(2)),
    lambda m, x: x.view(m.int32).view(dtype=m.float32),
    lambda m, x: x[range(3), range(1, 4)],
    lambda m, x: x[m.tensor(1) :, : np.int64(3)],
    lambda m, x: x[[m.tensor(2), m.tensor(0)], :],
    lambda m, x: x.topk(k=m.tensor(2), dim=m.tensor(0)).values,
    lambda m, x: x.unflatten(dim=1, sizes=[2, -1]).select(dim=0, index=m.tensor(1)),
    lambda m, x: m.repeat_interleave(x[0].long()),
    lambda m, x: x.repeat_interleave(m.tensor(2), dim=m.tensor(1)),
    lambda m, x: x.index_select(dim=1, index=m.tensor([2], dtype=m.int32)),
    lambda m, x: reversed(x),
]


@pytest.mark.parametrize("call", CALLS)
def test_arguments_as_programs_write_them(call):
    agree(lambda m, x: [call(m, x)], np.arange(12, dtype=np.float32).reshape(3, 4))
