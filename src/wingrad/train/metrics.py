"""The metrics that a trainer is given: by name, as a `Metric`, or as a plain function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from math import nan
from operator import attrgetter
from typing import Any

import numpy as np

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.train.auc import mean_auc, scores_and_truth
from wingrad.train.class_counts import ClassCounts, mean_of_defined
from wingrad.train.losses import classifies
from wingrad.train.outcome import Outcome
from wingrad.train.statistics import Statistics, statistics_from, whole

Function = Callable[[Any, Any], Tensor | float]  # of (outputs, targets), for any number of samples
Logs = dict[str, float]


@dataclass(frozen=True)
class Metric:
    """A metric that is exact for a set of any size, in any batches and on any number of ranks.

    statistics: of a batch's (outputs, targets). It gives a number, a tensor or an array, or a tuple
        of them, and each is summed over the set. One in a list, as in `[errors]`, is kept instead,
        and joined along its first axis.
    value: gives the metric from those totals, which it gets as NumPy values, one for each argument.

    ```python
    rmse = wg.train.Metric(
        lambda outputs, targets: ((outputs - targets).square().sum(), targets.numel()),
        lambda squares, count: (squares / count) ** 0.5,
    )
    model, batches = nn.Linear(4, 1), [(wg.randn(8, 4), wg.randn(8, 1)) for _ in range(3)]
    trainer = wg.Trainer(model, optim.SGD(model.parameters()), F.mse_loss, metrics={"rmse": rmse})
    logs = trainer.evaluate(batches)
    assert abs(logs["rmse"] ** 2 - logs["loss"]) < 1e-5
    ```
    """

    statistics: Callable[..., Any]
    value: Callable[..., Any]

    def __post_init__(self) -> None:
        if not (callable(self.statistics) and callable(self.value)):
            raise ArgumentError(
                "a Metric takes two functions: statistics(outputs, targets), and value(*totals)"
            )

    def _measure(self, batch: Outcome) -> Statistics:
        return statistics_from(self.statistics(batch.outputs, batch.targets))

    def _result(self, totals: Statistics) -> float:
        with np.errstate(divide="ignore", invalid="ignore"):  # a batch may have nothing to count
            return float(self.value(*(each[()] for each in whole(totals))))


class NamedMetric(Metric):
    """Its statistics are of the classes, which depend on the loss. A higher value is better."""

    def _measure(self, batch: Outcome) -> Statistics:
        return statistics_from(self.statistics(batch))


Metrics = Mapping[str, Metric | Function | str] | Iterable[Metric | Function | str] | None


def _right_and_counted(batch: Outcome) -> tuple[int, int]:
    predicted, true = batch.classes
    return int(np.count_nonzero(predicted == true)), len(true)


def _balanced_accuracy(*counts: Array) -> float:
    labels = zip(*map(np.atleast_2d, counts), strict=True)
    return mean_of_defined(np.array([ClassCounts(*label).balanced_accuracy for label in labels]))


def _mean_of(score: str, *totals: Array) -> float:
    counts = ClassCounts(*totals)
    scores = getattr(counts, score)
    if scores.ndim == 1:
        return mean_of_defined(scores)
    # As in scikit-learn, a binary label has the score of its yes, and 0 if that never occurs.
    return float(np.nan_to_num(scores[:, 1]).mean()) if counts.true.any() else nan


NAMED = {
    "accuracy": NamedMetric(_right_and_counted, np.divide),
    "balanced_accuracy": NamedMetric(attrgetter("counts"), _balanced_accuracy),
    "f1": NamedMetric(attrgetter("counts"), partial(_mean_of, "f1")),
    "iou": NamedMetric(attrgetter("counts"), partial(_mean_of, "iou")),
    "auc": NamedMetric(scores_and_truth, mean_auc),
}


def named_metrics(metrics: Metrics, loss: object) -> dict[str, Metric | Function]:
    if isinstance(metrics, str | Metric) or callable(metrics):
        metrics = [metrics]
    if metrics is None:
        metrics = ["accuracy"] if classifies(loss) else []
    given: dict[str, Any]
    if isinstance(metrics, Mapping):
        given = dict(metrics)
    else:
        listed = list(metrics)
        given = {_name_of(each): each for each in listed}
        if len(given) < len(listed):
            raise ArgumentError("two metrics have one name; give the metrics as a dict")
    named = {name: NAMED.get(x) if isinstance(x, str) else x for name, x in given.items()}
    if "loss" in named or not all(isinstance(x, Metric) or callable(x) for x in named.values()):
        names = ", ".join(f'"{name}"' for name in NAMED)
        raise ArgumentError(
            f"the metrics are {names}, a wg.train.Metric or functions of (outputs, targets), in a "
            f'list or a dict, and none is called "loss"; not {metrics!r}'
        )
    return named  # type: ignore[return-value]


def _name_of(metric: Metric | Function | str) -> str:
    if isinstance(metric, Metric):
        return _name_of(metric.value)
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


def values_of(metrics: Mapping[str, Metric | Function], totals: Mapping[str, Statistics]) -> Logs:
    """Those of the metrics that have `totals`."""
    return {
        name: metric._result(totals[name])
        for name, metric in metrics.items()
        if name in totals and isinstance(metric, Metric)
    }
