"""Metrics, and their means over batches of unequal size."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from wingrad import nn
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.nn import functional
from wingrad.train.losses import IGNORED, classifies

Metric = Callable[[Any, Any], Tensor | float]  # the mean over one batch, from (outputs, targets)
Metrics = Mapping[str, Metric] | Iterable[Metric | str] | None
Logs = dict[str, float]


def classes_of(outputs: Tensor, targets: Tensor, loss: object) -> tuple[Tensor, Tensor]:
    """The predicted and the true classes as two vectors, without the targets that are ignored."""
    if not (isinstance(outputs, Tensor) and isinstance(targets, Tensor)):
        raise ArgumentError("accuracy needs one tensor of outputs and one of targets")
    threshold = _binary_threshold(loss)
    if threshold is not None or outputs.ndim == 1 or outputs.shape[1:2] == (1,):
        predicted, true = outputs.flatten() > (threshold or 0), targets.flatten() > 0.5
    else:
        predicted = outputs.argmax(1).flatten()
        true = (targets.argmax(1) if targets.shape == outputs.shape else targets).flatten()
    if predicted.shape != true.shape:
        raise ShapeError(
            f"accuracy needs a score for each class along axis 1 of the outputs {outputs.shape}, "
            f"and a class for each sample in the targets {targets.shape}"
        )
    counted = true.long() != IGNORED
    return predicted.long()[counted], true.long()[counted]


def class_count(outputs: Tensor, loss: object) -> int:
    return 2 if _binary_threshold(loss) is not None else max((2, *outputs.shape[1:2]))


def _binary_threshold(loss: object) -> float | None:
    """Under a binary loss each output is a yes or a no, as a probability or as a logit."""
    if isinstance(loss, nn.BCELoss) or loss is functional.binary_cross_entropy:
        return 0.5
    takes_logits = loss is functional.binary_cross_entropy_with_logits
    return 0.0 if takes_logits or isinstance(loss, nn.BCEWithLogitsLoss) else None


class _Accuracy:
    __name__ = "accuracy"

    def __init__(self, loss: object) -> None:
        self.loss = loss

    def __call__(self, outputs: Tensor, targets: Tensor) -> float:
        predicted, true = classes_of(outputs, targets, self.loss)
        return float((predicted == true).sum()) / max(len(true), 1)


def counted_by(metric: Metric, outputs: Any, targets: Any, samples: int) -> int:
    """What a metric of one batch is a mean over."""
    if samples and isinstance(metric, _Accuracy):
        return len(classes_of(outputs, targets, metric.loss)[1])
    return samples


def named_metrics(metrics: Metrics, loss: object) -> dict[str, Metric]:
    accuracy = _Accuracy(loss)
    if isinstance(metrics, str) or callable(metrics):
        metrics = [metrics]
    if metrics is None:
        metrics = ["accuracy"] if classifies(loss) else []
    if isinstance(metrics, Mapping):
        named = {name: accuracy if each == "accuracy" else each for name, each in metrics.items()}
    else:
        listed = [accuracy if each == "accuracy" else each for each in metrics]
        named = {getattr(each, "__name__", type(each).__name__): each for each in listed}
        if len(named) < len(listed):
            raise ArgumentError("two metrics have one name; give the metrics as a dict")
    if "loss" in named or not all(map(callable, named.values())):
        raise ArgumentError(
            'the metrics are "accuracy" or functions of (outputs, targets), in a list or a dict, '
            f'and none is called "loss"; not {metrics!r}'
        )
    return named


@dataclass
class Means:
    """Each batch counts by its number of samples."""

    sums: Logs = field(default_factory=dict)
    samples: int = 0

    def add(self, logs: Logs, samples: int) -> None:
        self.samples += samples
        for name, value in logs.items():
            self.sums[name] = self.sums.get(name, 0.0) + value * samples

    def result(self) -> Logs:
        if not self.samples:
            raise ArgumentError("the data gave no samples; is it empty, or smaller than one batch?")
        return {name: total / self.samples for name, total in self.sums.items()}
