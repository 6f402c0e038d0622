import random

import numpy as np
import pytest
from PIL import Image

import wingrad as wg
from wingrad import data
from wingrad.data import transforms


class Draws(data.Dataset):
    def __init__(self, size=8):
        self.size, self.loaded = size, []

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.loaded.append(index)
        return np.array([index, np.random.randn(), random.random(), wg.rand(()).item()])


class Shards(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        for index in range(worker.id, 7, worker.num_workers) if worker else range(7):
            yield np.array([index, np.random.rand()])


class LazyShuffle(data.Sampler):
    def __iter__(self):
        for _ in range(8):
            yield np.random.randint(8)


def rows(batches):
    return [row for batch in batches for row in batch.tolist()]


def seeded(*arguments, seed=5, epoch=0, **options):
    loader = data.DataLoader(*arguments, **options)
    loader.seed, loader.epoch = seed, epoch
    return loader


def test_workers_draw_different_numbers_and_the_same_again_for_a_seed():
    def two_epochs(seed):
        wg.manual_seed(seed)
        loader = data.DataLoader(Draws(), num_workers=2)
        return np.array(rows(loader) + rows(loader))[:, 1:]

    first = two_epochs(0)
    assert len(np.unique(first[:, 0])) == 16 and len(np.unique(first)) == 48
    assert (two_epochs(0) == first).all() and (two_epochs(1) != first).all()


@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize("start", [0, 2, 9])
def test_batches_depend_on_neither_workers_nor_start(workers, start):
    unbroken = seeded(Draws(11), 3, True)
    rows(unbroken)
    resumed = seeded(Draws(11), 3, True, num_workers=workers, epoch=1)
    assert rows(resumed.iterate(start)) == rows(unbroken)[3 * start :]


def test_augmented_batches_have_the_same_bits_and_layout_from_workers():
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 24, 3), dtype="u1"))
    augment = transforms.Compose(
        [
            transforms.RandomResizedCrop(12),
            transforms.RandomRotation(20),
            transforms.ColorJitter(0.3, 0.3, 0.3, 0.1),
            transforms.ToTensor(),
            transforms.RandomHorizontalFlip(),
            transforms.Lambda(lambda x: x.permute(1, 2, 0) + wg.randn(())),
        ]
    )

    class Augmented(Draws):
        def __getitem__(self, index):
            return augment(image)

    here, there = (list(seeded(Augmented(), 4, num_workers=count)) for count in (0, 2))
    assert rows(here) == rows(there) and rows(here[:1]) != rows(here[1:])
    assert here[0].numpy().strides == there[0].numpy().strides


def test_a_samples_numbers_do_not_depend_on_the_batch_size():
    assert rows(seeded(Draws(), 2, True)) == rows(seeded(Draws(), 5, True))


def test_iterate_counts_the_epoch_at_once_and_loads_nothing_before_start():
    loader = data.DataLoader(Draws(), 3)
    batches = loader.iterate(2)
    assert loader.epoch == 1
    assert len(rows(batches)) == 2 and loader.dataset.loaded == [6, 7]


@pytest.mark.parametrize(
    "make",
    [
        lambda: data.RandomSampler(range(8), generator=wg.Generator()),
        lambda: data.RandomSampler(range(8), replacement=True, num_samples=20),
        lambda: data.SubsetRandomSampler(range(8), wg.Generator()),
        lambda: data.WeightedRandomSampler([1] * 8, 8, generator=wg.Generator()),
        LazyShuffle,
    ],
)
def test_a_samplers_order_depends_only_on_seed_and_epoch(make):
    loader = seeded(range(8), 3, sampler=make())
    first, second = rows(loader), rows(loader)
    batched = data.BatchSampler(make(), 3, False)
    assert first != second == rows(seeded(range(8), batch_sampler=batched, epoch=1))
    assert first != rows(seeded(range(8), 3, sampler=make(), seed=6))


def test_the_seed_comes_from_the_loaders_or_the_samplers_generator():
    def seeds(seed):
        sampler = data.RandomSampler(range(8), generator=wg.Generator().manual_seed(seed))
        own = data.DataLoader(range(8), generator=wg.Generator().manual_seed(seed))
        return {own.seed, data.DataLoader(range(8), sampler=sampler).seed}

    assert seeds(1) == seeds(1) and not seeds(1) & seeds(2)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_callers_random_streams_go_on_undisturbed(workers):
    def draws(batches):
        np.random.seed(1), random.seed(1), wg.manual_seed(1)
        return [(np.random.randn(), random.gauss(), wg.rand(()).item()) for _ in batches]

    assert draws(data.DataLoader(Draws(), 2, True, num_workers=workers)) == draws(range(4))


def test_a_random_collate_function_is_keyed_too():
    dataset = data.TensorDataset(wg.arange(6))
    here, there = (
        list(seeded(dataset, 2, num_workers=count, collate_fn=lambda _: random.random()))
        for count in (0, 2)
    )
    assert here == there and len(set(here)) == 3


def test_a_tensor_dataset_is_indexed_once_a_batch(monkeypatch):
    calls, original = [], data.TensorDataset.__getitem__
    monkeypatch.setattr(
        data.TensorDataset, "__getitem__", lambda self, at: calls.append(at) or original(self, at)
    )
    dataset = data.TensorDataset(wg.arange(12.0).reshape(6, 2), wg.arange(6))
    loader = data.DataLoader(data.Subset(data.Subset(dataset, [5, 4, 3, 1]), [3, 0, 1]), 2)
    batches = [[column.tolist() for column in batch] for batch in loader]
    assert batches == [[[[2, 3], [10, 11]], [1, 5]], [[[8, 9]], [4]]]
    assert len(calls) == len(loader) == 2


def test_a_subclass_of_tensor_dataset_sees_single_samples():
    class Summed(data.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0].sum()

    assert rows(data.DataLoader(Summed(wg.ones(3, 2)), 3)) == [2, 2, 2]


def test_without_a_batch_size_samples_come_one_by_one():
    loader = data.DataLoader([(np.ones(2), "a")], batch_size=None)
    ((values, name),) = loader
    assert (type(values), values.shape, name, len(loader)) == (wg.Tensor, (2,), "a", 1)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_iterable_dataset_is_read_to_its_end_and_resumes(workers):
    whole = rows(seeded(Shards(), 2, num_workers=workers))
    assert sorted(index for index, _ in whole) == list(range(7))
    assert len({number for _, number in whole}) == 7
    assert rows(seeded(Shards(), 2, num_workers=workers).iterate(1)) == whole[2:]
    assert len(rows(seeded(Shards(), 2, num_workers=workers, drop_last=True))) == 6


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        ([1], {"batch_size": 0}, "batch_size must be"),
        ([1], {"num_workers": -1}, "num_workers must be"),
        ([1], {"shuffle": True, "sampler": [0]}, "drop shuffle"),
        ([1], {"batch_size": 2, "batch_sampler": [[0]]}, "drop batch_size"),
        ([1], {"persistent_workers": True}, "persistent_workers"),
        ([1], {"prefetch_factor": 2}, "need num_workers"),
        ([], {"shuffle": True}, "empty"),
        (Shards(), {"shuffle": True}, "own order"),
        (iter([1]), {}, "make a list"),
    ],
)
def test_mistakes_are_explained(dataset, options, message):
    with pytest.raises(wg.WingradError, match=message):
        data.DataLoader(dataset, **options)
