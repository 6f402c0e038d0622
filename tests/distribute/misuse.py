"""What would silently give wrong weights must raise, on every rank."""

import subprocess
import sys

import numpy as np
import pytest

import wingrad as wg
from wingrad import data, nn, optim

strategy = wg.distribute.MirroredStrategy()
model, points = strategy.replicate(nn.Linear(1, 1)), wg.arange(9.0)[:, None]
batches = points.split(3)

with pytest.raises(wg.DistributedError, match="take turns"):
    list(zip(strategy.shard(batches), strategy.shard(batches), strict=True))
assert len(set(strategy.gather(float(wg.rand(1))))) == 1
assert strategy.mean(float(strategy.rank)) == 0.5

(first, *_) = list(strategy.shard(batches))
with pytest.raises(wg.ArgumentError, match="weight="):
    strategy.backward(model(first).mean())
strategy.backward(model(first).mean(), weight=len(first))
assert wg.allclose(model.weight.grad, batches[0].mean())

temperature = wg.ones((), requires_grad=True)
with pytest.raises(wg.DistributedError, match="not replicated"):
    for x in strategy.shard(batches):
        strategy.backward((model(x) / temperature).mean())

order = np.random.default_rng(strategy.rank).permutation(9).tolist()
with pytest.raises(wg.DistributedError, match="different orders"):
    list(strategy.shard(data.DataLoader(data.TensorDataset(points), 3, sampler=order)))


class Noisy(data.Dataset):
    """With a generator of its own, which does not make the ranks' data differ."""

    def __init__(self, labels):
        self.labels, self.random = labels, np.random.default_rng()

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.random.normal(size=1), self.labels[index]


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(order)


assert len(list(strategy.shard(data.DataLoader(Noisy(range(9)), 3)))) == 3
for unlike in (
    data.DataLoader(Noisy(order), 3),
    data.DataLoader(data.Subset(data.TensorDataset(points[order]), range(6)), 3),
    data.DataLoader(Stream(), 3),
    [points[:2], points[order]],
):
    with pytest.raises(wg.DistributedError, match=r"data .*differs"):
        list(strategy.shard(unlike))


class Flattening(nn.Linear):
    def forward(self, x):
        return super().forward(x).flatten()


flat = Flattening(1, 2)
trainer = wg.Trainer(flat, optim.SGD(flat.parameters()), lambda o, _: o.max(), strategy=strategy)
with pytest.raises(wg.DistributedError, match="samples on their first axis"):
    trainer.fit([(points, points)])

with pytest.warns(UserWarning, match="train alone"):
    wg.Trainer(model, optim.SGD(model.parameters()), nn.MSELoss())

assert strategy.sum(wg.tensor(True)) == 2
child = "import wingrad as wg; print(wg.distribute.MirroredStrategy().num_replicas_in_sync)"
assert subprocess.check_output([sys.executable, "-c", child], text=True) == "1\n"
