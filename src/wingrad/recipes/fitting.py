"""The epochs of a task, which leave its model with the best weights."""

from __future__ import annotations

from contextlib import closing
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple

from wingrad.data import DataLoader, Subset
from wingrad.distribute import Strategy
from wingrad.errors import TrainingError
from wingrad.nn import CrossEntropyLoss, Parameter
from wingrad.optim.lr_scheduler import OneCycleLR
from wingrad.recipes import folder
from wingrad.recipes.evaluating import Evaluation
from wingrad.recipes.outputs import if_installed
from wingrad.recipes.task import Task
from wingrad.train import Callback, EarlyStopping, SaveBest, TensorBoard, Trainer


class Report(NamedTuple):
    classes: list[str]
    history: dict[str, list[float]]
    best_epoch: int  # whose weights the folder holds
    val_accuracy: float | None
    evaluation: Evaluation | None = None  # of the folder, on the samples to validate on


def loaders_for(task: Task, workers: int | None) -> tuple[DataLoader[Any], DataLoader[Any] | None]:
    def loader(samples: Subset[Any], is_training: bool) -> DataLoader[Any]:
        options: dict[str, Any] = {
            "num_workers": task.workers if workers is None else workers,
            "collate_fn": task.collate,
        }
        if task.batches is not None:
            return DataLoader(samples, batch_sampler=task.batches(samples, is_training), **options)
        # Batch norm cannot learn from a last batch of one.
        drop_last = is_training and len(samples) % task.batch_size == 1 < len(samples)
        return DataLoader(samples, task.batch_size, is_training, drop_last=drop_last, **options)

    validation = None if task.validation is None else loader(task.validation, False)
    return loader(task.training, True), validation


def trainer_for(task: Task, steps: int, strategy: Strategy) -> Trainer:
    tuning = task.tuning
    groups: dict[float, list[Parameter]] = {}
    for name, weight in task.model.named_parameters():
        is_new = name.startswith(tuple(f"{layer}." for layer in tuning.head))
        groups.setdefault(tuning.lr * (tuning.head_factor if is_new else 1), []).append(weight)
    optimizer = task.optimizer(
        [{"params": weights, "lr": lr} for lr, weights in groups.items()],
        tuning.lr,
        weight_decay=tuning.weight_decay,
    )
    return Trainer(
        task.model,
        optimizer,
        task.loss or CrossEntropyLoss(),
        scheduler=OneCycleLR(optimizer, list(groups), total_steps=max(steps, 4)),
        metrics=task.metrics,
        max_grad_norm=tuning.max_grad_norm,
        strategy=strategy,
    )


def fit(
    task: Task, out: Path, patience: int | None, workers: int | None, strategy: Strategy
) -> Report:
    training, validation = loaders_for(task, workers)
    trainer = trainer_for(task, task.epochs * len(training), strategy)
    monitor = f"val_{list(trainer.metrics)[-1]}"
    best = SaveBest(out / folder.WEIGHTS, monitor, restore=True)
    callbacks: list[Callback] = [] if validation is None else [best]
    if patience is not None:
        callbacks.append(EarlyStopping(monitor, patience=patience))
    if_installed(lambda: callbacks.append(TensorBoard(out / "logs")))
    history = trainer.fit(
        training,
        task.epochs,
        validation_data=validation,
        callbacks=callbacks,
        checkpoint=out / folder.CHECKPOINT,
        resume=True,
        verbose=["loss", "accuracy", "iou"]
        if validation is None
        else ["loss", "val_loss", monitor],
    )

    if validation is None:  # then nothing has yet tried the weights that the last step left
        with closing(iter(training)) as batches:
            if not isfinite(loss := trainer.evaluate([next(batches)])["loss"]):
                raise TrainingError(f"training has diverged: the last step left a loss of {loss}.")
        return Report(task.classes, history, trainer.epoch, None)
    accuracy = history["val_accuracy"][best.best_epoch - 1]
    return Report(task.classes, history, best.best_epoch, accuracy)
