"""A reported number is the whole set's, whatever the batches."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn, optim
from wingrad.train import totals

RANDOM = np.random.default_rng(0)
SCORES, CLASSES = RANDOM.normal(size=(23, 3)).astype("float32"), RANDOM.integers(3, size=23)


def unchanging(loss, width=3, kind=nn.Linear, **options):
    """Its outputs are its inputs."""
    model = kind(width, width, bias=False)
    model.weight.data = wg.eye(width)
    return wg.Trainer(model, optim.SGD(model.parameters(), 0), loss, **options)


def batches(size, x=SCORES, y=CLASSES):
    return [(x[start : start + size], y[start : start + size]) for start in range(0, len(x), size)]


def reports(trainer, data):
    """In evaluation, in training and in validation."""
    history = trainer.fit(data, validation_data=data, verbose=False)
    return {
        name: [value, *history[name], *history[f"val_{name}"]]
        for name, value in trainer.evaluate(data).items()
    }


def ways(**settings):
    return [
        nn.CrossEntropyLoss(**settings),
        partial(F.cross_entropy, **settings),
        lambda outputs, targets: F.cross_entropy(outputs, targets, **settings),
    ]


@pytest.mark.parametrize("size", [4, 2, 1])
@pytest.mark.parametrize("loss", ways(weight=wg.tensor([1.0, 9.0])))
def test_class_weights(loss, size):
    data = batches(size, np.array([[2.0, 0.0]] * 4, "float32"), np.array([0, 0, 0, 1]))
    assert reports(unchanging(loss, 2), data)["loss"] == pytest.approx([1.626928] * 3)


@pytest.mark.parametrize("size", [4, 2, 1])
@pytest.mark.parametrize(
    "loss", [*ways(ignore_index=255), lambda o, t: 2 * F.cross_entropy(o, t, ignore_index=255) / 2]
)
def test_ignored_targets_count_nowhere_and_a_batch_of_them_is_no_divergence(loss, size):
    scores = np.array([[2, 0], [0, 2], [2, 0], [0, 2]], "float32")
    data = batches(size, scores, np.array([0, 1, 255, 255]))
    trainer = unchanging(loss, 2, metrics="accuracy")
    found = reports(trainer, data)
    assert found == {"loss": pytest.approx([0.126928] * 3, 1e-5), "accuracy": [1, 1, 1]}
    assert trainer.confusion_matrix(data).tolist() == [[1, 0], [0, 1]]


def test_a_set_of_nothing_but_ignored_targets_is_named():
    with pytest.raises(wg.ArgumentError, match="each is ignored"):
        unchanging(nn.CrossEntropyLoss()).evaluate(batches(4, y=np.full(23, -100)))


def test_padded_sequences_count_by_their_tokens():
    def loss(outputs, targets):
        return F.cross_entropy(outputs.flatten(0, 1), targets.flatten(), ignore_index=0)

    data = [(SCORES[None, :3], CLASSES[None, :3]), (SCORES[None, 3:], CLASSES[None, 3:])]
    expected = torch.nn.CrossEntropyLoss(ignore_index=0)(*map(torch.tensor, (SCORES, CLASSES)))
    assert reports(unchanging(loss), data)["loss"] == pytest.approx([expected.item()] * 3)


@pytest.mark.parametrize("name", ["MSELoss", "L1Loss", "HuberLoss", "BCEWithLogitsLoss"])
def test_elementwise_losses_count_by_their_elements(name):
    targets = RANDOM.random((23, 3), "float32")
    data = [(SCORES[None, :3], targets[None, :3]), (SCORES[None, 3:], targets[None, 3:])]
    expected = getattr(torch.nn, name)()(torch.tensor(SCORES), torch.tensor(targets)).item()
    assert reports(unchanging(getattr(nn, name)()), data)["loss"] == pytest.approx([expected] * 3)


def dice(outputs, targets):
    chances = outputs.softmax(1)[:, 1]
    return 1 - 2 * (chances * (targets == 1)).sum() / (chances.sum() + (targets == 1).sum())


def f1(outputs, targets):
    return f1_score(targets.numpy(), outputs.numpy().argmax(1), average="macro")


@pytest.mark.parametrize("size", [23, 5, 1])
def test_functions_that_are_no_means(size):
    found = reports(unchanging(dice, metrics=[f1]), batches(size))
    expected = dice(torch.tensor(SCORES), torch.tensor(CLASSES)).item()
    assert found["loss"] == pytest.approx([expected] * 3, 1e-5)
    assert found["f1"] == pytest.approx([f1_score(CLASSES, SCORES.argmax(1), average="macro")] * 3)


def test_an_epoch_that_is_resumed_midway_keeps_its_outputs(tmp_path):
    class Outputs(NamedTuple):
        scores: wg.Tensor

    class Wrapping(nn.Linear):
        def forward(self, x):
            return Outputs(super().forward(x))

    class Crash(wg.train.Callback):
        def on_batch_end(self, trainer, logs):
            if trainer.step == 3:
                raise ZeroDivisionError

    def fit(**options):
        trainer = unchanging(lambda o, t: dice(o.scores, t), kind=Wrapping)
        return trainer.fit(batches(5), checkpoint=tmp_path / "run", resume=True, **options)

    with pytest.raises(ZeroDivisionError):
        fit(callbacks=Crash(), checkpoint_steps=1)
    expected = dice(torch.tensor(SCORES), torch.tensor(CLASSES)).item()
    assert fit()["loss"] == [pytest.approx(expected, 1e-5)]


def halves(outputs, _):
    first, second = outputs.chunk(2)
    return (first - second).square().mean()


def of_four(outputs, _):
    return outputs.reshape(4, 3).square().mean()


@pytest.mark.parametrize("loss", [halves, of_four])
def test_a_function_that_means_something_only_for_a_batch_keeps_that_meaning(loss):
    data = batches(4, SCORES[:20], CLASSES[:20])
    expected = np.mean([loss(torch.tensor(x), None).item() for x, _ in data])
    assert reports(unchanging(loss), data)["loss"] == pytest.approx([expected] * 3, 1e-5)


def test_a_loss_that_reads_the_model_keeps_its_batches_values():
    class Remembering(nn.Linear):
        def forward(self, x):
            self.penalty = x.square().mean()
            return super().forward(x)

    trainer = unchanging(lambda o, _: o.mean() + trainer.model.penalty, kind=Remembering)
    expected = SCORES.mean() + np.square(SCORES).mean()
    assert trainer.evaluate(batches(5))["loss"] == pytest.approx(expected, 1e-5)


def masked(outputs, targets):
    terms = F.cross_entropy(outputs.transpose(1, 2), targets.clamp(min=0), reduction="none")
    return (terms * (targets >= 0)).sum() / (targets >= 0).sum()


@pytest.mark.parametrize("size", [4, 2, 1])
def test_batches_that_are_padded_to_their_own_lengths(size):
    pad = partial(nn.utils.rnn.pad_sequence, batch_first=True)
    x, y = (wg.tensor(each).split([2, 9, 5, 7]) for each in (SCORES, CLASSES))
    data = [(pad(a), pad(b, padding_value=-1)) for a, b in batches(size, x, y)]
    trainer = unchanging(masked, metrics={"perplexity": lambda o, t: masked(o, t).exp()})
    expected = torch.nn.CrossEntropyLoss()(*map(torch.tensor, (SCORES, CLASSES))).item()
    found = reports(trainer, data)
    assert found["loss"] == pytest.approx([expected] * 3, 1e-5)
    assert found["perplexity"] == pytest.approx([np.exp(expected)] * 3, 1e-5)


def test_outputs_that_are_flattened_or_have_a_state_beside_them():
    class Recurrent(nn.Linear):
        def forward(self, x):
            return super().forward(x).flatten(0, 1), x.transpose(0, 1)[:1]

    metrics = {"f1": lambda outputs, targets: f1(outputs[0], targets.flatten())}
    trainer = unchanging(lambda outputs, _: outputs[0].mean(), kind=Recurrent, metrics=metrics)
    data = batches(3, SCORES[:22].reshape(11, 2, 3), CLASSES[:22].reshape(11, 2))
    expected = f1_score(CLASSES[:22], SCORES[:22].argmax(1), average="macro")
    assert trainer.evaluate(data)["f1"] == pytest.approx(expected)


def test_targets_that_a_loss_of_ones_own_skips_are_no_mistakes():
    trainer = unchanging(lambda o, t: F.cross_entropy(o[t < 3], t[t < 3]) + 0, metrics="accuracy")
    assert trainer.evaluate([(wg.eye(3), wg.tensor([0, 1, 255]))])["accuracy"] == 1


def test_a_function_of_all_pairs_stays_one_of_each_batch_and_a_metric_says_so():
    def nearest(outputs, _):
        return ((outputs[:, None] - outputs).abs().sum(2) + 9 * wg.eye(len(outputs))).amin(1).mean()

    data = batches(4, SCORES[:20], CLASSES[:20])
    expected = np.mean([nearest(wg.tensor(x), None).item() for x, _ in data])
    with pytest.warns(UserWarning, match="nearest is a mean over the batches, as it compares"):
        found = unchanging(nearest, metrics=[nearest]).evaluate(data)
    assert found == pytest.approx({"loss": expected, "nearest": expected})


def test_a_checkpoint_does_not_hold_a_large_epochs_outputs(monkeypatch, tmp_path):
    class Look(wg.train.Callback):
        def on_batch_end(self, trainer, logs):
            sizes.append(path.stat().st_size if path.exists() else 0)

    monkeypatch.setattr(totals, "MOST_BYTES_IN_TRAINING", 100_000)
    sizes, path, data = [], tmp_path / "run", [(wg.ones(1000, 3), wg.ones(1000, 3))] * 20
    trainer = unchanging(lambda outputs, _: outputs.mean())
    assert trainer.fit(data, callbacks=Look(), checkpoint=path, checkpoint_steps=1)["loss"] == [1]
    assert max(sizes) < 200_000


def test_a_large_set_goes_in_parts(monkeypatch):
    monkeypatch.setattr(totals, "MOST_BYTES", 70)
    sizes = []

    def mean(outputs, _):
        sizes.append(len(outputs))
        return outputs.mean()

    found = unchanging(nn.CrossEntropyLoss(), metrics=[mean]).evaluate(batches(2))
    assert found["mean"] == pytest.approx(SCORES.mean(), 1e-5)
    assert max(sizes) == 4


def test_reporting_leaves_a_loss_with_statistics_as_training_left_it():
    class Normalising(nn.BatchNorm1d):
        def forward(self, outputs, _):
            return super().forward(outputs).abs().mean()

    loss = Normalising(3)
    reports(unchanging(loss), batches(8))
    assert (loss.num_batches_tracked, loss.training) == (3, True)


def test_a_squared_error_of_integers_does_not_wrap_around():
    first, second = (wg.tensor([x], dtype=wg.uint8) for x in (10, 200))
    assert F.mse_loss(first, second).item() == 190**2
