"""From the user's data and settings to a task, by the recipe that suits the data."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from wingrad.distribute import Strategy
from wingrad.errors import FileError
from wingrad.ops.generator import manual_seed
from wingrad.recipes import folder, format1, masks, photos, sentences
from wingrad.recipes.balancing import balanced
from wingrad.recipes.evaluating.seen import Seen, digest
from wingrad.recipes.splitting import Split, choose_split
from wingrad.recipes.task import Samples, Settings, Task


class Prepared(NamedTuple):
    task: Task
    fingerprint: str  # of its samples
    split: Split
    seen: Seen | None  # only a new run lists its samples


def task_for(
    data: Path, settings: Settings, strategy: Strategy, earlier: folder.Record | None = None
) -> Prepared:
    if not data.exists():
        raise FileError(f"there is no {data}; give a folder of photos, or a table")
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
            lambda: _new_split(samples, recipe.identify(samples), settings, data)
        )
    else:
        split, seen = earlier.split or format1.split(samples, settings), None
    task = recipe.prepare(samples, split, settings)
    if is_format1:  # it goes on as it began
        task = replace(task, metrics=("accuracy",))
    elif not settings.no_balance:
        task = balanced(task)
    return Prepared(task, samples.fingerprint, split, seen)


def _new_split(
    samples: Samples[Any], identities: Sequence[Hashable], settings: Settings, data: Path
) -> tuple[Split, Seen]:
    before = _seen_before(settings.model, data)
    learnt = {each for each in identities if digest(each) in before.trained}
    split = choose_split(samples.data.targets, identities, settings, learnt)
    if learnt:
        warnings.warn(
            f"{settings.model} was trained on {sum(each in learnt for each in identities):,} of "
            "these samples, so none of those is used for validation",
            stacklevel=2,
        )
    if copies := sum(identities[len(samples.data) + at] not in learnt for at in split.copies):
        warnings.warn(
            f"{copies:,} of the {len(samples.validation or ()):,} samples to validate "
            "on are copies of samples to train on, and are left out of the validation",
            stacklevel=2,
        )
    return split, Seen.of(identities, len(samples.data), split).after(before)


def _seen_before(model: str | None, data: Path) -> Seen:
    """By the run that the model to start from comes from, if any."""
    if not (run := model and folder.of_model(model)):
        return Seen()
    seen = Seen.by(run, data)
    if seen is None and (run / folder.RECORD).exists():
        warnings.warn(
            f"{run} does not list the samples that it was trained on; any of them would flatter "
            "the new model in validation and in wingrad eval",
            stacklevel=2,
        )
    return seen or Seen()
