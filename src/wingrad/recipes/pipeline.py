"""The steps that all recipes share: train, keep the best weights, and write the folder."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from contextlib import closing
from functools import partial
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple

from wingrad import io
from wingrad.atomic import atomic_write
from wingrad.core.device import DeviceLike, as_device
from wingrad.data import DataLoader
from wingrad.distribute import MultiWorkerMirroredStrategy, Strategy
from wingrad.errors import ArgumentError, FileError, MissingDependencyError, TrainingError
from wingrad.nn import CrossEntropyLoss
from wingrad.ops.generator import manual_seed
from wingrad.optim import AdamW
from wingrad.optim.lr_scheduler import OneCycleLR
from wingrad.recipes import folder, photos, sentences
from wingrad.recipes.task import Settings, Task
from wingrad.train import Callback, EarlyStopping, SaveBest, TensorBoard, Trainer


class Report(NamedTuple):
    classes: list[str]
    history: dict[str, list[float]]
    best_epoch: int  # whose weights the folder holds
    val_accuracy: float | None


def train(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    settings: Settings,
    *,
    resume: bool = False,
    workers: int | None = None,
    device: DeviceLike = None,
    announce: Callable[[str], object] = print,
) -> Report:
    strategy = MultiWorkerMirroredStrategy(sync_batch_norm=True)  # first, as it picks the GPU
    data, out, device = Path(data), Path(out), as_device(device)
    if data.exists() and out.resolve().is_relative_to(data.resolve()):
        raise ArgumentError(f"{out} lies inside the data, where it would pass for a class")
    given = settings
    settings, earlier_data = strategy.on_chief(lambda: folder.settings_for(out, given, resume))
    task = task_for(data, settings, is_new=earlier_data is None and strategy.is_chief)
    if earlier_data not in (None, task.fingerprint):
        raise FileError(f"{data} is not the data that the run in {out} began on; choose another -o")
    if settings.patience is not None and task.validation is None:
        raise ArgumentError("--patience needs samples to validate on, and there are none")
    task.model.to(device)
    train = partial(_train, task, out, settings.patience, workers, strategy)
    if not strategy.is_chief:
        return train()
    held_out = f"{len(task.validation):,}" if task.validation is not None else "none"
    announce(f"{task.summary}, in {len(task.classes)} classes; {held_out} held out for validation")
    with folder.claimed(out):
        if folder.settings_for(out, given, resume) != (settings, earlier_data):
            raise FileError(f"another run has just written to {out}; choose another -o")
        used = {"epochs": task.epochs, "batch_size": task.batch_size, "lr": task.lr, "seed": 0}
        record = {"settings": settings.chosen(), "used": used, "data": task.fingerprint}
        folder.write_json(out / folder.RECORD, record)
        return train()


def task_for(data: Path, settings: Settings, is_new: bool) -> Task:
    if not data.exists():
        raise FileError(f"there is no {data}; give a folder of class folders, or a CSV or TSV file")
    manual_seed(settings.seed or 0)
    if data.is_dir():
        return photos.prepare(data, settings, is_new=is_new)
    return sentences.prepare(data, settings)


def loaders_for(task: Task, workers: int | None) -> tuple[DataLoader[Any], DataLoader[Any] | None]:
    options: dict[str, Any] = {
        "batch_size": task.batch_size,
        "num_workers": task.workers if workers is None else workers,
        "collate_fn": task.collate,
    }
    # Batch norm cannot learn from a last batch of one.
    leaves_one = len(task.training) % task.batch_size == 1 < len(task.training)
    training: DataLoader[Any] = DataLoader(
        task.training, shuffle=True, drop_last=leaves_one, **options
    )
    return training, None if task.validation is None else DataLoader(task.validation, **options)


def trainer_for(task: Task, steps: int, strategy: Strategy) -> Trainer:
    optimizer = AdamW(task.model.parameters(), task.lr, weight_decay=task.weight_decay)
    schedule = OneCycleLR(optimizer, task.lr, total_steps=max(steps, 4))
    return Trainer(task.model, optimizer, CrossEntropyLoss(), scheduler=schedule, strategy=strategy)


def _train(
    task: Task, out: Path, patience: int | None, workers: int | None, strategy: Strategy
) -> Report:
    training, validation = loaders_for(task, workers)
    trainer = trainer_for(task, task.epochs * len(training), strategy)
    best = SaveBest(out / folder.WEIGHTS, "val_accuracy", restore=True)
    callbacks: list[Callback] = [] if validation is None else [best]
    if patience is not None:
        callbacks.append(EarlyStopping("val_accuracy", patience=patience))
    _if_installed(lambda: callbacks.append(TensorBoard(out / "logs")))
    history = trainer.fit(
        training,
        task.epochs,
        validation_data=validation,
        callbacks=callbacks,
        checkpoint=out / folder.CHECKPOINT,
        resume=True,
    )

    if validation is None:  # then nothing has yet tried the weights that the last step left
        with closing(iter(training)) as batches:
            if not isfinite(loss := trainer.evaluate([next(batches)])["loss"]):
                raise TrainingError(f"training has diverged: the last step left a loss of {loss}.")
    shown = training if validation is None else validation
    _if_installed(lambda: trainer.plot(out / "training.png", shown, task.classes))
    if strategy.is_chief:
        write_model(task, out)
    if validation is None:
        return Report(task.classes, history, trainer.epoch, None)
    return Report(task.classes, history, best.best_epoch, best.best)


def write_model(task: Task, out: Path) -> None:
    task.model.eval().cpu()
    io.save(task.model.state_dict(), out / folder.WEIGHTS)
    task.export(out)
    with atomic_write(out / "labels.txt") as temporary:
        lines = "".join(f"{' '.join(name.splitlines())}\n" for name in task.classes)
        temporary.write_text(lines, "utf-8", "backslashreplace")
    # Last, as it is what makes the folder a model.
    classes = {"num_classes": len(task.classes), "label_names": task.classes}
    folder.write_json(out / folder.CONFIG, task.config | classes)


def _if_installed(action: Callable[[], object]) -> None:
    """The logs and the plot are worth a warning, but not the loss of the model."""
    try:
        action()
    except MissingDependencyError as error:
        warnings.warn(str(error), stacklevel=2)
