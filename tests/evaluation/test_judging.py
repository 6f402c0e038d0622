"""The scores against scikit-learn's, and what is said of them."""

import json
import tracemalloc

import numpy as np
import pytest
from evaluation.scripted import Scripted, judged, judged_labels
from sklearn import metrics

from wingrad.cli.evaluation import print_evaluation
from wingrad.errors import ArgumentError, FileError
from wingrad.recipes.evaluating import Examples, judge, summary
from wingrad.recipes.evaluating.findings import percent
from wingrad.recipes.evaluating.matching import match_classes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")


def column(report, name):
    return np.array([each[name] for each in report["classes"]], float)


def check_classes(report, true, predicted):
    labels = range(len(report["classes"]))
    expected = metrics.precision_recall_fscore_support(
        true, predicted, labels=labels, zero_division=np.nan
    )
    for name, values in zip(("precision", "recall", "f1", "support"), expected, strict=True):
        np.testing.assert_allclose(column(report, name), values)
    assert report["confusion"] == metrics.confusion_matrix(true, predicted, labels=labels).tolist()
    json.dumps(report, allow_nan=False)


def found(evaluation):
    return {each["kind"]: each["classes"] for each in summary(evaluation)["findings"]}


@pytest.mark.parametrize("seed", range(6))
def test_scores_are_those_of_scikit_learn(seed):
    random = np.random.default_rng(seed)
    classes, count = random.integers(2, 12), random.integers(1, 200)
    true = random.choice(classes, count, p=random.dirichlet([0.3] * classes))
    logits = random.normal(size=(count, classes)) + random.normal(size=classes)
    logits[range(count), true] += 1.5
    report, predicted = summary(judged(true, logits)), logits.argmax(1)
    check_classes(report, true, predicted)
    assert report["accuracy"] == pytest.approx(metrics.accuracy_score(true, predicted))
    balanced = metrics.balanced_accuracy_score(true, predicted)
    assert report["balanced_accuracy"] == pytest.approx(balanced)


def test_scores_of_masks_are_those_of_scikit_learn():
    random = np.random.default_rng(0)
    true = [random.integers(-1, 3, random.integers(3, 20, 2)) for _ in range(9)]
    guessed = [np.where(random.random(x.shape) < 0.7, abs(x), 19).astype(np.uint8) for x in true]
    names = list(map(str, range(20)))
    report = summary(judged(true, guessed, names, takes="photos", gives="masks"))
    true, guessed = (np.concatenate([x.ravel() for x in each]) for each in (true, guessed))
    true, guessed = true[true >= 0], guessed[true >= 0]
    check_classes(report, true, guessed)
    ious = metrics.jaccard_score(true, guessed, average=None)
    np.testing.assert_allclose(column(report, "iou")[[0, 1, 2, 19]], ious)
    assert report["mean_iou"] == pytest.approx(ious.mean())
    assert report["pixel_accuracy"] == pytest.approx(np.mean(true == guessed))


def test_more_pixels_in_the_same_images_give_no_narrower_interval():
    masks = np.random.default_rng(0).integers(0, 2, (2, 6, 4, 4))
    small, large = (
        judged(*each, ["a", "b"], takes="photos", gives="masks").totals
        for each in (masks, masks.repeat(20, 2).repeat(20, 3))
    )
    np.testing.assert_allclose(small["mean_iou"], large["mean_iou"])


def test_a_high_accuracy_does_not_hide_lost_classes(capsys):
    true = np.repeat(range(5), [600, 200, 60, 20, 8])
    predicted = np.where(true < 3, true, 0)
    predicted[600:660] = 2
    predicted[800:860] = 1
    evaluation = judged_labels(true, predicted, list("abcdef"))
    assert found(evaluation) == {
        "never_predicted": ["d", "e"],
        "never_right": ["c"],
        "too_few_samples": ["e"],
        "no_samples": ["f"],
    }
    print_evaluation(evaluation)
    out = capsys.readouterr().out
    assert out.index("balanced accuracy 34.0%") < out.index("accuracy 83.3%")
    assert "2 classes are never predicted: 'd', 'e'" in out


def test_a_constant_answer_is_no_better_than_guessing():
    true = [0] * 95 + [1] * 12
    assert "no_better_than_guessing" in found(judged_labels(true, [0] * 107, ["a", "b"]))
    assert not found(judged_labels(true, true, ["a", "b"]))


def test_rounding_never_reaches_nothing_or_all():
    assert list(map(percent, (0, 1e-5, 0.99999, 1))) == ["0.0%", "0.1%", "99.9%", "100.0%"]


def test_the_surest_mistakes_come_first_and_no_class_crowds_the_others_out():
    logits = [[0, 40.0 + margin] for margin in range(50)] + [[0.1, 0], [2, 0]]
    mistakes = judged([0] * 50 + [1, 1], np.array(logits, np.float32)).mistakes
    expected = [*range(49, 27, -1), 51, 50]
    assert [each.input for each in mistakes] == [f"sample {index}" for index in expected]
    assert mistakes[-2].measure == pytest.approx(1 / (1 + np.exp(-2)))


def test_a_thousand_classes_fit_on_a_screen(capsys):
    true = np.arange(1000).repeat(2)
    predicted = np.where(true == 777, 3, true)
    print_evaluation(judged_labels(true, predicted, [f"kind {at}" for at in range(1000)]))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 32 and max(map(len, lines)) < 200 and lines[2].startswith("kind 777 ")


def test_names_stay_text_in_the_terminal(capsys):
    names = ["[red]a[/red] :smile:", "b\x1b[2J\n\u202e", "c" * 5000]
    print_evaluation(judged_labels([0, 1, 2], [0, 0, 0], names))
    out = capsys.readouterr().out
    assert names[0] in out and r"b\x1b[2J\n\u202e" in out and len(out) < 1500
    assert all(map(str.isprintable, out.split("\n")))


def test_nothing_readable_is_an_error():
    with pytest.raises(FileError, match=r"none of the 2 samples.*it is damaged"):
        judged([0, 1], [FileError("it is damaged")] * 2, ["a", "b"])


def test_outputs_are_not_kept():
    class Wide(Scripted):
        def stream(self, inputs):
            return (np.arange(1000.0) for _ in inputs)

    examples = Examples(range(1000), [0] * 1000, list(map(str, range(1000))))
    tracemalloc.start()
    judge(Wide({}), examples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6  # the logits are 8 MB


@pytest.mark.parametrize(
    ("own", "names", "labels"),
    [
        (["cat", "dog"], ["dog", "bird", "cat"], [2, 0]),
        (["Polar_Bear", "cafe\u0301"], ["café", "polar bear"], [1, 0]),
        (["a", "A"], ["A", "a"], [1, 0]),
        (["tench", "Carassius auratus"], ["goldfish, Carassius auratus", "tench, Tinca"], [1, 0]),
        (["1", "02"], ["neg", "neutral", "pos"], [1, 2]),
        (["1"], ["LABEL_0", "LABEL_1"], [1]),
        (["1", "2"], ["1", "2", "3"], [0, 1]),
        (["-1", "1.0"], ["1", "-1"], [1, 0]),
    ],
)
def test_classes_are_matched_by_name(own, names, labels):
    assert match_classes(own, names).labels == labels


@pytest.mark.parametrize(
    ("own", "names"),
    [
        (["cat", "dog"], ["class 0", "class 1"]),
        (["0", "1"], ["1", "2"]),
        (["1", "2"], ["neg", "pos"]),
        (["1", "2"], ["1 star", "2 stars", "3 stars"]),
        (["crane"], ["crane", "stork", "crane"]),
        (["C++"], ["C", "C#"]),
    ],
)
def test_a_doubtful_class_is_never_guessed(own, names):
    with pytest.raises(ArgumentError, match="--labels") as error:
        match_classes(own, names)
    assert all(repr(name) in str(error.value) for name in own + names)
