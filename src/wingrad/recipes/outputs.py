"""What a run writes when its epochs are over: the model, and the reports on it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from wingrad import io
from wingrad.core.device import DeviceLike
from wingrad.errors import MissingDependencyError, WingradError
from wingrad.models.predicting import open_predictor
from wingrad.recipes import evaluating, folder
from wingrad.recipes.evaluating import Evaluation, Examples, Exposure, History
from wingrad.recipes.task import Task
from wingrad.train import plots


def try_export(task: Task) -> None:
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
        **{name: partial(if_installed, draw) for name, draw in task.pictures.items()},
        **{name: partial(folder.write_new, text=text) for name, text in texts.items()},
    }
    writers[folder.CONFIG] = writers.pop(folder.CONFIG)  # last: it makes the folder a model
    for name, write in writers.items():
        if name not in kept:
            write(out / name)


def judge(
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


def write_reports(
    out: Path, history: History, evaluation: Evaluation | None, kept: Collection[str]
) -> None:
    if folder.HISTORY not in kept:
        history.save(out)
    if folder.PLOT not in kept:
        counts = evaluation.confusion if evaluation else None
        names = [each.name for each in evaluation.classes] if evaluation else None
        if_installed(lambda: plots.plot(out / folder.PLOT, history.curves, counts, names))
    if folder.REPORT not in kept and evaluation is not None:
        if_installed(lambda: evaluating.write_page(out / folder.REPORT, evaluation, history))


def if_installed(action: Callable[..., object], *arguments: object) -> None:
    """The logs, the plot and the page are worth a warning, but not the loss of the model."""
    try:
        action(*arguments)
    except MissingDependencyError as error:
        warnings.warn(str(error), stacklevel=2)
