"""The steps that all recipes share: train, keep the best weights, and write the folder."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from math import isfinite
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from wingrad import io
from wingrad.core.device import DeviceLike, as_device
from wingrad.data import DataLoader, Subset
from wingrad.distribute import MultiWorkerMirroredStrategy, Strategy
from wingrad.errors import (
    ArgumentError,
    FileError,
    MissingDependencyError,
    TrainingError,
    WingradError,
)
from wingrad.models.hub import is_onnx_file
from wingrad.models.predicting import open_predictor
from wingrad.nn import CrossEntropyLoss, Parameter
from wingrad.ops.generator import manual_seed
from wingrad.optim.lr_scheduler import OneCycleLR
from wingrad.recipes import evaluating, folder, format1, masks, photos, sentences
from wingrad.recipes.balancing import balanced
from wingrad.recipes.evaluating import Evaluation, Examples, Exposure, History, Seen
from wingrad.recipes.splitting import Split, choose_split
from wingrad.recipes.task import Samples, Settings, Task
from wingrad.train import Callback, EarlyStopping, SaveBest, TensorBoard, Trainer, plots


class Report(NamedTuple):
    classes: list[str]
    history: dict[str, list[float]]
    best_epoch: int  # whose weights the folder holds
    val_accuracy: float | None
    evaluation: Evaluation | None = None  # of the folder, on the samples to validate on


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
    settings, earlier = strategy.on_chief(lambda: folder.settings_for(out, given, resume))
    task, fingerprint, split, seen = task_for(data, settings, strategy, earlier)
    if settings.patience is not None and task.validation is None:
        raise ArgumentError("--patience needs samples to validate on, and there are none")
    kept = strategy.on_chief(lambda: folder.kept_files(out, task))
    if earlier is None and settings.model and is_onnx_file(settings.model):
        strategy.on_chief(lambda: _try_export(task))
    task.model.to(device)
    train = partial(_train, task, out, settings.patience, workers, strategy)
    if not strategy.is_chief:
        return train()
    held_out = f"{len(task.judged[0]):,}" if task.judged else "none"
    announce(f"{task.summary}, in {len(task.classes)} classes; {held_out} held out for validation")
    for note in task.notes:
        announce(note)
    with folder.claimed(out):
        if folder.settings_for(out, given, resume) != (settings, earlier):
            raise FileError(f"another run has just written to {out}; choose another -o")
        if seen is not None:
            folder.write_record(out, settings, task, fingerprint, split)
            seen.save(out)
        if kept:
            announce(f"its epochs are over, so these stay as they are: {', '.join(kept)}")
        report = train()
        # With validation, SaveBest has written the weights, and knows that file by its checksum.
        write_model(task, out, kept + [folder.WEIGHTS] * (task.validation is not None))
        evaluation = _judge(task, out, data, device, is_untouched=not kept)
        _write_reports(out, History(report.history, report.best_epoch), evaluation, kept)
        return report._replace(evaluation=evaluation)


def task_for(
    data: Path, settings: Settings, strategy: Strategy, earlier: folder.Record | None = None
) -> tuple[Task, str, Split, Seen | None]:
    """The task, with the fingerprint of its samples, their split and, for a new run, their list."""
    if not data.exists():
        raise FileError(f"there is no {data}; give a folder of class folders, or a CSV or TSV file")
    if settings.validation is not None:
        settings.refuse("a run with --validation", "validation_split")
    manual_seed(settings.seed or 0)
    recipe = masks if masks.is_for(data, settings) else photos if data.is_dir() else sentences
    if recipe is not masks:
        settings.refuse("data without folders of `images` and `masks`", "void")
    is_format1 = earlier is not None and earlier.split is None
    samples = (format1 if is_format1 else recipe).read(data, settings)
    if earlier is not None and earlier.data != samples.fingerprint:
        raise FileError(f"{data} is not the data that the run began on; choose another -o")
    if earlier is None:
        split, seen = strategy.on_chief(
            lambda: _new_split(samples, recipe.identify(samples), settings)
        )
    else:
        split, seen = earlier.split or format1.split(samples, settings), None
    task = recipe.prepare(samples, split, settings)
    if is_format1:  # it goes on as it began
        task = replace(task, metrics=("accuracy",))
    elif not settings.no_balance:
        task = balanced(task)
    return task, samples.fingerprint, split, seen


def _new_split(
    samples: Samples[Any], identities: Sequence[Hashable], settings: Settings
) -> tuple[Split, Seen]:
    split = choose_split(samples.data.targets, identities, settings)
    if split.copies:
        warnings.warn(
            f"{len(split.copies):,} of the {len(samples.validation or ()):,} samples to validate "
            "on are copies of samples to train on, and are left out of the validation",
            stacklevel=2,
        )
    return split, Seen.of(identities, len(samples.data), split)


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

    return loader(task.training, True), task.validation and loader(task.validation, False)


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


def _train(
    task: Task, out: Path, patience: int | None, workers: int | None, strategy: Strategy
) -> Report:
    training, validation = loaders_for(task, workers)
    trainer = trainer_for(task, task.epochs * len(training), strategy)
    monitor = f"val_{list(trainer.metrics)[-1]}"
    best = SaveBest(out / folder.WEIGHTS, monitor, restore=True)
    callbacks: list[Callback] = [] if validation is None else [best]
    if patience is not None:
        callbacks.append(EarlyStopping(monitor, patience=patience))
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
    if validation is None:
        return Report(task.classes, history, trainer.epoch, None)
    accuracy = history["val_accuracy"][best.best_epoch - 1]
    return Report(task.classes, history, best.best_epoch, accuracy)


def _try_export(task: Task) -> None:
    """Now, and not when the epochs have been paid for."""
    with TemporaryDirectory() as scratch:
        task.export(Path(scratch, folder.EXPORT))


def write_model(task: Task, out: Path, kept: Collection[str] = ()) -> None:
    task.model.eval().cpu()
    labels = "".join(f"{' '.join(name.splitlines())}\n" for name in task.classes)
    texts = {folder.LABELS: labels, **task.files}
    writers: dict[str, Callable[[Path], object]] = {
        folder.WEIGHTS: partial(io.save, task.model.state_dict()),
        folder.EXPORT: task.export,
        **{name: partial(_if_installed, draw) for name, draw in task.pictures.items()},
        **{name: partial(folder.write_new, text=text) for name, text in texts.items()},
    }
    writers[folder.CONFIG] = writers.pop(folder.CONFIG)  # last: it makes the folder a model
    for name, write in writers.items():
        if name not in kept:
            write(out / name)


def _judge(
    task: Task, out: Path, data: Path, device: DeviceLike, is_untouched: bool
) -> Evaluation | None:
    """The folder as it was written, so that the figures are those of `wingrad eval`."""
    if task.judged is None:
        return None
    try:
        predictor = open_predictor(out, device)
    except WingradError as error:
        if is_untouched:
            raise
        warnings.warn(f"the model is not judged: {error}", stacklevel=2)
        return None
    evaluation = evaluating.judge(predictor, Examples(*task.judged, task.classes))
    return replace(
        evaluation,
        model=evaluating.name_of(out),
        data=f"the validation set of {evaluating.name_of(data)}",
        exposure=Exposure(validated=evaluation.samples),
    )


def _write_reports(
    out: Path, history: History, evaluation: Evaluation | None, kept: Collection[str]
) -> None:
    if folder.HISTORY not in kept:
        history.save(out)
    if folder.PLOT not in kept:
        counts = evaluation.confusion if evaluation else None
        names = [each.name for each in evaluation.classes] if evaluation else None
        _if_installed(lambda: plots.plot(out / folder.PLOT, history.curves, counts, names))
    if folder.REPORT not in kept and evaluation is not None:
        _if_installed(lambda: evaluating.write_page(out / folder.REPORT, evaluation, history))


def _if_installed(action: Callable[..., object], *arguments: object) -> None:
    """The logs, the plot and the page are worth a warning, but not the loss of the model."""
    try:
        action(*arguments)
    except MissingDependencyError as error:
        warnings.warn(str(error), stacklevel=2)
