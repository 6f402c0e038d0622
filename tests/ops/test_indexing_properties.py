"""Seeded random index expressions, read and written, against PyTorch."""

import numpy as np
import pytest
import torch

import wingrad as wg
from wingrad.errors import IndexingError


def random_slice(rng, size):
    start, stop = (
        None if rng.random() < 0.4 else int(rng.integers(-size - 2, size + 3)) for _ in range(2)
    )
    return slice(start, stop, [None, 1, 2, 3][rng.integers(4)])


def random_mask(rng, shape, count):
    """A mask that is true `count` times, or else once, so that it broadcasts with other indices."""
    mask = np.zeros(shape, bool)
    mask.flat[rng.choice(mask.size, count if count <= mask.size else 1, replace=False)] = True
    return mask


def random_key(rng, shape):
    count = int(rng.integers(0, 4))
    index_shapes = [(count,), (1,), (2, 1), (2, count), ()]
    key, axis, has_ellipsis = [], 0, False
    while axis < len(shape):
        kind, size, used = rng.integers(10), shape[axis], 1
        if kind == 0:
            key.append(int(rng.integers(-size, size)))
        elif kind <= 3:
            key.append(random_slice(rng, size))
        elif kind == 4:
            key.append(True if rng.random() < 0.2 else None)
            used = 0
        elif kind == 5 and not has_ellipsis:
            key.append(...)
            used, has_ellipsis = int(rng.integers(len(shape) - axis + 1)), True
        elif kind == 6:
            used = int(rng.integers(1, min(2, len(shape) - axis) + 1))
            key.append(random_mask(rng, shape[axis : axis + used], count))
        else:
            index = np.array(rng.integers(-size, size, index_shapes[rng.integers(5)]))
            key.append(index.tolist() if index.size and rng.random() < 0.3 else index)
        axis += used
    return key if has_ellipsis else key[: len(key) - rng.integers(2)]


def convert(library, key):
    return tuple(library.tensor(item) if isinstance(item, np.ndarray) else item for item in key)


def cases(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        x = rng.standard_normal(rng.integers(1, 5, rng.integers(0, 5)))
        yield rng, np.asarray(x), random_key(rng, x.shape)


def assert_same(ours, theirs, key):
    np.testing.assert_allclose(
        ours.detach().numpy(), theirs.detach().numpy(), atol=1e-12, strict=True, err_msg=str(key)
    )


@pytest.mark.parametrize("seed", range(8))
def test_reads_and_their_gradients(seed):
    for rng, array, key in cases(seed):
        ours, theirs = (library.tensor(array, requires_grad=True) for library in (wg, torch))
        result, expected = ours[convert(wg, key)], theirs[convert(torch, key)]
        assert_same(result, expected, key)
        weights = np.asarray(rng.standard_normal(result.shape))
        result.backward(wg.tensor(weights))
        expected.backward(torch.tensor(weights))
        assert_same(ours.grad, theirs.grad, key)


@pytest.mark.parametrize("seed", range(8))
def test_writes_and_their_gradients(seed):
    for rng, array, key in cases(seed):
        target = torch.tensor(array)[convert(torch, key)].shape
        shape = [size if rng.random() < 0.7 else 1 for size in target]
        values = np.asarray(rng.standard_normal(shape[rng.integers(len(shape) + 1) :]))
        x, v = wg.tensor(array, requires_grad=True), wg.tensor(values, requires_grad=True)
        written = x.clone()
        written[convert(wg, key)] = v

        # PyTorch promises nothing for a cell written twice, so its read says which cells are meant.
        cells = torch.arange(array.size).reshape(array.shape)[convert(torch, key)].flatten()
        origins = np.arange(array.size)
        sources = np.broadcast_to(np.arange(values.size).reshape(values.shape), target)
        for cell, source in zip(cells.tolist(), sources.flat, strict=True):
            origins[cell] = array.size + source
        both = torch.tensor(np.append(array, values), requires_grad=True)
        expected = both[origins].reshape(array.shape)
        assert_same(written, expected, key)

        weights = np.asarray(rng.standard_normal(array.shape))
        written.backward(wg.tensor(weights))
        expected.backward(torch.tensor(weights))
        assert_same(wg.cat([x.grad.flatten(), v.grad.flatten()]), both.grad, key)


@pytest.mark.parametrize("seed", range(3))
def test_numbers_written_and_added(seed):
    for _, array, key in cases(seed):
        ours, theirs = wg.tensor(array), torch.tensor(array)
        for library, x in ((wg, ours), (torch, theirs)):
            x[convert(library, key)] += 2
        assert_same(ours, theirs, key)
        ours[convert(wg, key)] = theirs[convert(torch, key)] = 7
        assert_same(ours, theirs, key)


@pytest.mark.parametrize(
    "key",
    [
        [0, 1],
        [],
        [True, False],
        range(2),
        False,
        (0, False),
        np.array([[0, 1], [1, 1]]),
        np.array([1, 0], np.int32),
        np.int64(1),
        (slice(np.int64(1), None), (0, 2)),
        (0, slice(None), [0, 1]),
    ],
    ids=str,
)
def test_other_spellings_of_an_index(key):
    array = np.arange(24.0).reshape(2, 3, 4)
    assert_same(wg.tensor(array)[key], torch.tensor(array)[key], key)


@pytest.mark.parametrize("index", [3, -4, [0, 3], [-4], np.array([[3]])], ids=str)
def test_an_index_out_of_range_is_named_with_the_size(index):
    x = wg.zeros(2, 3)
    with pytest.raises(IndexingError, match=r"index (3|-4) is out of range .* size 3"):
        x[:, index]
    with pytest.raises(IndexingError, match=r"index (3|-4) is out of range .* size 3"):
        x[:, index] = 1


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[0],
        lambda x: x[wg.tensor(0)],
        lambda x: x.view(-1),
        lambda x: x.T,
        lambda x: x.expand(2, 2, 3),
        lambda x: x.chunk(2)[0],
        lambda x: x.unbind()[0],
        lambda x: x.narrow(0, 0, 1),
        lambda x: x.diagonal(),
    ],
)
def test_a_write_into_a_view_reaches_its_base(view):
    x = wg.zeros(2, 3)
    view(x)[0] = 5
    assert (view(x)[0] == 5).all() and x.sum() == 5 * view(x)[0].numel()


@pytest.mark.parametrize(
    "copy",
    [
        lambda x: x[[0, 1]],
        lambda x: x.flip(0),
        lambda x: x.repeat(1, 1),
        lambda x: x.roll(0),
        lambda x: x.repeat_interleave(1, 0),
        lambda x: wg.cat([x]),
        lambda x: wg.stack([x]),
        lambda x: x.sort().values,
    ],
)
def test_what_pytorch_copies_is_independent_of_its_source(copy):
    array = np.zeros((2, 3), np.float32)
    result = copy(wg.from_numpy(array))
    array += 1
    assert not result.numpy().any()
    result[0] = 5
    assert (array == 1).all()


def test_length_iteration_and_membership():
    x = wg.arange(6).reshape(3, 2)
    assert len(x) == 3
    assert [row.tolist() for row in x] == [[0, 1], [2, 3], [4, 5]]
    assert list(x[:0]) == []
    assert 5 in x
    assert 6 not in x
    for function in (len, iter):
        with pytest.raises(TypeError, match="without dimensions"):
            function(wg.tensor(1))


def test_the_pieces_of_an_unbind_share_one_step_of_the_backward_pass():
    x = wg.ones(50, 2, requires_grad=True)
    rows = x.unbind()
    assert len({row.grad_fn.edges[0][0] for row in rows}) == 1
    (rows[3] * 2 + rows[7]).sum().backward()
    assert x.grad[:, 0].tolist() == [{3: 2, 7: 1}.get(row, 0) for row in range(50)]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, one: x[0, one],
        lambda x, one: x[one:],
        lambda x, one: x[:one],
        lambda x, one: x[::one],
        lambda x, one: x.reshape(one, -1),
        lambda x, one: x.flatten(one),
        lambda x, one: x.transpose(0, one),
        lambda x, one: x.permute(one, 0),
    ],
)
def test_a_float_is_refused_even_after_the_equal_integer_was_cached(call):
    x = wg.arange(6).reshape(2, 3)
    assert call(x, 1).tolist() == call(torch.arange(6).reshape(2, 3), 1).tolist()
    with pytest.raises(wg.WingradError, match="integer"):
        call(x, 1.0)


def test_true_is_a_mask_even_after_the_index_one_was_cached():
    x, expected = wg.arange(6).reshape(2, 3), torch.arange(6).reshape(2, 3)
    for key in [(0, 1), (0, True), 1, True]:
        assert x[key].tolist() == expected[key].tolist()
