"""Class names and their numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from unicodedata import normalize

from wingrad.errors import ArgumentError

_MOST_LISTED = 20


def canonical(name: str) -> str:
    """One spelling of accented letters, which macOS stores in two parts and others in one."""
    return normalize("NFC", name)


def number_classes(classes: Sequence[str]) -> dict[str, int]:
    if isinstance(classes, str) or not all(isinstance(name, str) for name in classes):
        raise ArgumentError(f"classes must be a list of names, not {classes!r}")
    numbers = {canonical(name): number for number, name in enumerate(classes)}
    if len(numbers) < len(classes):
        raise ArgumentError(f"each class must be named once, unlike in {listing(classes)}")
    return numbers


def listing(names: Iterable[str]) -> str:
    shown = [repr(name[:60]) for name in names]
    more = f" and {len(shown) - _MOST_LISTED} more" if len(shown) > _MOST_LISTED else ""
    return ", ".join(shown[:_MOST_LISTED]) + more
