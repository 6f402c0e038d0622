"""Finding the data's classes among the model's, by name and never by order."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from wingrad.data.labels import canonical, listing
from wingrad.errors import ArgumentError


class Match(NamedTuple):
    labels: list[int]  # the model's number for each of the data's classes
    is_by_number: bool


def match_classes(own: Sequence[str], names: Sequence[str]) -> Match:
    """The data's `own` classes may be only some of the model's `names`, or be their numbers."""
    exact = _by_key(names, lambda name: [canonical(name)])
    loose = _by_key(names, lambda name: [_folded(name)])
    # ImageNet has names like "tench, Tinca tinca".
    synonyms = _by_key(names, lambda name: map(_folded, name.split(", ")))
    found = {
        name: exact[canonical(name)] or loose[_folded(name)] or synonyms[_folded(name)]
        for name in own
    }
    if all(len(labels) == 1 for labels in found.values()):
        return Match([found[name][0] for name in own], False)
    places = [int(name) for name in own if name.isdecimal() and _is_number(name)]
    are_places = len(places) == len(own) and max(places) < len(names)
    if are_places and not any(found.values()) and not _have_own_numbers(names):
        return Match(places, True)
    if lacking := [name for name in own if not found[name]]:
        problem = f"the model has no class {listing(lacking)}"
    else:
        name = next(name for name in own if len(found[name]) > 1)
        problem = f"{name!r} may be the model's class {' or '.join(map(str, found[name][:9]))}"
    raise ArgumentError(
        f"{problem}. The data's classes are {listing(own)}, and the model's are {listing(names)}; "
        "give --labels a file with the data's name for each of the model's classes, one on each "
        "line and in the model's order"
    )


def _have_own_numbers(names: Sequence[str]) -> bool:
    """Beside "1 star" and "2 stars", the label 1 is no place in the list."""
    numbers = [re.findall("[0-9]+", name) for name in names]
    are_places = all(each == [str(place)] for place, each in enumerate(numbers))
    return any(map(_is_number, names)) or (all(numbers) and not are_places)


def _by_key(names: Sequence[str], keys: Callable[[str], Iterable[str]]) -> dict[str, list[int]]:
    labels = defaultdict(list)
    for label, name in enumerate(names):
        for key in set(keys(name)):
            labels[key].append(label)
    return labels


def _folded(name: str) -> str:
    """Alike for `Polar bear` and `polar_bear`, and for `7`, `07` and `7.0`."""
    name = canonical(name).casefold().strip()
    return (
        str(int(name.partition(".")[0])) if _is_number(name) else re.sub(r"\b[\s-]+\b|_", " ", name)
    )


def _is_number(name: str) -> bool:
    return re.fullmatch(r"[+-]?[0-9]{1,18}(\.0*)?", name) is not None
