"""Training runs that any number of ranks must give the same results for.

As a script, each rank writes all its results to `RANK.safetensors`.
"""

import sys
from functools import partial

import numpy as np

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import data, nn, optim
from wingrad.distribute import gradients

SAMPLES, BATCH = 29, 7  # uneven on two and on three ranks, and the last batch has one sample


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(2, 16, 3, padding=1), nn.BatchNorm2d(16), nn.Tanh()),
            *(nn.Conv2d(16, 16, 3, bias=False), nn.BatchNorm2d(16, momentum=None), nn.ReLU()),
        )
        self.head, self.unused = nn.Linear(16 * 4 * 4, 3), nn.Linear(2, 2)

    def forward(self, x):
        return self.head(self.features(x).flatten(1))


def arrays(dtype):
    random = np.random.default_rng(0)
    return random.normal(1, 1, (SAMPLES, 2, 6, 6)).astype(dtype), random.integers(3, size=SAMPLES)


def parts(strategy, dtype, device="cpu", lr=0.01):
    wg.manual_seed(strategy.rank)  # only those of rank 0 may count
    model = Network().to(device, getattr(wg, dtype))
    optimizer = optim.SGD(model.parameters(), lr, momentum=0.9, weight_decay=0.01)
    loader = data.DataLoader(data.TensorDataset(*map(wg.tensor, arrays(dtype))), BATCH, True)
    return model, optimizer, loader


def by_hand(strategy, traced, dtype, epochs, device="cpu", lr=0.01):
    model, optimizer, loader = parts(strategy, dtype, device, lr)
    strategy.replicate(model)
    forward = wg.function(model) if traced == "model" else model

    def step(x, y):
        optimizer.zero_grad()
        loss = strategy.backward(F.cross_entropy(forward(x), y))
        optimizer.step()
        return loss

    run, losses, grads = wg.function(step) if traced == "step" else step, [], []
    for _ in range(epochs):
        for x, y in strategy.shard(loader):
            losses.append(run(x.to(device), y.to(device)))
            grads.append(
                wg.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
            )
    return {"losses": wg.stack(losses), "gradients": wg.stack(grads[:5]), **model.state_dict()}


def by_trainer(strategy, loss, trace=True, as_list=False):
    model, optimizer, loader = parts(strategy, "float64", lr=0.002)
    if as_list:
        x, y = arrays("float64")
        y[[0, 1, 2, 3, 9]] = -100  # all that rank 0 has of the first batch
        loader = [(x[i : i + BATCH], y[i : i + BATCH]) for i in range(0, SAMPLES, BATCH)]
    metrics = {"accuracy": "accuracy", "mean": lambda outputs, _: outputs.mean()}
    settings = {"metrics": metrics, "max_grad_norm": 5, "trace": trace, "strategy": strategy}
    trainer = wg.Trainer(model, optimizer, loss, **settings)
    history = trainer.fit(loader, 10, validation_data=loader, verbose=False)
    return {
        **{name: wg.tensor(values, dtype=wg.float64) for name, values in history.items()},
        "predicted": trainer.predict(loader),
        "confusion": wg.tensor(trainer.confusion_matrix(loader)),
        **model.state_dict(),
    }


class Augmented(data.Dataset):
    def __init__(self):
        self.loaded = []

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        self.loaded.append(index)
        return wg.tensor([index, np.random.random()], dtype=wg.float64)


def loading(strategy, workers):
    wg.manual_seed(strategy.rank)
    loader = data.DataLoader(Augmented(), BATCH, shuffle=True, num_workers=workers)
    shards = [
        shard for _ in range(2) for x in strategy.shard(loader) for shard in strategy.gather(x)
    ]
    loaded = sorted(index for each in strategy.gather(loader.dataset.loaded) for index in each)
    return {"samples": wg.cat(shards), "loaded": wg.tensor(loaded)}


def branching(strategy):
    """Each sample picks its own layer, so the ranks use different weights."""
    wg.manual_seed(0)
    experts = strategy.replicate(nn.ModuleList(nn.Linear(1, 1) for _ in range(4)).double())
    for x in strategy.shard([wg.arange(3).double().reshape(3, 1)]):
        loss = wg.stack([experts[int(row)](row + 1).square().sum() for row in x]).mean()
        strategy.backward(loss)
    assert experts[3].weight.grad is None
    return {str(i): experts[i].weight.grad for i in range(3)}


def three_samples(strategy):
    model = nn.Linear(1, 2, bias=False).double()
    model.weight.data = wg.tensor([[1.0], [0.0]]).double()
    trainer = wg.Trainer(model, optim.SGD(model.parameters()), F.cross_entropy, strategy=strategy)
    logs = trainer.evaluate([(np.ones((3, 1)), np.array([0, 1, 1]))])
    assert abs(logs["accuracy"] - 1 / 3) < 1e-15
    return {"loss": wg.tensor(logs["loss"], dtype=wg.float64)}


def weightless(strategy, traced):
    """Rank 0 has only a class that does not count, and later no samples are left for the others."""
    wg.manual_seed(0)
    model = strategy.replicate(nn.Sequential(nn.Linear(1, 3), nn.Linear(1, 1)).double())
    weight, optimizer = wg.tensor([0.0, 1, 2]).double(), optim.SGD(model.parameters(), 0.1)

    def step(x, y):
        optimizer.zero_grad()
        loss = (
            F.cross_entropy(model[0](x), y, weight) if traced or len(x) else wg.zeros(()).double()
        )
        strategy.backward(loss, weight[y].sum())
        if traced:
            strategy.backward(x.mean() * model[1].bias.exp())
        optimizer.step()

    batches = [(wg.arange(len(y)).double()[:, None] + 1, wg.tensor(y)) for y in ([0, 0, 1, 2], [1])]
    for batch in strategy.shard(batches):
        (wg.function(step) if traced else step)(*batch)
    return model.state_dict()


def weighted():
    return nn.CrossEntropyLoss(wg.tensor([1.0, 3.0, 0.2]).double(), label_smoothing=0.1)


WORKLOADS = {
    **{
        f"{dtype}, traced {traced}": partial(by_hand, traced=traced, dtype=dtype, **settings)
        for dtype, settings in (("float32", {"epochs": 1, "lr": 0}), ("float64", {"epochs": 10}))
        for traced in ("nothing", "model", "step")
    },
    "trainer": partial(by_trainer, loss=nn.CrossEntropyLoss()),
    "trainer, eager, summing": partial(
        by_trainer, loss=nn.CrossEntropyLoss(reduction="sum"), trace=False
    ),
    "trainer, weighted and ignored": partial(by_trainer, loss=weighted(), as_list=True),
    "loading": partial(loading, workers=0),
    "loading in workers": partial(loading, workers=2),
    "weightless, eager": partial(weightless, traced=False),
    "weightless, traced": partial(weightless, traced=True),
    "branching": branching,
    "three samples": three_samples,
}
ON_A_GPU = {
    f"float32, traced {traced}": partial(
        by_hand, traced=traced, dtype="float32", epochs=2, lr=0, device="cuda"
    )
    for traced in ("nothing", "step")
}

if __name__ == "__main__":
    gradients.BUCKET_BYTES = 2000  # several for this small network
    strategy = wg.distribute.MirroredStrategy(sync_batch_norm=True)
    chosen = ON_A_GPU if "cuda" in sys.argv else WORKLOADS
    wg.save({name: run(strategy) for name, run in chosen.items()}, f"{strategy.rank}.safetensors")
