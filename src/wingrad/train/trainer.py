"""Trainer: fit, evaluate and predict, on a traced training step."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from numbers import Integral
from typing import Any, Literal

import numpy as np

from wingrad.core.mode import grad_mode, no_grad
from wingrad.core.op import Array
from wingrad.distribute import Strategy
from wingrad.distribute.group import launched_sizes
from wingrad.errors import ArgumentError
from wingrad.graph import function
from wingrad.graph.nested import flatten, unflatten
from wingrad.nn import Module
from wingrad.ops.creation import tensor
from wingrad.ops.joining import cat
from wingrad.optim import LBFGS, Optimizer
from wingrad.optim.lr_scheduler import LRScheduler
from wingrad.train import losses, plots, scheduling, steps
from wingrad.train.batches import Batch, everyones, one_pass, require_batches
from wingrad.train.callbacks import Callback
from wingrad.train.checkpoint import settings
from wingrad.train.loop import Run
from wingrad.train.losses import Loss, Score
from wingrad.train.metrics import Function, Logs, Metric, Metrics, named_metrics
from wingrad.train.outcome import Outcome
from wingrad.train.totals import Measured, Totals

Data = Iterable[Any]
Watch = Callable[[Iterator[Batch]], Iterator[Batch]]


class Trainer:
    """Trains `model` to lower `loss(model(inputs), targets)`.

    scheduler: stepped after each `schedule_by`; by default each epoch, or each step for a cycle.
    schedule_on: the entry of the logs that a ReduceLROnPlateau watches; by default "val_loss", or
        "loss" without validation data.
    metrics: "accuracy", "balanced_accuracy", "f1", "iou", "auc", a `wg.train.Metric`, or functions
        of (outputs, targets) that give a number, in a list or a dict. By default a classification
        loss brings accuracy along.
    max_grad_norm: clip the gradients to this norm.
    trace: False runs the model eagerly, as one that branches on its data needs.
    strategy: trains on all its ranks. They must all make the same calls, and all get the results.

    ```python
    points = wg.randn(256, 2)
    dataset = wg.data.TensorDataset(points, (points[:, 0] > 0).long())
    loader = wg.data.DataLoader(dataset, batch_size=32, shuffle=True)

    model = nn.Linear(2, 2)
    trainer = wg.Trainer(model, optim.SGD(model.parameters(), lr=1), nn.CrossEntropyLoss())
    trainer.fit(loader, epochs=3, checkpoint="run.safetensors", resume=True)
    assert trainer.evaluate(loader)["accuracy"] > 0.9
    ```
    """

    def __init__(
        self,
        model: Module,
        optimizer: Optimizer,
        loss: Loss,
        *,
        scheduler: LRScheduler | None = None,
        schedule_by: Literal["step", "epoch"] | None = None,
        schedule_on: str | None = None,
        metrics: Metrics = None,
        max_grad_norm: float | None = None,
        trace: bool = True,
        strategy: Strategy | None = None,
    ) -> None:
        if not (hasattr(model, "named_parameters") and isinstance(optimizer, Optimizer)):
            raise ArgumentError("Trainer takes a Wingrad module, its optimiser and a loss")
        if isinstance(optimizer, LBFGS):
            raise ArgumentError(
                "Trainer takes one step for each batch, but LBFGS computes the loss again and "
                "again; write the loop yourself, with optimizer.step(closure)"
            )
        if isinstance(loss, type) or not callable(loss):
            raise ArgumentError(f"the loss must be like nn.CrossEntropyLoss(), not {loss!r}")
        scheduling.check(scheduler, schedule_by, schedule_on)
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
        if strategy is None and launched_sizes():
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
        self._schedule_by, self._schedule_on = schedule_by, schedule_on
        self._settings_left: dict[str, Any] | None = None  # by the last run
        self._descend = steps.TracedDescent() if trace else steps.descend
        self._forward = function(steps.forward) if trace else steps.forward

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
        verbose: bool | Sequence[str] = True,
    ) -> dict[str, list[float]]:
        """Train on batches of (inputs, targets). Returns each epoch's loss and metrics, by name.

        The file `checkpoint` is written after each epoch, every so many seconds or steps, and on
        Ctrl-C or SIGTERM. With `resume`, the run goes on from that file if it exists. `verbose` may
        list the names to show, such as ["loss", "val_f1"].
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
        run.go(resume)
        self.strategy.share_buffers(self.model)
        return self.history

    def evaluate(self, data: Data) -> Logs:
        """The loss and the metrics of the whole of `data`, in eval mode."""
        return self._evaluate(data)

    def _evaluate(self, data: Data, watch: Watch = iter) -> Logs:
        totals = Totals()
        with self._outputs(data, watch=watch) as results:
            for batch, outputs in results:
                totals.add(steps.measure(self, batch, *self._judge(outputs, batch)))
            return self._result(totals)

    def _result(self, totals: Totals) -> Logs:
        """That of rank 0, so that all ranks' callbacks decide alike."""
        return self.strategy._group.broadcast(totals.result(self._reported()), "the results")

    def _judge(self, outputs: Any, batch: Batch) -> tuple[Score, Any]:
        return steps.judge(self.loss, self.strategy, outputs, batch.targets, batch.part)

    def predict(self, data: Data) -> Any:
        """The model's outputs in eval mode, joined over the batches. Targets may be left out."""
        parts = []
        with self._outputs(data, needs_targets=False) as results:
            for batch, outputs in results:
                parts += self._from_all_ranks(steps.kept(outputs), batch)
        if not parts:
            raise ArgumentError("the data gave no samples to predict")
        columns = zip(*(flatten(part)[0] for part in parts), strict=True)
        return unflatten(flatten(parts[0])[1], map(cat, columns))

    def _from_all_ranks(self, outputs: Any, batch: Batch) -> list[Any]:
        if self.strategy.num_replicas_in_sync == 1:
            return [outputs]
        return [x for x, samples in everyones(self.strategy, outputs, batch.samples) if samples]

    def confusion_matrix(self, data: Data) -> Array:
        """How many samples of each true class (row) are predicted as each class (column)."""
        counts = None
        with self._outputs(data) as results:
            for batch, own in results:
                scored, outputs = self._judge(own, batch)  # the loss knows which targets count
                outcome = Outcome(outputs, batch.targets, self.loss, scored.ignored)
                predicted, true = outcome.classes
                if counts is None:
                    counts = np.zeros([outcome.class_count] * 2, np.int64)
                if batch.samples and (batch.part is None or self.strategy.is_chief):
                    np.add.at(counts, (true, predicted), 1)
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

    def _train_on(self, batch: Batch) -> Measured:
        with grad_mode(True):
            parts = self.model, self.optimizer, self.loss, self.max_grad_norm, self.strategy
            given = batch.inputs, batch.named_inputs, batch.targets, batch.part
            scored, outputs = self._descend(*parts, *given)
        with no_grad():
            return steps.measure(self, batch, scored, outputs)

    def _advance_schedule(self, unit: str, logs: Logs) -> None:
        scheduler = self.scheduler
        if scheduler is not None and unit == (self._schedule_by or scheduling.unit_of(scheduler)):
            scheduling.advance(scheduler, logs, self._schedule_on, self.metrics)

    def _reported(self) -> dict[str, Metric | Function]:
        return {"loss": self.loss, **self.metrics}

    def _one_pass(
        self, data: Data, start: int = 0, needs_targets: bool = True
    ) -> Generator[Batch, None, None]:
        whole_targets = needs_targets and not losses.is_separable(self.loss)
        return one_pass(data, self.model, self.strategy, start, needs_targets, whole_targets)

    @contextmanager
    def _outputs(
        self, data: Data, needs_targets: bool = True, watch: Watch = iter
    ) -> Iterator[Iterator[tuple[Batch, Any]]]:
        """Each batch with the model's outputs in eval mode. The layers get their modes back."""
        require_batches(data)
        modes = [(layer, layer.training) for _, layer in settings.layers(self)]
        for part in (self.model, self.loss):  # a loss too may have statistics, or dropout
            if hasattr(part, "eval"):
                part.eval()
        self.strategy.share_buffers(self.model)
        given = self._one_pass(data, needs_targets=needs_targets)
        try:
            with no_grad(), closing(given):
                batches = watch(given)
                yield ((b, self._forward(self.model, b.inputs, b.named_inputs)) for b in batches)
        finally:
            for layer, training in modes:
                layer.training = training
