"""Three parts of the samples, none with a copy in another: to calibrate, to guide and to judge."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.op import Array
from wingrad.errors import ArgumentError
from wingrad.quantization.batches import Batch
from wingrad.recipes.evaluating.matching import match_classes
from wingrad.recipes.quantizing.samples import Samples

FEWEST_SAMPLES = 48
_MOST_TO_CALIBRATE = 256
_LARGEST_BATCH = 32
_MOST_VALUES = (
    1 << 19
)  # in the inputs of a batch; a pass that measures errors holds all its tensors
_VALUES_FOR_A_TOKEN = 768


class Batches(Sequence[Batch]):
    """Each is read when it is asked for, so memory does not grow with their number."""

    def __init__(self, samples: Samples, groups: list[list[int]], labels: Array | None) -> None:
        self._samples, self._groups, self._labels = samples, groups, labels
        self.samples = sum(map(len, groups))

    def __len__(self) -> int:
        return len(self._groups)

    def __getitem__(self, at: Any) -> Any:
        group = self._groups[at]
        return Batch(
            self._samples.load(group), None if self._labels is None else self._labels[group]
        )


class Parts(NamedTuple):
    calibrating: Batches
    guiding: Batches
    judging: Batches


def choose(samples: Samples, most: int, seed: int, fixed: int | None) -> list[int]:
    """Different samples, in random order."""
    chosen = dict[Hashable, int]()
    for index in np.random.default_rng(seed).permutation(samples.total).tolist():
        chosen.setdefault(samples.identity(index), index)
        if len(chosen) == most:
            break
    if len(chosen) < (fewest := max(FEWEST_SAMPLES, 3 * (fixed or 1))):
        noun = samples.noun.removesuffix("s" * (len(chosen) == 1))
        different = " different" * (len(chosen) < min(samples.total, most))
        raise ArgumentError(
            f"the data has only {len(chosen)}{different} {noun}, and calibrating and judging "
            f"take at least {fewest}; give a few hundred or more, like those that the model will "
            "meet. They need no labels"
        )
    if samples.check:
        samples.check(list(chosen.values()))
    return list(chosen.values())


def divide(samples: Samples, chosen: list[int], labels: Array | None, fixed: int | None) -> Parts:
    first = min(max(_MOST_TO_CALIBRATE, fixed or 1), len(chosen) // 3)
    second = (first + len(chosen)) // 2
    parts = chosen[:first], chosen[first:second], chosen[second:]
    return Parts(*(Batches(samples, _grouped(samples, part, fixed), labels) for part in parts))


def _grouped(samples: Samples, part: list[int], fixed: int | None) -> list[list[int]]:
    if fixed:
        return [part[start : start + fixed] for start in range(0, len(part) - fixed + 1, fixed)]
    if samples.go_alone:
        return [[index] for index in part]
    if samples.length:
        values = {index: _VALUES_FOR_A_TOKEN * samples.length(index) for index in part}
    else:
        values = dict.fromkeys(part, sum(array.size for array in samples.load(part[:1])))
    groups: list[list[int]] = []
    for index in sorted(part, key=values.__getitem__):
        if groups and len(groups[-1]) < min(_LARGEST_BATCH, _MOST_VALUES // max(values[index], 1)):
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


def labels_of(
    samples: Samples, names: list[str] | None, count: int
) -> tuple[Array | None, list[str] | None]:
    """Each sample's class as the model numbers them, and the names of the model's `count` classes.

    Where nothing names the model's classes, they are taken to be the data's, in their order.
    """
    if samples.targets is None:
        return None, names
    targets, own = np.asarray(samples.targets), samples.classes
    if own is None:
        if targets.min() < 0 or targets.max() >= count:
            raise ArgumentError(
                f"the labels go from {targets.min()} to {targets.max()}, but the model has {count} "
                "classes; number them from 0"
            )
        return targets, names
    try:
        match = match_classes(own, names or list(map(str, range(count))))
    except ArgumentError as error:
        if names is None and len(own) == count:
            return targets, own
        warnings.warn(f"the labels are left out, as {error}", stacklevel=2)
        return None, names
    return np.array(match.labels)[targets], names
