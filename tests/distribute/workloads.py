"""Training runs that any number of ranks must give the same results for.

As a script, each rank writes all its results to `RANK.safetensors`.
"""

import sys
from functools import partial
from types import SimpleNamespace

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


def by_trainer(strategy, loss, trace=True, as_list=False, epochs=10):
    model, optimizer, loader = parts(strategy, "float64", lr=0.002)
    if as_list:
        x, y = arrays("float64")
        y[[0, 1, 2, 3, 9]] = -100  # all that rank 0 has of the first batch
        loader = [(x[i : i + BATCH], y[i : i + BATCH]) for i in range(0, SAMPLES, BATCH)]
    metrics = {"accuracy": "accuracy", "spread": lambda outputs, _: outputs.std()}
    settings = {"metrics": metrics, "max_grad_norm": 5, "trace": trace, "strategy": strategy}
    trainer = wg.Trainer(model, optimizer, loss, **settings)
    history = trainer.fit(loader, epochs, validation_data=loader, verbose=False)
    return {
        **{name: wg.tensor(values, dtype=wg.float64) for name, values in history.items()},
        "predicted": trainer.predict(loader),
        "confusion": wg.tensor(trainer.confusion_matrix(loader)),
        **model.state_dict(),
    }


def on_a_plateau(strategy):
    """An optimiser that is a formula, under a schedule that all ranks must step alike."""
    wg.manual_seed(strategy.rank)
    model, (x, y) = nn.Linear(6, 1).double(), arrays("float64")
    batches = [(x[:, 0, 0], y[:, None] * 1.0)]
    optimizer = optim.NAdam(model.parameters(), 0.01)
    schedule = optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.9)
    trainer = wg.Trainer(model, optimizer, F.mse_loss, scheduler=schedule, strategy=strategy)
    trainer.fit(batches, 3, validation_data=batches, verbose=False)
    sampler = wg.utils.data.DistributedSampler(range(6))
    shares = sorted(index for each in strategy.gather(list(sampler)) for index in each)
    rates = wg.tensor(schedule.get_last_lr())
    return {"rates": rates, "shares": wg.tensor(shares), **model.state_dict()}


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


def converted(strategy):
    """A `SyncBatchNorm` shares its statistics under a strategy that is not asked to."""
    strategy = wg.distribute.MirroredStrategy()
    model, _, loader = parts(strategy, "float64")
    model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    optimizer = optim.SGD(model.parameters(), 0.01)
    wg.Trainer(model, optimizer, F.cross_entropy, strategy=strategy).fit(loader, verbose=False)
    return model.state_dict()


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


def padded_mean(strategy, batch_first):
    """A built-in loss that counts the padding, so the parts must be padded as the whole is."""

    def collate(numbers):
        x = [wg.arange(n + 5).double()[:, None] / 9 for n in numbers]
        x = nn.utils.rnn.pad_sequence(x, batch_first=batch_first)
        return x, x.sin()

    wg.manual_seed(0)
    model = nn.Linear(1, 1).double()
    trainer = wg.Trainer(model, optim.SGD(model.parameters(), 0.1), F.mse_loss, strategy=strategy)
    trainer.fit(data.DataLoader(list(range(9)), 4, collate_fn=collate), verbose=False)
    return model.state_dict()


def beside_the_rows(strategy):
    """Outputs in an object, a weight among them, and a term that the model keeps for the loss."""

    class Model(nn.Linear):
        def forward(self, x):
            self.penalty = (scores := super().forward(x)).square().mean()
            return SimpleNamespace(scores=scores, bias=self.bias)

    def loss(outputs, targets):
        return dice(outputs.scores, targets) + model.penalty + outputs.bias.square().sum()

    wg.manual_seed(0)
    model, batches = Model(1, 3).double(), [(wg.arange(7).double()[:, None], wg.arange(7) % 3)]
    optimizer = optim.SGD(model.parameters(), 0.01)
    history = wg.Trainer(model, optimizer, loss, trace=False, strategy=strategy).fit(batches, 2)
    return {"losses": wg.tensor(history["loss"], dtype=wg.float64), **model.state_dict()}


def padded(strategy):
    """Sequences, a scalar among the outputs, and a loss that also reads a weight itself."""

    class Tagger(nn.Linear):
        def forward(self, x):
            scores = super().forward(x)
            return {"scores": scores, "size": scores.square().mean(), "best": scores.argmax(2)}

    def loss(outputs, targets):
        scores, tags = outputs["scores"].flatten(0, 1), targets["tags"].flatten()
        assert len(targets["names"]) == len(outputs["best"])
        penalty = model.weight.square().sum() + outputs["size"].sqrt()
        return F.cross_entropy(scores, tags, ignore_index=9) + 0.1 * penalty

    def collate(numbers):
        pad = partial(nn.utils.rnn.pad_sequence, batch_first=True)
        x = pad([wg.arange(n + 1).double()[:, None] / 9 for n in numbers])
        tags = pad([wg.arange(n + 1) % 3 for n in numbers], padding_value=9)
        return x, {"tags": tags, "names": list(map(str, numbers))}

    wg.manual_seed(0)
    model = Tagger(1, 3).double()
    trainer = wg.Trainer(model, optim.SGD(model.parameters(), 0.1), loss, strategy=strategy)
    loader = data.DataLoader(list(range(9)), 4, collate_fn=collate)
    history = trainer.fit(loader, 2, validation_data=loader, verbose=False)
    return {
        name: wg.tensor(x, dtype=wg.float64) for name, x in history.items()
    } | model.state_dict()


def built_in(strategy, reduction, traced):
    """In a loop of one's own, with class weights and ignored targets that nobody announces."""
    wg.manual_seed(0)
    model = strategy.replicate(nn.Linear(1, 3).double())
    optimizer, loss = optim.SGD(model.parameters(), 0.1), partial(own_weights, reduction=reduction)

    def step(x, y):
        optimizer.zero_grad()
        whole = strategy.backward(loss(model(x), y))
        optimizer.step()
        return whole

    targets = [0, -100, -100, 1, 2, 1], [2]
    batches = [(wg.arange(len(y)).double()[:, None] + 1, wg.tensor(y)) for y in targets]
    run = wg.function(step) if traced else step
    return {"losses": wg.stack([run(*b) for b in strategy.shard(batches)]), **model.state_dict()}


WEIGHTS = wg.tensor([1.0, 3.0, 0.2]).double()


def own_weights(outputs, targets, reduction="mean"):
    return F.cross_entropy(outputs, targets, WEIGHTS, reduction=reduction)


def dice(outputs, targets):
    chances, truth = outputs.softmax(1), F.one_hot(targets, 3)
    return 1 - (2 * (chances * truth).sum(0) / (chances.sum(0) + truth.sum(0))).mean()


def weighted():
    return nn.CrossEntropyLoss(WEIGHTS, label_smoothing=0.1)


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
    **{
        f"trainer, {name}": partial(by_trainer, loss=loss, epochs=2, **options)
        for name, loss, options in [
            ("a partial", partial(F.cross_entropy, weight=WEIGHTS), {"as_list": True}),
            ("a function with weights", own_weights, {"as_list": True, "trace": False}),
            ("Dice", dice, {}),
            ("a sum", lambda outputs, y: (outputs[:, 0] - y).square().sum(), {"trace": False}),
        ]
    },
    "plateau": on_a_plateau,
    "padded": padded,
    "padded mean": partial(padded_mean, batch_first=True),
    "padded mean, time-major": partial(padded_mean, batch_first=False),
    "beside the rows": beside_the_rows,
    "built-in mean": partial(built_in, reduction="mean", traced=True),
    "built-in sum": partial(built_in, reduction="sum", traced=False),
    "loading": partial(loading, workers=0),
    "loading in workers": partial(loading, workers=2),
    "weightless, eager": partial(weightless, traced=False),
    "weightless, traced": partial(weightless, traced=True),
    "branching": branching,
    "converted": converted,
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
