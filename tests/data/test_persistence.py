"""Workers that outlast a pass, and what `utils.data` adds to `data`."""

import copy
import multiprocessing
import os

import pytest
import torch

import wingrad as wg
from wingrad.utils import data


class Draws(data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return index, wg.rand(()), data.get_worker_info().seed, os.getpid()


class Stream(data.IterableDataset):
    def __iter__(self):
        return (Draws()[index] for index in range(3))


def passes(dataset, persistent):
    """The second is left early."""
    wg.manual_seed(0)
    options = {"num_workers": 2, "persistent_workers": persistent}
    loader = data.DataLoader(dataset, 2, isinstance(dataset, Draws), **options)
    batches = [*loader, next(iter(loader)), *loader]
    values = [[column.tolist() for column in batch[:3]] for batch in batches]
    return values, {batch[3][0].item() for batch in batches}


@pytest.mark.parametrize("dataset", [Draws(), Stream()], ids=["indexed", "stream"])
def test_persistent_workers_give_the_batches_of_fresh_ones_and_end_with_their_loader(dataset):
    (values, processes), (expected, others) = passes(dataset, True), passes(dataset, False)
    assert values == expected and len({repr(batch[1]) for batch in values}) == len(values)
    assert (len(processes), len(others)) == (2, 5)
    assert not multiprocessing.active_children()


def test_two_passes_at_once_and_a_copy_have_workers_of_their_own():
    loader = data.DataLoader(range(4), num_workers=1, persistent_workers=True)
    list(loader)
    assert [(a.item(), b.item()) for a, b in zip(loader, loader, strict=True)] == [
        (n, n) for n in range(4)
    ]
    batches = list(copy.deepcopy(loader))
    assert len(batches) == 4 and len(multiprocessing.active_children()) == 1
    loader.collate_fn = sum
    assert list(loader) == [0, 1, 2, 3] and len(multiprocessing.active_children()) == 1


def test_a_pass_after_a_failure_starts_new_workers():
    loader = data.DataLoader(range(4), num_workers=1, persistent_workers=True)
    list(loader)
    (worker,) = multiprocessing.active_children()
    worker.kill()
    with pytest.raises(wg.WingradError, match="signal 9"):
        list(loader)
    assert len(list(loader)) == 4


@pytest.mark.parametrize(("size", "drop_last"), [(10, False), (10, True), (1, False), (9, True)])
def test_a_distributed_sampler_shares_out_as_pytorchs_does(size, drop_last):
    def shares(library):
        kind = library.utils.data.distributed.DistributedSampler
        return [list(kind(range(size), 3, rank, False, 0, drop_last)) for rank in range(3)]

    assert shares(wg) == shares(torch)


def test_ranks_shuffle_alike_and_by_the_epoch():
    samplers = [data.DistributedSampler(range(20), 2, rank) for rank in range(2)]
    first = list(samplers[0])
    assert sorted([*first, *samplers[1]]) == list(range(20)) and list(samplers[0]) == first
    samplers[0].set_epoch(1)
    assert list(samplers[0]) != first and len(data.DistributedSampler(range(20))) == 20


def test_datasets_are_stacked_chained_and_read_by_the_batch():
    class Bulk(data.Dataset):
        def __getitems__(self, indices):
            return [len(indices)] * len(indices)

    class Counting(data.IterableDataset):
        def __iter__(self):
            return iter(range(2))

    assert data.StackDataset(x="ab", y=[1, 2])[1] == {"x": "b", "y": 2}
    assert list(Counting() + Counting()) == [0, 1, 0, 1]
    assert [x.tolist() for x in data.DataLoader(data.Subset(Bulk(), range(3)), 2)] == [[2, 2], [1]]
    assert wg.utils.data.dataloader.default_collate is wg.data.default_collate
    with pytest.raises(wg.ShapeError, match="equally long"):
        data.StackDataset("ab", [1])
