"""Trainer: fit, evaluate and predict, on a traced training step."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from numbers import Integral
from typing import Any, Literal

import numpy as np

from wingrad.core.mode import grad_mode, no_grad
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.distribute import Strategy
from wingrad.distribute.group import launched_size
from wingrad.errors import ArgumentError
from wingrad.graph import function
from wingrad.graph.nested import flatten, unflatten
from wingrad.nn import Module
from wingrad.nn.utils import clip_grad_norm_
from wingrad.ops.creation import tensor
from wingrad.ops.joining import cat
from wingrad.optim import Optimizer
from wingrad.optim.lr_scheduler import LRScheduler, OneCycleLR
from wingrad.train import losses, plots
from wingrad.train.batches import Batch, one_pass, require_batches
from wingrad.train.callbacks import Callback
from wingrad.train.loop import Run
from wingrad.train.metrics import (
    Logs,
    Means,
    Metrics,
    class_count,
    classes_of,
    counted_by,
    named_metrics,
)

Loss = Callable[[Any, Any], Tensor]
Data = Iterable[Any]
Watch = Callable[[Iterator[Batch]], Iterator[Batch]]


class Trainer:
    """Trains `model` to lower `loss(model(inputs), targets)`, the mean over a batch.

    scheduler: stepped after each `schedule_by`; by default each epoch, or each step for OneCycleLR.
    metrics: "accuracy", or functions of (outputs, targets) that give a batch's mean, in a list or
        a dict. By default a classification loss brings accuracy along.
    max_grad_norm: clip the gradients to this norm.
    trace: False runs the model eagerly, as one that branches on its data needs.
    strategy: trains on all its ranks. They must all make the same calls, and all get the results.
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
        strategy: Strategy | None = None,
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
        if not isinstance(strategy, Strategy | None):
            raise ArgumentError(
                f"the strategy must be like wg.distribute.MirroredStrategy(), not {strategy!r}"
            )
        if strategy is None and launched_size() > 1:
            warnings.warn("this rank will train alone; give the Trainer a strategy=", stacklevel=2)
        self.strategy = strategy or Strategy()
        for part in (model, loss):
            if hasattr(part, "named_parameters"):
                self.strategy.replicate(part)  # type: ignore[type-var]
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
        self.strategy.share_buffers(self.model)
        return self.history

    def evaluate(self, data: Data) -> Logs:
        """The loss and the metrics in eval mode, as means over the samples."""
        return self._evaluate(data)

    def _evaluate(self, data: Data, watch: Watch = iter) -> Logs:
        means = Means()
        with self._outputs(data, watch=watch) as results:
            for batch, outputs in results:
                own = losses.scalar(self.loss(outputs, batch.targets))
                how = _joining(self.strategy, self.loss, batch.targets)
                means.add(*self._logs(self.strategy._reduce(own, *how)[0], outputs, batch))
        return means.result()

    def predict(self, data: Data) -> Any:
        """The model's outputs in eval mode, joined over the batches. Targets may be left out."""
        parts = []
        with self._outputs(data, needs_targets=False) as results:
            for batch, outputs in results:
                parts += self._from_all_ranks(outputs, batch)
        if not parts:
            raise ArgumentError("the data gave no samples to predict")
        columns = zip(*(flatten(part)[0] for part in parts), strict=True)
        return unflatten(flatten(parts[0])[1], map(cat, columns))

    def _from_all_ranks(self, outputs: Any, batch: Batch) -> list[Any]:
        if self.strategy.num_replicas_in_sync == 1:
            return [outputs]
        own, structure = flatten(outputs)
        everyone = self.strategy.gather([x.cpu() for x in own] if batch.samples else None)
        return [
            unflatten(structure, (x.to(mine.device) for x, mine in zip(theirs, own, strict=True)))
            for theirs in everyone
            if theirs is not None
        ]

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
                places = true.cpu().numpy(), predicted.cpu().numpy()
                np.add.at(counts, places, min(batch.samples, 1))
        if counts is None:
            raise ArgumentError("the data gave no samples to count")
        return self.strategy.sum(tensor(counts)).numpy().copy()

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
        self.strategy.on_chief(lambda: plots.plot(path, self.history, counts, names))

    def _train_on(self, batch: Batch) -> tuple[Logs, int]:
        with grad_mode(True):
            parts = self.model, self.optimizer, self.loss, self.max_grad_norm, self.strategy
            loss, outputs = self._descend(*parts, batch.inputs, batch.named_inputs, batch.targets)
        with no_grad():
            return self._logs(loss, outputs, batch)

    def _advance_schedule(self, unit: str) -> None:
        usual = "step" if isinstance(self.scheduler, OneCycleLR) else "epoch"
        if self.scheduler is not None and unit == (self._schedule_by or usual):
            self.scheduler.step()

    def _logs(self, loss: Tensor, outputs: Any, batch: Batch) -> tuple[Logs, int]:
        """Those of the global batch, and its samples. `loss` is the global one already."""
        metrics = {name: float(each(outputs, batch.targets)) for name, each in self.metrics.items()}
        samples = batch.samples
        if self.strategy.num_replicas_in_sync > 1:
            counts = [counted_by(x, outputs, batch.targets, samples) for x in self.metrics.values()]
            own = [(n and n * x, n) for x, n in zip(metrics.values(), counts, strict=True)]
            (_, total), *sums = self.strategy._group.sum(
                np.array([(0, samples), *own], float), "the metrics"
            ).tolist()
            metrics = {name: x / max(n, 1) for name, (x, n) in zip(metrics, sums, strict=True)}
            samples = int(total)
        count = samples if losses.reduction_of(self.loss) == "sum" else 1
        return {"loss": loss.item() / count, **metrics}, samples

    @contextmanager
    def _outputs(
        self, data: Data, needs_targets: bool = True, watch: Watch = iter
    ) -> Iterator[Iterator[tuple[Batch, Any]]]:
        """Each batch with the model's outputs in eval mode. The layers get their modes back."""
        require_batches(data)
        modes = [(layer, layer.training) for layer in self.model.modules()]
        self.model.eval()
        self.strategy.share_buffers(self.model)
        given = one_pass(data, self.model, self.strategy, needs_targets=needs_targets)
        try:
            with no_grad(), closing(given):
                batches = watch(given)
                yield ((b, self._forward(self.model, b.inputs, b.named_inputs)) for b in batches)
        finally:
            for layer, training in modes:
                layer.training = training


def _joining(strategy: Strategy, loss: Loss, targets: Any) -> tuple[Tensor | None, Any]:
    """The weight and the reduction by which the ranks' losses make one."""
    weight = losses.divisor(loss, targets) if strategy.num_replicas_in_sync > 1 else None
    return weight, losses.reduction_of(loss)


# These two take all that they use as arguments, which is how a trace sees it change.


def _forward(model: Module, inputs: tuple[Any, ...], named_inputs: dict[str, Any]) -> Any:
    return model(*inputs, **named_inputs)


def _descend(
    model: Module,
    optimizer: Optimizer,
    criterion: Loss,
    max_grad_norm: float | None,
    strategy: Strategy,
    inputs: tuple[Any, ...],
    named_inputs: dict[str, Any],
    targets: Any,
) -> tuple[Tensor, Any]:
    optimizer.zero_grad()
    outputs = _forward(model, inputs, named_inputs)
    weight, reduction = _joining(strategy, criterion, targets)
    loss = strategy.backward(
        losses.scalar(criterion(outputs, targets)), weight, reduction=reduction
    )
    if max_grad_norm is not None:
        clip_grad_norm_(optimizer._parameters(), max_grad_norm)
    optimizer.step()
    optimizer.zero_grad()  # so that the gradients do not outlast the step
    leaves, structure = flatten((loss, outputs))
    loss, outputs = unflatten(
        structure, (x.detach() if isinstance(x, Tensor) else x for x in leaves)
    )
    return loss, outputs
