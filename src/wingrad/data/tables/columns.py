"""Which column of a header holds the texts, and which the labels."""

from __future__ import annotations

from collections.abc import Iterable

from wingrad.data.labels import canonical

_SYNONYMS = {
    "text": ("sentence", "review", "content", "message", "comment", "tweet", "document", "body"),
    "label": ("labels", "class", "category", "sentiment", "target", "intent", "topic"),
}


class Columns:
    """A column has the role "text" or "label". One that is not named goes by its usual names."""

    def __init__(self, text: str | None, label: str | None, needs_label: bool = True) -> None:
        self.wanted, self.needs_label = {"text": text, "label": label}, needs_label
        self.names = [  # all that the text column may be called, and all that the label column may
            {role, folded(wanted or role), *_SYNONYMS[role]} for role, wanted in self.wanted.items()
        ]

    def matches(self, header: list[str], role: str) -> list[int]:
        """The places of the columns that suit the role best."""
        wanted = self.wanted[role]
        if wanted in header:
            return [place for place, name in enumerate(header) if name == wanted]
        for names in [(role,), _SYNONYMS[role]] if wanted is None else [(folded(wanted),)]:
            if places := [place for place, name in enumerate(header) if folded(name) in names]:
                return places
        return []

    def fit(self, cells: list[str]) -> int:
        """How well they would serve as the header. The text column counts for more."""
        return 2 * bool(self.matches(cells, "text")) + bool(self.matches(cells, "label"))

    def are_both_in(self, cells: Iterable[str]) -> bool:
        """Under any of their names."""
        given = {*map(folded, cells)}
        return not any(names.isdisjoint(given) for names in self.names)


def folded(name: str) -> str:
    return canonical(name).strip().casefold()
