"""`wingrad eval`: judge a model on those of the samples that it was not trained on."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

from wingrad.core.device import DeviceLike
from wingrad.data import Subset
from wingrad.errors import ArgumentError, FileError, WingradError
from wingrad.models.hub import trained_folder_of
from wingrad.models.predicting import Predictor, open_predictor
from wingrad.recipes import folder, photos, sentences
from wingrad.recipes.evaluating import reading
from wingrad.recipes.evaluating.evaluation import Evaluation, Examples, Exposure
from wingrad.recipes.evaluating.history import History
from wingrad.recipes.evaluating.judging import Track, judge, untracked
from wingrad.recipes.evaluating.seen import Seen, digest
from wingrad.recipes.task import Settings


class Options(NamedTuple):
    reading: Settings = Settings()  # of which only the columns, the encoding and the void count
    labels: list[str] | None = None  # in place of the model's names of its classes
    run: str | None = None  # the folder that the model comes from
    include_trained: bool = False
    device: DeviceLike = None


def evaluate(
    model: str,
    data: str,
    options: Options,
    announce: Callable[[str], object] = print,
    track: Track = untracked,
) -> tuple[Evaluation, History | None]:
    if not os.path.exists(data):
        raise FileError(f"there is no {data}; give labelled samples, laid out as for wingrad train")
    run = _run_of(model, options.run)
    predictor = open_predictor(model, options.device)
    classes = _classes(model, predictor, options.labels)
    examples, place, notes = reading.read(data, predictor, classes, options.reading)
    if place != data:
        announce(f"{data} has splits; judging {place}")
    exposure = None
    if seen := run and Seen.by(run, Path(data)):
        identities = _identities(predictor, examples.inputs)
        identities = track(identities, len(examples.inputs), "looking for training samples")
        examples, exposure = _unseen(examples, identities, seen, options.include_trained)
        if exposure.left_out:
            announce(f"leaving out {exposure.left_out:,} training samples; --all judges them too")
    elif run is None and os.path.isfile(model):
        announce("if it comes from wingrad train, --run FOLDER leaves its training samples out")
    evaluation = replace(
        judge(predictor, examples, track),
        model=name_of(model),
        data=str(Path(name_of(data), os.path.relpath(place, data))),
        exposure=exposure,
        notes=notes,
    )
    return evaluation, History.load(run) if run else None


def name_of(source: str | os.PathLike[str]) -> str:
    """A hub name, or the end of a path."""
    if not os.path.exists(source):
        return os.fspath(source)
    path = Path(os.path.abspath(source))
    return f"{path.parent.name}/{path.name}" if trained_folder_of(path) else path.name


def _run_of(model: str, given: str | None) -> Path | None:
    if given is None:
        return folder.of_model(model)
    if not any(os.path.isfile(os.path.join(given, x)) for x in (folder.SAMPLES, folder.RECORD)):
        raise FileError(f"{given} holds no run; --run names the folder that wingrad train wrote")
    return Path(given)


def _classes(model: str, predictor: Predictor, labels: list[str] | None) -> list[str]:
    if predictor.gives not in ("classes", "masks"):
        raise ArgumentError(
            f"{model} gives {predictor.gives}, not classes or masks, so labels cannot judge it; "
            "train a classifier on it with wingrad train DATA --model"
        )
    if labels is not None and len(labels) != len(predictor.class_names):
        raise ArgumentError(
            f"--labels has {len(labels):,} lines, but the model has "
            f"{len(predictor.class_names):,} classes; write one name on each line"
        )
    return labels or predictor.class_names


def _identities(predictor: Predictor, inputs: Sequence[Any]) -> Iterable[Hashable]:
    if predictor.takes == "texts":
        return map(sentences.identity, inputs)
    return photos.digests_or_errors(inputs)


def _unseen(
    examples: Examples, identities: Iterable[Hashable], seen: Seen, keeps_all: bool
) -> tuple[Examples, Exposure]:
    """Without the training samples, unless there are no others."""
    others, validated, unreadable = list[int](), 0, 0
    for index, identity in enumerate(identities):
        if (key := digest(identity)) not in seen.trained:
            others.append(index)
            validated += key in seen.validated
            unreadable += isinstance(identity, WingradError)
    trained = len(examples.inputs) - len(others)
    if keeps_all or len(others) == unreadable:
        return examples, Exposure(trained=trained, validated=validated)
    inputs = [examples.inputs[index] for index in others]
    targets: Any = Subset(cast(Any, examples.targets), others)  # which leaves masks unread
    return Examples(inputs, targets, examples.classes), Exposure(0, validated, left_out=trained)
