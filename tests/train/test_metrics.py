"""The named metrics against scikit-learn's, and a `Metric` of one's own."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as sk

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn, optim
from wingrad.train import EarlyStopping, Metric, SaveBest, checkpoint, totals
from wingrad.train.class_counts import ClassCounts

pytestmark = pytest.mark.filterwarnings("ignore:::sklearn")
NAMES = ["accuracy", "balanced_accuracy", "f1", "iou", "auc"]


class Unchanged(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(wg.ones(()))

    def forward(self, x):
        return x * self.scale


def trainer_of(loss, metrics=NAMES, **options):
    model = Unchanged()
    optimizer = optim.SGD(model.parameters(), 0)
    return wg.Trainer(model, optimizer, loss, metrics=metrics, trace=False, **options)


def batches(size, x, y):
    return [(x[start : start + size], y[start : start + size]) for start in range(0, len(x), size)]


def assert_reports(trainer, data, expected):
    """In evaluation, in training and in validation."""
    history = trainer.fit(data, validation_data=data, verbose=False)
    logs = trainer.evaluate(data)
    assert list(logs) == ["loss", *expected]
    for name, value in expected.items():
        found = [logs[name], *history[name], *history[f"val_{name}"]]
        assert found == pytest.approx([value] * 3, abs=1e-12), name


def rows_of(values):
    return np.moveaxis(values, 1, -1).reshape(-1, values.shape[1])


def of_classes(logits, true):
    predicted, chances = logits.argmax(1), softmax(logits.astype(float), 1)
    return {
        "accuracy": sk.accuracy_score(true, predicted),
        "balanced_accuracy": sk.balanced_accuracy_score(true, predicted),
        "f1": sk.f1_score(true, predicted, average="macro"),
        "iou": sk.jaccard_score(true, predicted, average="macro"),
        "auc": np.mean([sk.roc_auc_score(true == c, chances[:, c]) for c in set(true)]),
    }


def classified(seed, classes=6, size=()):
    """With ties, ignored targets, and from six classes on one of each kind of absence."""
    random = np.random.default_rng(seed)
    logits = random.normal(size=(8, classes, *size)).astype("float32")[random.integers(8, size=23)]
    true = random.integers(min(classes, 4), size=(23, *size))
    logits[:, 3:4], logits[:, 5:] = -9, -9
    return logits, np.where(random.random(true.shape) < 0.2, 255, true)


@pytest.mark.parametrize(("seed", "batch_size"), [(0, 23), (1, 5), (2, 1)])
@pytest.mark.parametrize(("classes", "size"), [(2, ()), (6, ()), (3, (4,)), (6, (3, 2))])
def test_classes_with_ignored_targets(seed, batch_size, classes, size):
    logits, true = classified(seed, classes, size)
    counted = true.ravel() != 255
    expected = of_classes(rows_of(logits)[counted], true.ravel()[counted])
    trainer = trainer_of(nn.CrossEntropyLoss(ignore_index=255))
    assert_reports(trainer, batches(batch_size, logits, true), expected)


def test_auc_is_one_against_the_rest_and_soft_targets_count_as_their_likeliest_class():
    random = np.random.default_rng(0)
    logits, soft = random.normal(size=(2, 40, 3)).astype("float32")
    expected = sk.roc_auc_score(soft.argmax(1), softmax(logits, 1), multi_class="ovr")
    data = batches(7, logits, softmax(soft, 1))
    assert_reports(trainer_of(F.cross_entropy, "auc"), data, {"auc": expected})


@pytest.mark.parametrize("shape", [(23,), (23, 1), (23, 3, 2), (23, 1, 3, 2)])
@pytest.mark.parametrize(("loss", "middle"), [(nn.BCEWithLogitsLoss(), 0), (nn.BCELoss(), 0.5)])
def test_one_output_is_judged_by_its_yes(shape, loss, middle):
    random = np.random.default_rng(0)
    scores = (random.integers(-3, 4, shape) / 8 + middle).astype("float32")
    targets = (random.random(shape) < 0.3).astype("float32")
    true, predicted = targets.ravel(), scores.ravel() > middle
    functions = [sk.accuracy_score, sk.balanced_accuracy_score, sk.f1_score, sk.jaccard_score]
    values = [*(f(true, predicted) for f in functions), sk.roc_auc_score(true, scores.ravel())]
    expected = dict(zip(NAMES, values, strict=True))
    assert_reports(trainer_of(loss), batches(4, scores, targets), expected)


@pytest.mark.parametrize("missing", [-1, np.nan, 255])
def test_a_missing_label_is_not_a_no(missing):
    class Masked(nn.BCEWithLogitsLoss):
        def forward(self, outputs, targets):
            known = (targets == 0) | (targets == 1)
            return super().forward(outputs[known], targets[known])

    data = [(wg.tensor([[1.0, 2], [-1, 1], [2, -1]]), wg.tensor([[1, missing], [0, 1], [1, 0.0]]))]
    assert_reports(trainer_of(Masked()), data, dict.fromkeys(NAMES, 1))


def test_minus_one_is_the_no_of_a_margin_loss():
    data = [(wg.tensor([1.0, 1, -1, -1]), wg.tensor([1.0, -1, -1, -1]))]
    assert trainer_of(nn.SoftMarginLoss()).evaluate(data)["accuracy"] == 0.75


def test_a_soft_target_of_zeros_is_left_out():
    logits, true = classified(0, 3, (4,))
    one_hot = np.float32(true[:, None] == np.arange(3)[:, None])
    expected = of_classes(rows_of(logits)[true.ravel() != 255], true[true != 255])
    assert_reports(trainer_of(F.cross_entropy), batches(5, logits, one_hot), expected)


@pytest.mark.parametrize("shape", [(23, 4), (23, 4, 3, 2)])
def test_several_labels_of_which_one_never_occurs(shape):
    random = np.random.default_rng(0)
    logits = random.integers(-3, 4, shape).astype("float32")
    targets = (random.random(shape) < 0.3).astype("float32")
    logits[:, 3], targets[:, 3] = -1, 0
    scores, true = rows_of(logits), rows_of(targets)
    expected = {
        "accuracy": 1 - sk.hamming_loss(true, scores > 0),
        "balanced_accuracy": np.mean([*map(sk.balanced_accuracy_score, true.T, scores.T > 0)]),
        "f1": sk.f1_score(true, scores > 0, average="macro"),
        "iou": sk.jaccard_score(true, scores > 0, average="macro"),
        "auc": sk.roc_auc_score(true[:, :3], scores[:, :3]),
    }
    assert_reports(trainer_of(nn.BCEWithLogitsLoss()), batches(4, logits, targets), expected)


@pytest.mark.parametrize("name", ["f1", "auc"])
def test_several_labels_under_a_loss_of_ones_own_are_not_taken_for_one_class(name):
    class Focal(nn.BCEWithLogitsLoss):
        def forward(self, outputs, targets):
            return (outputs.sigmoid() - targets).square().mean()

    targets = wg.tensor([[1.0, 1, 0], [0, 0, 1]])
    data = [(targets - 0.5, targets)]
    for loss in (Focal(), nn.MultiLabelSoftMarginLoss()):
        assert trainer_of(loss, name).evaluate(data)[name] == 1
    with pytest.raises(wg.ArgumentError, match=r"several labels.*subclass of nn.BCEWithLogitsLoss"):
        trainer_of(Focal().forward, name).evaluate(data)


def test_the_scores_of_each_class():
    true, predicted = np.random.default_rng(0).integers([[4], [3]], size=(2, 50))
    settings = {"labels": range(5), "zero_division": np.nan}
    expected = sk.precision_recall_fscore_support(true, predicted, **settings)
    matrix = sk.confusion_matrix(true, predicted, labels=range(5))
    for counts in (ClassCounts.of(predicted, true, 5), ClassCounts.of_confusion(matrix)):
        found = counts.precision, counts.recall, counts.f1, counts.true
        np.testing.assert_allclose(found, expected, rtol=1e-15)
        assert counts.mean_f1 == pytest.approx(sk.f1_score(true, predicted, average="macro"))
        assert counts.mean_iou == pytest.approx(sk.jaccard_score(true, predicted, average="macro"))


def test_a_vocabulary_needs_no_square_matrix():
    logits, true = np.zeros((2, 200_000), "float32"), np.array([0, 199_999])
    assert trainer_of(F.cross_entropy, "f1").evaluate([(logits, true)])["f1"] == pytest.approx(
        1 / 3
    )


def spread(count, total, squares):
    return np.sqrt(squares / count - (total / count) ** 2).max()


OWN = {
    "spread": Metric(lambda o, _: (len(o), o.double().sum(0), o.double().square().sum(0)), spread),
    "median": Metric(lambda outputs, _: [outputs[:, 0]], np.median),
}


def test_a_metric_of_ones_own_is_exact_past_the_limit_of_a_function(monkeypatch):
    monkeypatch.setattr(totals, "MOST_BYTES", 1)
    monkeypatch.setattr(totals, "MOST_BYTES_IN_TRAINING", 1)
    logits, true = classified(0, 3)
    expected = {"spread": logits.std(0, float).max(), "median": np.median(logits[:, 0])}
    trainer = trainer_of(nn.CrossEntropyLoss(ignore_index=255), OWN)
    assert_reports(trainer, batches(4, logits, true), expected)
    assert list(trainer_of(F.mse_loss, OWN["spread"]).metrics) == ["spread"]


@pytest.mark.parametrize(
    ("statistics", "message"),
    [(lambda o, _: o, r"shapes were \[\(2, 2\)\] and are now"), (lambda *_: {}, "not a dict")],
)
def test_statistics_that_cannot_be_summed(statistics, message):
    trainer = trainer_of(F.cross_entropy, {"own": Metric(statistics, np.sum)})
    with pytest.raises(wg.WingradError, match=message):
        trainer.evaluate(batches(2, wg.ones(3, 2), wg.tensor([0, 1, 0])))


@pytest.mark.parametrize("step", [3, 6])
def test_an_epoch_that_is_resumed_midway_has_the_same_bits(tmp_path, step):
    class Crash(wg.train.Callback):
        def on_batch_end(self, trainer, logs):
            assert logs.keys() == {"loss", "spread", *NAMES} - {"auc"}
            if trainer.step == step:
                raise KeyError

    def fit(**options):
        trainer = trainer_of(nn.CrossEntropyLoss(ignore_index=255), {x: x for x in NAMES} | OWN)
        return trainer.fit(batches(5, *classified(0)), 2, verbose=False, **options)

    with pytest.raises(KeyError):
        fit(callbacks=Crash(), checkpoint=tmp_path / "run", checkpoint_steps=1)
    assert fit(checkpoint=tmp_path / "run", resume=True) == fit()


def test_a_checkpoint_that_holds_accuracy_as_a_mean_resumes(tmp_path):
    class Crash(wg.train.Callback):
        def on_batch_end(self, trainer, logs):
            if trainer.step == 3:
                raise KeyError

    def fit(**options):
        trainer = trainer_of(nn.CrossEntropyLoss(ignore_index=255), {"right": "accuracy"})
        return trainer.fit(batches(5, *classified(0, 2)), verbose=False, **options)

    with pytest.raises(KeyError):
        fit(callbacks=Crash(), checkpoint=(path := tmp_path / "run"), checkpoint_steps=1)
    state = checkpoint.read(path)
    saved = state["position"]["totals"]
    right, counted = map(float, saved.pop("statistics")["right"])
    saved["means"]["sums"]["right"], saved["means"]["weights"]["right"] = right, counted
    checkpoint.write(state, path)
    assert fit(checkpoint=path, resume=True) == fit()


def test_a_loss_that_is_named_after_a_score_needs_a_mode():
    with pytest.raises(wg.ArgumentError, match="is a lower"):
        EarlyStopping("val_loss_iou")


@pytest.mark.parametrize("name", NAMES)
def test_higher_is_better(tmp_path, name):
    class Improving(wg.train.Callback):
        def on_epoch_begin(self, trainer):
            logits[: 2 * trainer.epoch + 2] = np.eye(2)[true[: 2 * trainer.epoch + 2]]

    true = np.arange(6) % 2
    logits, watched = np.eye(2, dtype="float32")[1 - true], f"val_{name}"
    trainer = trainer_of(F.cross_entropy, name, schedule_on=watched)
    trainer.scheduler = optim.lr_scheduler.ReduceLROnPlateau(trainer.optimizer)
    monitors = [SaveBest(tmp_path / "best", watched), EarlyStopping(watched, patience=1)]
    data = [(logits, true)]
    trainer.fit(data, 3, validation_data=data, callbacks=[Improving(), *monitors], verbose=False)
    assert [(each.best, each.best_epoch) for each in monitors] == [(1, 3)] * 2
    assert (trainer.scheduler.best, trainer.scheduler.num_bad_epochs) == (1, 0)
