"""The intervals, against SciPy's and by how often they hold the truth."""

import numpy as np
import pytest
from scipy.stats import beta

from wingrad.recipes.evaluating.intervals import mean_proportion, proportion, ratios


def exact(right, total):
    low = beta.ppf(0.025, right, total - right + 1) if right else 0
    return low, beta.ppf(0.975, right + 1, total - right) if right < total else 1


@pytest.mark.parametrize("total", [1, 2, 3, 10, 97, 5000, 3_000_000])
def test_a_proportion_has_the_exact_interval(total):
    for right in {0, 1, total // 3, total // 2, total - 1, total}:
        np.testing.assert_allclose(proportion(right, total)[1:], exact(right, total), atol=1e-8)


def test_classes_of_one_size_give_the_interval_of_the_accuracy():
    score = mean_proportion(np.array([50, 20, 44]), np.array([50, 50, 50]))
    np.testing.assert_allclose(score, proportion(114, 150))


def coverage(sizes, recalls, trials, random):
    """With the mean width, as a multiple of that which the true variance gives."""
    sizes, recalls = np.array(sizes), np.array(recalls)
    scores = [mean_proportion(random.binomial(sizes, recalls), sizes) for _ in range(trials)]
    _, low, high = np.transpose(scores)
    deviation = np.sqrt(np.sum(recalls * (1 - recalls) / sizes)) / len(sizes)
    held = (low <= recalls.mean()) & (recalls.mean() <= high)
    return held.mean(), np.mean(high - low) / (3.92 * deviation)


@pytest.mark.parametrize(
    ("sizes", "recalls", "widest"),
    [
        ([600, 200, 60, 20, 8], [0.95, 0.9, 0.7, 0.5, 0.3], 1.3),
        ([60, 20, 6, 2, 1], [0.99, 0.95, 0.9, 0.8, 0.8], 2),
        ([500, 3], [0.99, 0.9], 1.5),
        ([500, 3], [0.99, 0.1], 1.5),
        ([1] * 1000, [0.5] * 1000, 1.1),
        ([1] * 100 + [2] * 50 + [50] * 850, [0.5] * 150 + [0.99] * 850, 1.2),
    ],
)
def test_balanced_accuracy_is_covered_without_waste(sizes, recalls, widest):
    held, width = coverage(sizes, recalls, 600, np.random.default_rng(0))
    assert held >= 0.93 and width < widest  # 600 trials of 95% vary by 0.9 points


@pytest.mark.slow
def test_balanced_accuracy_is_covered_for_classes_drawn_at_random():
    random = np.random.default_rng(0)
    for _ in range(40):
        count = random.integers(2, 30)
        sizes = np.exp(random.uniform(0, 5, count)).astype(int)
        assert coverage(sizes, random.beta(1, 0.4, count), 600, random)[0] >= 0.93


def test_images_that_are_all_right_or_all_wrong_give_the_exact_interval():
    for right, total in ((0, 5), (20, 20), (700, 1000)):
        hits = 4096 * (np.arange(total) < right)[:, None]
        _, score = ratios(hits, np.full((total, 1), 4096))
        np.testing.assert_allclose(score, (right / total, *exact(right, total)), atol=0.03)


def images(count, failures, random):
    """Three classes of very uneven areas, one of them rare. On some images the model fails."""
    present = random.random((count, 3)) < [1, 0.7, 0.15]
    unions = (random.lognormal([9, 7, 5], [0.1, 1, 1], (count, 3)) * present).round()
    quality = np.where(random.random((count, 1)) < failures, 0.1, random.beta(30, 2, (count, 3)))
    return (unions * quality).round(), unions


@pytest.mark.parametrize(
    ("count", "failures"),
    [
        (12, 0.1),
        *(pytest.param(*x, marks=pytest.mark.slow) for x in [(5, 0.5), (40, 0.03), (200, 0.2)]),
    ],
)
def test_mean_iou_is_covered(count, failures):
    random, held = np.random.default_rng(0), []
    hits, unions = images(200_000, failures, random)
    truth = hits.sum(0) / unions.sum(0)
    for _ in range(200):
        hits, unions = images(count, failures, random)
        present = unions.any(0)
        _, score = ratios(hits[:, present], unions[:, present])
        held.append(score.low <= truth[present].mean() <= score.high)
    assert np.mean(held) >= 0.93
