"""A run in which one thing goes wrong: `troubled.py FAULT`. Rank 1 is the one at fault."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

import wingrad as wg
from wingrad import data, nn, optim


class Fault(wg.train.Callback):
    def on_batch_end(self, trainer, logs):
        if fault == "wait":
            Path("running").touch() if trainer.step > 5 else None
            time.sleep(0.02)
        if fault == "freeze" and trainer.step == 13:
            strategy.gather("both are here")  # a slow start is no freeze
            strategy._group.timeout = 2
        if is_at_fault and trainer.step == 13:
            trainer.stop_training = fault == "stop"
            ENDS.get(fault, int)()


ENDS = {
    "raise": lambda: 1 / 0,
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda: sys.exit(0),
    "freeze": lambda: time.sleep(3600),
}

fault = sys.argv[1]
strategy = wg.distribute.MultiWorkerMirroredStrategy(sync_batch_norm=True)
is_at_fault = strategy.rank == 1
wg.manual_seed(0)
activation = nn.Tanh() if is_at_fault and fault == "model" else nn.ReLU()
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), activation, nn.Linear(8, 2)).double()
count = 60 + (is_at_fault and fault == "data")
x, y = wg.randn(count, 4).double(), wg.randint(0, 2, (count,))
order = wg.tensor(np.random.permutation(count)) if fault == "shuffle" else wg.arange(count)
dataset = data.TensorDataset(x[order], y[order])
loader = data.DataLoader(dataset, batch_size=7, shuffle=True, num_workers=1)
optimizer = optim.Adam(model.parameters(), 0.01, eps=1e-3)
if fault == "backward":
    strategy.replicate(model)
    for x, y in strategy.shard(loader):
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
trainer = wg.Trainer(model, optimizer, nn.CrossEntropyLoss(), strategy=strategy)
callbacks = [Fault(), wg.train.TensorBoard()] if fault == "stop" else Fault()
epochs = 10**6 if fault == "wait" else 3
trainer.fit(loader, epochs, callbacks=callbacks, checkpoint="run", checkpoint_steps=2, resume=True)
print(f"rank {strategy.rank} has taken {trainer.step} steps\n", end="")
