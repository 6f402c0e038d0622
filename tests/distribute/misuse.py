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

with pytest.warns(UserWarning, match="train alone"):
    wg.Trainer(model, optim.SGD(model.parameters()), nn.MSELoss())

assert strategy.sum(wg.tensor(True)) == 2
child = "import wingrad as wg; print(wg.distribute.MirroredStrategy().num_replicas_in_sync)"
assert subprocess.check_output([sys.executable, "-c", child], text=True) == "1\n"
