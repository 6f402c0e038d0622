"""Trainer: fit, evaluate and predict, on a traced training step."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any, Literal

import numpy as np

from wingrad.core.mode import grad_mode, no_grad
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.graph import function
from wingrad.graph.nested import flatten, unflatten
from wingrad.nn import Module
from wingrad.nn.utils import clip_grad_norm_
from wingrad.ops.joining import cat
from wingrad.optim import Optimizer
from wingrad.optim.lr_scheduler import LRScheduler, OneCycleLR
from wingrad.train import plots
from wingrad.train.batches import Batch, one_pass, require_batches
from wingrad.train.callbacks import Callback
from wingrad.train.loop import Run
from wingrad.train.metrics import Logs, Means, Metrics, class_count, classes_of, named_metrics

Loss = Callable[[Any, Any], Tensor]
Data = Iterable[Any]


class Trainer:
    """Trains `model` to lower `loss(model(inputs), targets)`, the mean over a batch.

    scheduler: stepped after each `schedule_by`; by default each epoch, or each step for OneCycleLR.
    metrics: "accuracy", or functions of (outputs, targets) that give a batch's mean, in a list or
        a dict. By default a classification loss brings accuracy along.
    max_grad_norm: clip the gradients to this norm.
    trace: False runs the model eagerly, as one that branches on its data needs.
    """

    def __init__(
        self,
        model: Module,
        optimizer: Optimizer,
        loss: Loss,
        *,
        scheduler: LRScheduler | None = None,
        schedule_by: Literal["step", "epoch"] | None = None,
        metrics: Metrics = None,
        max_grad_norm: float | None = None,
        trace: bool = True,
    ) -> None:
        if not (hasattr(model, "named_parameters") and isinstance(optimizer, Optimizer)):
            raise ArgumentError("Trainer takes a Wingrad module, its optimiser and a loss")
        if isinstance(loss, type) or not callable(loss):
            raise ArgumentError(f"the loss must be like nn.CrossEntropyLoss(), not {loss!r}")
        if schedule_by not in (None, "step", "epoch"):
            raise ArgumentError(f'schedule_by must be "step" or "epoch", not {schedule_by!r}')
        if set(map(id, model.parameters())).isdisjoint(map(id, optimizer._parameters())):
            raise ArgumentError(
                "the optimiser has none of the model's parameters; make it from model.parameters()"
            )
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise ArgumentError(f"max_grad_norm must be above 0, not {max_grad_norm}")
        self.model, self.optimizer, self.loss, self.scheduler = model, optimizer, loss, scheduler
        self.metrics = named_metrics(metrics, loss)
        self.max_grad_norm = max_grad_norm
        self.epoch = 0  # those that the present run has finished
        self.step = 0  # those taken in all runs
        self.history: dict[str, list[float]] = {}
        self.stop_training = False
        self._schedule_by = schedule_by
        self._descend = function(_descend) if trace else _descend
        self._forward = function(_forward) if trace else _forward

    def fit(
        self,
        data: Data,
        epochs: int = 1,
        *,
        validation_data: Data | None = None,
        callbacks: Iterable[Callback] | Callback | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_seconds: float = 60,
        checkpoint_steps: int | None = None,
        resume: bool = False,
        verbose: bool = True,
    ) -> dict[str, list[float]]:
        """Train on batches of (inputs, targets). Returns each epoch's loss and metrics, by name.

        The file `checkpoint` is written after each epoch, every so many seconds or steps, and on
        Ctrl-C or SIGTERM. With `resume`, the run goes on from that file if it exists.
        """
        require_batches(data)  # first, as Keras's fit(x, y) puts the targets where the epochs are
        if not isinstance(epochs, Integral) or epochs < 0:
            raise ArgumentError(f"epochs must be a whole number of at least 0, not {epochs!r}")
        if resume and checkpoint is None:
            raise ArgumentError("resume=True needs the checkpoint's path, as checkpoint=")
        callbacks = list(callbacks or ()) if isinstance(callbacks, Iterable | None) else [callbacks]
        if not all(isinstance(callback, Callback) for callback in callbacks):
            raise ArgumentError("each callback must be an instance of wg.train.Callback")
        require_batches(data, epochs)
        if validation_data is not None:
            require_batches(validation_data, epochs)
        intervals = checkpoint_seconds, checkpoint_steps
        run = Run(self, data, epochs, validation_data, callbacks, checkpoint, *intervals, verbose)
        run.begin(resume)
        if not self.model.training:  # layers that were frozen within a training model stay so
            self.model.train()
        run.go()
        return self.history

    def evaluate(self, data: Data) -> Logs:
        """The loss and the metrics in eval mode, as means over the samples."""
        means = Means()
        with self._outputs(data) as results:
            for batch, outputs in results:
                loss = _scalar(self.loss(outputs, batch.targets))
                means.add(self._logs(loss, outputs, batch), batch.samples)
        return means.result()

    def predict(self, data: Data) -> Any:
        """The model's outputs in eval mode, joined over the batches. Targets may be left out."""
        with self._outputs(data, needs_targets=False) as results:
            parts = [flatten(outputs) for _, outputs in results]
        if not parts:
            raise ArgumentError("the data gave no samples to predict")
        columns = zip(*(leaves for leaves, _ in parts), strict=True)
        return unflatten(parts[0][1], map(cat, columns))

    def confusion_matrix(self, data: Data) -> Array:
        """How many samples of each true class (row) are predicted as each class (column)."""
        counts = None
        with self._outputs(data) as results:
            for batch, outputs in results:
                predicted, true = classes_of(outputs, batch.targets, self.loss)
                if counts is None:
                    counts = np.zeros([class_count(outputs, self.loss)] * 2, np.int64)
                if len(true) and not 0 <= true.min() <= true.max() < len(counts):
                    raise ArgumentError(f"a target is not among the model's {len(counts)} classes")
                np.add.at(counts, (true.cpu().numpy(), predicted.cpu().numpy()), 1)
        if counts is None:
            raise ArgumentError("the data gave no samples to count")
        return counts

    def plot(
        self,
        path: str | os.PathLike[str],
        data: Data | None = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        """Draw the last run's curves and, with `data`, the confusion matrix on it."""
        counts = None if data is None else self.confusion_matrix(data)
        names = [] if class_names is None else list(class_names)
        if counts is not None and names and len(names) != len(counts):
            raise ArgumentError(f"there are {len(counts)} classes, but {len(names)} names")
        plots.plot(path, self.history, counts, names)

    def _train_on(self, batch: Batch) -> Logs:
        with grad_mode(True):
            parts = self.model, self.optimizer, self.loss, self.max_grad_norm
            loss, outputs = self._descend(*parts, batch.inputs, batch.named_inputs, batch.targets)
        with no_grad():
            return self._logs(loss, outputs, batch)

    def _advance_schedule(self, unit: str) -> None:
        usual = "step" if isinstance(self.scheduler, OneCycleLR) else "epoch"
        if self.scheduler is not None and unit == (self._schedule_by or usual):
            self.scheduler.step()

    def _logs(self, loss: Tensor, outputs: Any, batch: Batch) -> Logs:
        count = batch.samples if getattr(self.loss, "reduction", None) == "sum" else 1
        metrics = {name: float(each(outputs, batch.targets)) for name, each in self.metrics.items()}
        return {"loss": loss.item() / count, **metrics}

    @contextmanager
    def _outputs(
        self, data: Data, needs_targets: bool = True
    ) -> Iterator[Iterator[tuple[Batch, Any]]]:
        """Each batch with the model's outputs in eval mode. The layers get their modes back."""
        require_batches(data)
        modes = [(layer, layer.training) for layer in self.model.modules()]
        self.model.eval()
        try:
            with no_grad(), one_pass(data) as given:
                batches = (Batch.of(each, self.model, needs_targets) for each in given)
                yield ((b, self._forward(self.model, b.inputs, b.named_inputs)) for b in batches)
        finally:
            for layer, training in modes:
                layer.training = training


# These two take all that they use as arguments, which is how a trace sees it change.


def _forward(model: Module, inputs: tuple[Any, ...], named_inputs: dict[str, Any]) -> Any:
    return model(*inputs, **named_inputs)


def _descend(
    model: Module,
    optimizer: Optimizer,
    criterion: Loss,
    max_grad_norm: float | None,
    inputs: tuple[Any, ...],
    named_inputs: dict[str, Any],
    targets: Any,
) -> tuple[Tensor, Any]:
    optimizer.zero_grad()
    outputs = _forward(model, inputs, named_inputs)
    loss = _scalar(criterion(outputs, targets))
    loss.backward()
    if max_grad_norm is not None:
        clip_grad_norm_(optimizer._parameters(), max_grad_norm)
    optimizer.step()
    optimizer.zero_grad()  # so that the gradients do not outlast the step
    leaves, structure = flatten((loss, outputs))
    loss, outputs = unflatten(
        structure, (x.detach() if isinstance(x, Tensor) else x for x in leaves)
    )
    return loss, outputs


def _scalar(loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = loss._spec if isinstance(loss, Tensor) else type(loss).__name__
        raise ShapeError(f"the loss must give one number in a tensor, not a {found}; use its mean")
    return loss
