"""Each rank writes the metrics of a model that changes nothing, to `RANK.json`."""

import json
from pathlib import Path

import numpy as np

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import data, nn, optim

NAMES = ["accuracy", "balanced_accuracy", "f1", "iou", "auc"]
RANDOM = np.random.default_rng(0)
# In batches of 7 the shards are uneven, and the last batch leaves ranks without a sample.
LOGITS = RANDOM.normal(size=(9, 4, 2)).astype("float32")[RANDOM.integers(9, size=29)]
CLASSES = RANDOM.choice([0, 1, 1, 2, -100], size=(29, 2))
LOSSES = {"on shards": F.cross_entropy, "on the whole": lambda o, t: F.cross_entropy(o, t) + 1}


class Crash(wg.train.Callback):
    def on_batch_end(self, trainer, logs):
        if trainer.step == 3:
            raise KeyError


def measured(strategy, name):
    def fit(**options):
        model = nn.PReLU(init=1.0)
        median = wg.train.Metric(lambda outputs, _: [outputs], np.median)
        optimizer, loss = optim.SGD(model.parameters(), 0), LOSSES[name]
        trainer = wg.Trainer(model, optimizer, loss, metrics=[*NAMES, median], strategy=strategy)
        loader = data.DataLoader(data.TensorDataset(wg.tensor(LOGITS), wg.tensor(CLASSES)), 7)
        options |= {"validation_data": loader, "checkpoint": name, "verbose": False}
        return trainer.fit(loader, **options)

    try:
        fit(callbacks=Crash(), checkpoint_steps=1)
    except KeyError:
        return fit(resume=True)


if __name__ == "__main__":
    strategy = wg.distribute.MirroredStrategy()
    found = [measured(strategy, name) for name in LOSSES]
    Path(f"{strategy.rank}.json").write_text(json.dumps(found))
