"""How much worse than the float model a quantised one does on some samples."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from math import sqrt
from typing import Literal, NamedTuple

import numpy as np

from wingrad.core.mode import no_grad
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.graph import function
from wingrad.onnx.module import OnnxModule
from wingrad.ops.creation import tensor
from wingrad.quantization.batches import Batch

Metric = Literal["accuracy", "agreement", "similarity"]
Model = Callable[[Sequence[Array]], list[Array]]
_OTHER_SHAPE = (
    "an output changes its shape in int8, as a number of boxes may, and then counts as all wrong; "
    "export the model without its last steps, such as thresholds and non-maximum suppression"
)


class Score(NamedTuple):
    """In percent. The float model's agreement and similarity with itself are 100."""

    before: float
    after: float
    uncertainty: float  # the standard error of the drop
    samples: int
    foreseen: float = 0.0  # the drop in accuracy if the float model's probabilities are true

    @property
    def drop(self) -> float:
        return round(self.before - self.after, 9)

    @property
    def likely_bound(self) -> float:
        """What the drop on new samples is likely to stay under.

        Of the answers that change, luck decides many that are right or wrong. So the margin is for
        19 times in 20, and the drop that is foreseen without labels counts too, twice over.
        """
        return max(self.drop + 1.645 * self.uncertainty, 2 * self.foreseen)


def compiled(module: OnnxModule) -> Model:
    traced = function(module)

    def run(inputs: Sequence[Array]) -> list[Array]:
        with no_grad():
            results = traced(*map(tensor, inputs))
        listed = results if isinstance(results, tuple) else [results]
        return [each.numpy() for each in listed if isinstance(each, Tensor)]

    return run


def classes_of(model: Model, batch: Batch) -> int | None:
    """How many there are, if the model's first output is one row of scores for each sample."""
    outputs = model(batch.inputs)
    if not outputs or outputs[0].dtype.kind != "f" or outputs[0].shape[:1] != (batch.size,):
        return None
    sizes = [size for size in outputs[0].shape[1:] if size > 1]
    return sizes[0] if len(sizes) == 1 else None


def choose_metric(model: Model, batch: Batch, wanted: Metric | None) -> Metric:
    is_classifier = classes_of(model, batch) is not None
    if wanted in ("accuracy", "agreement") and not is_classifier:
        raise ArgumentError(
            f"{wanted} is for a classifier, with one row of scores for each sample; "
            "judge this model by similarity"
        )
    if wanted == "accuracy" and batch.labels is None:
        raise ArgumentError("accuracy needs labels; give them, or judge by agreement")
    if wanted or not is_classifier:
        return wanted or "similarity"
    if batch.labels is not None:
        return "accuracy"
    # Agreement would leave the other outputs unjudged, such as a detector's boxes.
    return "agreement" if len(model(batch.inputs)) == 1 else "similarity"


class Judge:
    """Scores candidates on one set of samples, of which it keeps only the float model's scores."""

    def __init__(self, reference: Model, metric: Metric) -> None:
        self._reference, self._metric = reference, metric
        self._probabilities: list[Array] = []
        self._has_warned = False

    def score(self, candidate: Model, batches: Iterable[Batch]) -> Score:
        if self._metric == "similarity":
            return self._similarity(candidate, batches)
        before = after = changes = samples = 0
        foreseen = 0.0
        for at, batch in enumerate(batches):
            if at == len(self._probabilities):
                self._probabilities.append(_as_probabilities(_scores(self._reference, batch)))
            chances, rows = self._probabilities[at], np.arange(batch.size)
            old, new = chances.argmax(1), _scores(candidate, batch).argmax(1)
            truth = batch.labels if self._metric == "accuracy" else old
            was_right, is_right = old == truth, new == truth
            before, after = before + int(was_right.sum()), after + int(is_right.sum())
            changes, samples = changes + int((was_right != is_right).sum()), samples + batch.size
            foreseen += float(np.nansum(chances[rows, old] - chances[rows, new]))
        spread = sqrt(max(changes - (before - after) ** 2 / samples, 0))
        percent = 100 / samples
        foreseen *= percent * (self._metric == "accuracy")
        return Score(
            100 * before / samples, 100 * after / samples, spread * percent, samples, foreseen
        )

    def _similarity(self, candidate: Model, batches: Iterable[Batch]) -> Score:
        """The share of an output's variance that the candidate gets right, for the worst output."""
        sums, samples = dict[int, Array](), 0
        for batch in batches:
            samples += batch.size
            pairs = zip(self._reference(batch.inputs), candidate(batch.inputs), strict=True)
            for at, (exact, found) in enumerate(pairs):
                sums[at] = sums.get(at, 0) + _moments(exact, found)
                if exact.shape != found.shape and not self._has_warned:
                    self._has_warned = True
                    warnings.warn(_OTHER_SHAPE, stacklevel=4)
        worst = 0.0
        for count, total, power, error in sums.values():
            variance = power - total**2 / max(count, 1)
            worst = max(worst, 1.0 if error > max(variance, 0) else error and error / variance)
        return Score(100.0, float(100 * (1 - worst)), 0.0, samples)


def _scores(model: Model, batch: Batch) -> Array:
    return model(batch.inputs)[0].reshape(batch.size, -1)


def _as_probabilities(scores: Array) -> Array:
    if np.isnan(scores).any():
        raise ArgumentError(
            "the float model gives NaN on some samples, which then have no answer to keep; take "
            "out the samples with NaN or infinities, and check that it works on the others"
        )
    if scores.min() >= 0 and np.allclose(scores.sum(1), 1, atol=0.01):
        return scores
    return tensor(scores).float().softmax(1).numpy()


def _moments(exact: Array, found: Array) -> Array:
    """A result of another shape, such as another number of boxes, counts as zeros."""
    is_finite = np.isfinite(exact)
    values = exact[is_finite].astype(np.float64)
    errors = found[is_finite] - values if found.shape == exact.shape else values
    error = errors @ errors if np.isfinite(errors).all() else np.inf
    return np.array([values.size, values.sum(), values @ values, error])
