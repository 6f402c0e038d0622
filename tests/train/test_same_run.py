"""All that shapes training is in the checkpoint, and a run on anything else is refused."""

import os
import signal
import time
import warnings
from collections import defaultdict
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest

import wingrad as wg
from wingrad import data, nn, optim
from wingrad.train import Callback, EarlyStopping, SaveBest

X = wg.linspace(-2, 2, 200).reshape(100, 2).sin()
Y = (X[:, 0] > 0).long()
SAMPLES = data.TensorDataset(X, Y)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trainer(lr=0.1, seed=0, head_only=False, **options):
    wg.manual_seed(seed)
    model = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Dropout(0.1), nn.Linear(4, 2))
    optimizer = optim.SGD((model[3] if head_only else model).parameters(), lr, momentum=0.9)
    return wg.Trainer(model, optimizer, nn.CrossEntropyLoss(), trace=False, **options)


def loader(dataset=SAMPLES, **options):
    return data.DataLoader(dataset, **{"batch_size": 20} | options)


def resume(one, given, epochs, **options):
    return one.fit(given, epochs, checkpoint="run", resume=True, verbose=False, **options)


def bits(model):
    return {name: each.numpy().tobytes() for name, each in model.state_dict().items()}


class Interrupt(Callback):
    def __init__(self, step):
        self.step = step

    def on_batch_end(self, trainer, logs):
        if trainer.step == self.step:
            signal.raise_signal(signal.SIGINT)


# The data


class Transformed(data.Dataset):
    def __init__(self, subset):
        self.subset = subset

    def __len__(self):
        return len(self.subset)

    def __getitem__(self, index):
        x, y = self.subset[index]
        return x + 0.01 * wg.randn(2), y


def balanced(part):
    weights = 1 / np.bincount(Y.numpy()[part.indices])[Y.numpy()[part.indices]]
    return loader(part, sampler=data.WeightedRandomSampler(weights, len(part)))


@pytest.mark.parametrize(
    "load",
    [
        lambda part: loader(part, shuffle=True),
        lambda part: loader(Transformed(part)),
        lambda part: loader(data.ConcatDataset(data.random_split(part, [0.5, 0.5]))),
        lambda part: loader(sampler=data.SubsetRandomSampler(part.indices)),
        balanced,
    ],
)
def test_a_random_split_is_dealt_again_with_the_part_that_fit_never_saw(load):
    def run(seed, epochs, **options):
        one = trainer(seed=seed)
        parts = data.random_split(SAMPLES, [60, 20, 20])
        one.fit(load(parts[0]), epochs, validation_data=loader(parts[1]), verbose=False, **options)
        return bits(one.model), one.history, [part.indices for part in parts]

    run(1, 1, checkpoint="run")
    assert run(2, 3, checkpoint="run", resume=True) == run(1, 3)


def changed(tensor):
    copy = tensor.clone()
    copy[57] = 1 - copy[57]
    return copy


@pytest.mark.parametrize(
    ("training", "validation", "words"),
    [
        (lambda: loader(data.TensorDataset(changed(X), Y)), loader, "training data differs"),
        (loader, lambda: loader(data.TensorDataset(X, changed(Y))), "validation data differs"),
        (loader, lambda: None, "only one of the two runs has validation"),
        (lambda: loader(data.Subset(SAMPLES, range(99, -1, -1))), loader, "another selection"),
        (lambda: loader(batch_size=21), loader, "batch_size was 20"),
        (lambda: loader(shuffle=True), loader, "sampler was SequentialSampler"),
    ],
)
def test_other_data_is_refused_and_changes_nothing(training, validation, words):
    resume(trainer(), loader(), 1, validation_data=loader())
    second = trainer()
    before = bits(second.model)
    with pytest.raises(wg.FileError, match=words):
        resume(second, training(), 2, validation_data=validation())
    assert (bits(second.model), second.step) == (before, 0)


class Own(data.Dataset):
    def __init__(self, labels):
        self.labels, self.random = labels.numpy(), np.random.default_rng()

    def __len__(self):
        return 100

    def __getitem__(self, index):
        return self.random.random(2, "float32"), self.labels[index]


@pytest.mark.parametrize("make", [lambda y: loader(Own(y)), lambda y: [(X, y)]])
def test_a_dataset_of_ones_own_and_a_list_are_compared_too(make):
    resume(trainer(), make(Y), 1)
    assert len(resume(trainer(), make(Y), 2)["loss"]) == 2
    with pytest.raises(wg.FileError, match="data differs"):
        resume(trainer(), make(changed(Y)), 3)


class Shuffling:
    def __init__(self, permutation):
        self.permutation = permutation

    def __iter__(self):
        return ((X[rows], Y[rows]) for rows in wg.tensor(self.permutation(100)).split(20))


def test_an_iterable_is_replayed_under_its_random_states_or_refused():
    stream = Shuffling(np.random.permutation)
    np.random.seed(1)
    (unbroken := trainer()).fit(stream, 3, verbose=False)
    np.random.seed(1)
    with pytest.raises(KeyboardInterrupt):
        resume(trainer(), stream, 3, callbacks=Interrupt(7))
    with pytest.raises(wg.FileError, match="another batch"):
        resume(trainer(), Shuffling(np.random.default_rng(0).permutation), 3)
    resume(resumed := trainer(), stream, 3)
    assert bits(resumed.model) == bits(unbroken.model)


# What callbacks do


class Unfreeze(Callback):
    def on_train_begin(self, trainer):
        trainer.model[0].requires_grad_(False)
        trainer.model[1].eval()

    def on_epoch_begin(self, trainer):
        if trainer.epoch == 1:
            trainer.model.requires_grad_().train()


class AddGroups(Callback):
    def on_train_begin(self, trainer):
        self.waiting = [trainer.model[0], trainer.model[1]]
        self.on_epoch_end(trainer, {})

    def on_epoch_end(self, trainer, logs):
        if self.waiting:
            layer = self.waiting.pop()
            layer.zero_grad()
            trainer.optimizer.add_param_group({"params": layer.parameters(), "lr": 0.03})


class Regularise(Callback):
    def on_epoch_begin(self, trainer):
        trainer.model[2].p += 0.1
        trainer.loss.label_smoothing += 0.05
        trainer.max_grad_norm = (trainer.max_grad_norm or 1) / 2


class Plateau(Callback):
    def __init__(self):
        self.losses, self.waited, self.random = [], 0, np.random.default_rng(0)

    def on_batch_end(self, trainer, logs):
        self.losses.append(logs["loss"])
        self.waited += 1
        if self.waited % 3 == 0:
            trainer.optimizer.param_groups[0]["lr"] = np.mean(self.losses) * self.random.random()


class Average(Callback):
    def on_train_begin(self, trainer):
        self.model = deepcopy(trainer.model)
        self.schedule = optim.lr_scheduler.StepLR(trainer.optimizer, 4, 0.5)

    def on_batch_end(self, trainer, logs):
        self.schedule.step()
        for mean, weight in zip(self.model.parameters(), trainer.model.parameters(), strict=True):
            mean.data = (mean.data + weight.data) / 2

    def on_train_end(self, trainer):
        trainer.model.load_state_dict(self.model.state_dict())


class Explicit(Callback):
    def on_train_begin(self, trainer):
        self.count = 0

    def on_batch_end(self, trainer, logs):
        self.count += 1
        trainer.optimizer.param_groups[0]["lr"] = 0.1 / self.count

    def state_dict(self):
        assert vars(self).keys() <= {"count"}
        return dict(vars(self))


class Paired(Average):
    """Its tensors are held twice, so they must be restored in place."""

    def on_train_begin(self, trainer):
        self.model = deepcopy(trainer.model)
        self.pairs = list(zip(self.model.parameters(), trainer.model.parameters(), strict=True))

    def on_batch_end(self, trainer, logs):
        for mean, weight in self.pairs:
            mean.data = (mean.data + weight.data) / 2


class KeepFirst(EarlyStopping):
    """What it adds is made in training, and the inherited `state_dict` does not know it."""

    def __init__(self):
        super().__init__("loss", patience=9)
        self.kept, self.seen = None, SimpleNamespace(epochs=defaultdict(int))

    def on_epoch_end(self, trainer, logs):
        super().on_epoch_end(trainer, logs)
        self.kept = self.kept or deepcopy(trainer.model)
        self.seen.epochs[trainer.epoch % 3] += 1

    def on_train_end(self, trainer):
        trainer.model.load_state_dict(self.kept.state_dict())
        trainer.model[3].bias.data += self.seen.epochs[1]


@pytest.mark.parametrize(
    "kind", [Unfreeze, AddGroups, Regularise, Plateau, Average, Explicit, Paired, KeepFirst]
)
@pytest.mark.parametrize("stops", [(12,), (3, 10, 11)])
def test_a_resumed_run_has_the_unbroken_runs_weights(kind, stops):
    make = lambda: trainer(head_only=kind is AddGroups)  # noqa: E731
    (unbroken := make()).fit(loader(), 4, callbacks=kind(), verbose=False)
    with warnings.catch_warnings(action="error"):
        for step in stops:
            with pytest.raises(KeyboardInterrupt):
                resume(make(), loader(), 4, callbacks=[kind(), Interrupt(step)])
        resume(resumed := make(), loader(), 4, callbacks=kind())
    assert (bits(resumed.model), resumed.history) == (bits(unbroken.model), unbroken.history)


class Curriculum(data.Dataset):
    scale, _fingerprint = 1.0, "as Hugging Face's datasets have"

    def __init__(self):
        self.transform = SimpleNamespace(random=np.random.default_rng(0))

    def __len__(self):
        return 100

    def __getitem__(self, index):
        return X[index] * self.scale + self.transform.random.random(), Y[index]


class OwnOrder(data.Sampler):
    def __init__(self):
        self.random = np.random.default_rng(0)

    def __len__(self):
        return 100

    def __iter__(self):
        return iter(self.random.permutation(100).tolist())


def test_datasets_samplers_and_tensors_beside_the_model_go_on_as_they_were():
    def run(stop=None, **options):
        class Harder(Callback):
            def on_epoch_begin(self, trainer):
                dataset.scale = 2.0 + trainer.epoch

        one, dataset, temperature = trainer(), Curriculum(), wg.ones((), requires_grad=True)
        one.optimizer.add_param_group({"params": [temperature]})
        one.loss = lambda outputs, targets: nn.functional.cross_entropy(
            outputs / temperature, targets
        )
        given = loader(dataset, sampler=OwnOrder())
        for epochs in (2, 3) if options and not stop else (3,):
            one.fit(given, epochs, callbacks=[Harder(), Interrupt(stop)], verbose=False, **options)
        return bits(one.model), temperature.item()

    with pytest.raises(KeyboardInterrupt):
        run(7, checkpoint="run")
    assert run(checkpoint="run", resume=True) == run()


def test_an_interrupted_validation_leaves_the_modes_of_training():
    class Interrupting(list):
        def __iter__(self):
            yield self[0]
            signal.raise_signal(signal.SIGINT) if "interrupt" in orders else None
            yield self[1]

    class Data:
        def __iter__(self):
            return iter(Interrupting([(X, Y)] * 2))

    orders = []
    (unbroken := trainer()).fit(loader(), 2, validation_data=Data(), verbose=False)
    orders.append("interrupt")
    with pytest.raises(KeyboardInterrupt):
        resume(trainer(), loader(), 2, validation_data=Data())
    orders.clear()
    resume(resumed := trainer(), loader(), 2, validation_data=Data())
    assert (bits(resumed.model), resumed.history) == (bits(unbroken.model), unbroken.history)


def test_a_clock_that_a_callback_reads_at_the_start_is_not_restored():
    class Timed(Callback):
        def on_train_begin(self, trainer):
            self.start = time.monotonic_ns()

    resume(trainer(), loader(), 1, callbacks=Timed())
    between = time.monotonic_ns()
    resume(trainer(), loader(), 2, callbacks=(timed := Timed()))
    assert timed.start >= between


def test_a_loss_that_a_callback_has_replaced_is_not_forgotten():
    class Switch(Callback):
        def on_epoch_end(self, trainer, logs):
            trainer.loss = nn.NLLLoss()

    resume(trainer(), loader(), 1, callbacks=Switch())
    with pytest.raises(wg.FileError, match="NLLLoss"):
        resume(trainer(), loader(), 2)


# What the script sets


def test_settings_that_the_checkpoint_overrides_are_reported():
    first = trainer()
    first.model[0].requires_grad_(False)
    resume(first, loader(), 1)
    with pytest.warns(UserWarning, match=r"learning rate lr=0\.5 .*0\.1.*0\.weight\.requires_grad"):
        resume(second := trainer(lr=0.5), loader(), 2)
    assert second.optimizer.param_groups[0]["lr"] == 0.1
    assert wg.equal(second.model[0].weight, first.model[0].weight)


def test_a_script_may_unfreeze_between_two_fits_of_one_run():
    one = trainer()
    one.model[0].requires_grad_(False)
    resume(one, loader(), 1)
    frozen = one.model[0].requires_grad_().weight.clone()
    resume(one, loader(), 2)
    assert not wg.equal(one.model[0].weight, frozen)


def test_an_optimiser_with_its_parameters_in_another_order_is_refused():
    resume(trainer(), loader(), 1)
    second = trainer()
    parameters = second.optimizer.param_groups[0]["params"]
    parameters[2:4] = parameters[3], parameters[2]  # of one shape
    with pytest.raises(wg.FileError, match="another order"):
        resume(second, loader(), 2)
    assert (second.step, bits(second.model)) == (0, bits(trainer().model))


# A new run


def test_one_save_best_gives_each_trainer_its_own_best():
    best = SaveBest("best", "loss", restore=True)
    trainer().fit(loader(), 5, callbacks=best, verbose=False)
    (worse := trainer(lr=1e-4, seed=1)).fit(loader(), 2, callbacks=best, verbose=False)
    (alone := trainer(lr=1e-4, seed=1)).fit(
        loader(), 2, callbacks=SaveBest("other", "loss", restore=True), verbose=False
    )
    assert bits(worse.model) == bits(alone.model)
    assert best.best == min(worse.history["loss"])


def test_the_best_weights_of_another_run_are_not_restored():
    resume(trainer(), loader(), 2, callbacks=SaveBest("best", "loss", restore=True))
    trainer(seed=1).fit(loader(), callbacks=SaveBest("best", "loss"), verbose=False)
    with pytest.raises(wg.FileError, match="a path of its own"):
        resume(trainer(), loader(), 2, callbacks=SaveBest("best", "loss", restore=True))


def test_a_callback_of_ones_own_starts_afresh_and_keeps_the_callers_log():
    class Counting(Callback):
        def __init__(self, log):
            self.count, self.log = 0, log

        def on_epoch_end(self, trainer, logs):
            self.count += 1
            self.log.append(self.count)

    class WithState(Counting):
        def state_dict(self):
            return {"count": self.count}

    for kind in (Counting, WithState):
        callback = kind(log := [])
        for _ in range(2):
            trainer().fit(loader(), 2, callbacks=callback, verbose=False)
        assert (log, callback.count) == ([1, 2, 1, 2], 2)


def test_so_do_its_own_lists_and_what_a_subclass_adds():
    first, plateau, keep = trainer(), Plateau(), KeepFirst()
    first.fit(loader(), 2, callbacks=[plateau, keep], verbose=False)
    earlier = plateau.losses
    (second := trainer(seed=1)).fit(loader(), 1, callbacks=[plateau, keep], verbose=False)
    assert (len(earlier), len(plateau.losses)) == (10, 5)
    assert not wg.equal(second.model[0].weight, first.model[0].weight)


# Divergence


def test_statistics_that_overflow_are_not_saved():
    with pytest.raises(wg.TrainingError, match=r"1\.running_var is no longer finite"):
        resume(trainer(), [(X * 1e21, Y)], 1)
    assert not os.path.exists("run")


def test_nor_is_an_optimisers_state_while_a_mask_may_be_infinite():
    model = nn.Linear(2, 2)
    model.register_buffer("mask", wg.tensor([-wg.inf, wg.inf]))
    one = wg.Trainer(model, optim.Adam(model.parameters()), lambda o, _: o.mean())
    resume(one, [(X, Y)], 1)
    with pytest.raises(wg.TrainingError, match="optimiser's exp_avg_sq of weight"):
        one.fit([(X.abs() * 1e25, Y)])
