"""The metrics that a trainer is given, and the classes that accuracy compares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.train.losses import binary_threshold, classifies

Metric = Callable[[Any, Any], Tensor | float]  # of (outputs, targets), for any number of samples
Metrics = Mapping[str, Metric | str] | Iterable[Metric | str] | None
Logs = dict[str, float]


def classes_of(
    outputs: Tensor, targets: Tensor, loss: object, ignored: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The predicted and the true classes as two vectors, without the targets that are ignored."""
    if not (isinstance(outputs, Tensor) and isinstance(targets, Tensor)):
        raise ArgumentError("accuracy needs one tensor of outputs and one of targets")
    threshold, given = binary_threshold(loss), targets.flatten()
    if threshold is not None or outputs.ndim == 1 or outputs.shape[1:2] == (1,):
        predicted, true = outputs.flatten() > (threshold or 0), given > 0.5
        counted = given.long() <= 1
    else:
        given = targets.argmax(1).flatten() if targets.shape == outputs.shape else given
        predicted, true = outputs.argmax(1).flatten(), given
        # A target that is no class, and that the loss has not refused, is one that it skips.
        counted = (true.long() >= 0) & (true.long() < outputs.shape[1])
    if predicted.shape != true.shape:
        raise ShapeError(
            f"accuracy needs a score for each class along axis 1 of the outputs {outputs.shape}, "
            f"and a class for each sample in the targets {targets.shape}"
        )
    for each in ignored:
        counted = counted & (given.long() != each)
    return predicted.long()[counted], true.long()[counted]


def class_count(outputs: Tensor, loss: object) -> int:
    return 2 if binary_threshold(loss) is not None else max((2, *outputs.shape[1:2]))


def named_metrics(metrics: Metrics, loss: object) -> dict[str, Metric | Literal["accuracy"]]:
    if isinstance(metrics, str) or callable(metrics):
        metrics = [metrics]
    if metrics is None:
        metrics = ["accuracy"] if classifies(loss) else []
    named: dict[str, Any]
    if isinstance(metrics, Mapping):
        named = dict(metrics)
    else:
        listed = list(metrics)
        named = {_name_of(each): each for each in listed}
        if len(named) < len(listed):
            raise ArgumentError("two metrics have one name; give the metrics as a dict")
    if "loss" in named or not all(callable(x) or x == "accuracy" for x in named.values()):
        raise ArgumentError(
            'the metrics are "accuracy" or functions of (outputs, targets), in a list or a dict, '
            f'and none is called "loss"; not {metrics!r}'
        )
    return named


def _name_of(metric: Metric | str) -> str:
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)
