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


def test_all_pairs_of_a_large_set_are_not_made():
    def closeness(outputs, _):
        return (outputs[:, None] - outputs).abs().mean()

    x = RANDOM.normal(size=(200_000, 3)).astype("float32")  # 480 GB of differences
    data = batches(250, x, x)[:800]
    assert unchanging(closeness).evaluate(data)["loss"] == pytest.approx(2 / np.pi**0.5, 0.01)


def test_a_large_set_goes_in_parts(monkeypatch):
    monkeypatch.setattr(totals, "MOST_BYTES", 1000)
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
