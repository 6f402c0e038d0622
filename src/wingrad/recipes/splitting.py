"""Which samples a run validates on. None of them has a copy among those that it trains on."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from wingrad.data import Subset
from wingrad.recipes.task import Settings


class Split(NamedTuple):
    held_out: list[int]  # of the data
    copies: list[int]  # of a validation set of the user's, which the model is trained on too

    def training(self, data: Any) -> Subset[Any]:
        return _without(data, self.held_out)

    def validation(self, data: Any, given: Any) -> Subset[Any] | None:
        part = Subset(data, self.held_out) if given is None else _without(given, self.copies)
        return part if len(part) else None


def choose_split(
    targets: Sequence[int],
    identities: Sequence[Hashable],
    settings: Settings,
    learnt: Set[Hashable] = frozenset(),
) -> Split:
    """Copies have equal identities. Those beyond `targets` are of the user's validation set.

    `learnt` are those that an earlier run has trained the model on.
    """
    own, given = identities[: len(targets)], identities[len(targets) :]
    if given:
        trained = {*own, *learnt}
        return Split([], [index for index, each in enumerate(given) if each in trained])
    share = 0.1 if settings.validation_split is None else settings.validation_split
    groups = defaultdict(list)
    for index in np.random.default_rng(settings.seed or 0).permutation(len(targets)).tolist():
        if own[index] not in learnt:
            groups[own[index]].append(index)
    return Split(_hold_out(list(groups.values()), targets, share), [])


def _hold_out(groups: list[list[int]], targets: Sequence[int], share: float) -> list[int]:
    """The same share of each class, as nearly as whole groups of copies allow, and never all."""
    sizes = Counter(targets)
    wanted = {label: min(round(share * size), size - 1) for label, size in sizes.items()}
    held_out, taken = set[int](), Counter[int]()

    def take_if_within(group: list[int], most: dict[int, int]) -> None:
        labels = Counter(targets[index] for index in group)
        if all(taken[label] + count <= most[label] for label, count in labels.items()):
            held_out.update(group)
            taken.update(labels)

    for group in groups:
        if taken[targets[group[0]]] < wanted[targets[group[0]]]:
            take_if_within(group, wanted)
    # A class whose groups are all larger than its share gives the smallest.
    all_but_one = {label: size - 1 for label, size in sizes.items()}
    for group in sorted(groups, key=len):
        if wanted[targets[group[0]]] and not taken[targets[group[0]]]:
            take_if_within(group, all_but_one)
    return sorted(held_out)


def _without(dataset: Any, indices: list[int]) -> Subset[Any]:
    left_out = set(indices)
    return Subset(dataset, [index for index in range(len(dataset)) if index not in left_out])
