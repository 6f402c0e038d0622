"""The steps that all recipes share: train, keep the best weights, and write the folder."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from wingrad.core.device import DeviceLike, as_device
from wingrad.distribute import MultiWorkerMirroredStrategy
from wingrad.errors import ArgumentError, FileError
from wingrad.models.hub import is_onnx_file
from wingrad.recipes import folder
from wingrad.recipes.evaluating import History
from wingrad.recipes.fitting import Report, fit
from wingrad.recipes.outputs import judge, try_export, write_model, write_reports
from wingrad.recipes.preparing import task_for
from wingrad.recipes.task import Settings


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
        strategy.on_chief(lambda: try_export(task))
    task.model.to(device)
    train = partial(fit, task, out, settings.patience, workers, strategy)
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
        evaluation = judge(task, out, data, device, is_untouched=not kept)
        write_reports(out, History(report.history, report.best_epoch), evaluation, kept)
        return report._replace(evaluation=evaluation)
