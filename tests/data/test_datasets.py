from collections import Counter, namedtuple

import numpy as np
import pytest
import torch
from PIL import Image

import wingrad as wg
from wingrad import data

Pair = namedtuple("Pair", "x y")


def test_concatenation_and_subsets_index_as_lists_do():
    joined = data.ConcatDataset([[0, 1], [], [2, 3, 4]])
    assert [joined[index] for index in range(-5, 5)] == [0, 1, 2, 3, 4] * 2
    assert list(joined + data.Subset(joined, wg.tensor([4, 0]))) == [0, 1, 2, 3, 4, 4, 0]


@pytest.mark.parametrize("lengths", [[3, 8], [0.3, 0.3, 0.4], [0.5, 0.5], [1.0], [0, 11]])
def test_random_split_deals_every_sample_once_in_pytorchs_sizes(lengths):
    parts = data.random_split(range(11), lengths)
    expected = torch.utils.data.random_split(range(11), lengths)
    assert list(map(len, parts)) == list(map(len, expected))
    assert sorted(sample for part in parts for sample in part) == list(range(11))


def test_random_split_follows_its_generator():
    def split(seed):
        return data.random_split(range(30), [20, 10], wg.Generator().manual_seed(seed))[1].indices

    assert split(1) == split(1) != split(2)


def test_random_samplers_draw_what_they_should():
    assert sorted(data.RandomSampler(range(9))) == list(range(9))
    assert sorted(Counter(data.RandomSampler(range(3), num_samples=7)).values()) == [2, 2, 3]
    assert set(data.RandomSampler(range(3), True, 99)) == {0, 1, 2}
    assert sorted(data.SubsetRandomSampler([7, 3, 5])) == [3, 5, 7]
    counts = Counter(data.WeightedRandomSampler(wg.tensor([1.0, 0, 3]), 4000))
    assert counts[1] == 0 and counts[2] == pytest.approx(3000, abs=110)
    assert sorted(data.WeightedRandomSampler([1, 0, 3], 2, replacement=False)) == [0, 2]


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("size", [0, 6, 7])
def test_batch_sampler_matches_pytorch(size, drop_last):
    ours = data.BatchSampler(data.SequentialSampler(range(size)), 3, drop_last)
    theirs = torch.utils.data.BatchSampler(range(size), 3, drop_last)
    assert (list(ours), len(ours)) == (list(theirs), len(theirs))


def plain(batch):
    if isinstance(batch, wg.Tensor | torch.Tensor):
        return batch.numpy().dtype, batch.tolist()
    if isinstance(batch, dict):
        return {key: plain(value) for key, value in batch.items()}
    return (type(batch), list(map(plain, batch))) if isinstance(batch, list | tuple) else batch


@pytest.mark.parametrize(
    "batch",
    [
        [1, 2],
        [0.5, 1.5],
        [True, False],
        [np.float32(1), np.float32(2)],
        [np.eye(2, dtype="u1")] * 3,
        [("a", 1), ("b", 2)],
        [{"x": [1, 2], "y": "a"}, {"y": "b", "x": [3, 4]}],
        [Pair(np.ones(2), 1), Pair(np.zeros(2), 2)],
    ],
)
def test_collate_matches_pytorch(batch):
    assert plain(data.default_collate(batch)) == plain(torch.utils.data.default_collate(batch))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: data.TensorDataset(wg.ones(2), wg.ones(3)), r"\(2,\), \(3,\)"),
        (lambda: data.TensorDataset(np.ones(2)), "wg.tensor"),
        (lambda: data.random_split(range(5), [2, 2]), "dataset's 5"),
        (lambda: data.random_split(range(5), [6, -1]), "dataset's 5"),
        (lambda: data.WeightedRandomSampler([1, -1], 1), "none negative"),
        (lambda: data.WeightedRandomSampler([1, 0], 2, False), "replacement=True"),
        (lambda: data.default_collate([wg.ones(2), wg.ones(3)]), r"\(2,\) and \(3,\); resize"),
        (lambda: data.default_collate([[1], [1, 2]]), "same length"),
        (lambda: data.default_collate([{"a": 1}, {"b": 1}]), "same keys"),
        (lambda: data.default_collate([Image.new("L", (1, 1))]), "ToTensor"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(wg.WingradError, match=message):
        call()
