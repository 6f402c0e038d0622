"""What a trace has assumed about sizes, which each run must check."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from typing import Any

from wingrad.core.dim import Fresh, Sizes, SizesOfRun, names_in


class Example(Sizes):
    """The sizes of the call that is being traced. `measure` finds one that depends on data."""

    def __init__(self, sizes: Sizes, measure: Callable[[str], int]) -> None:
        super().__init__(sizes)
        self._measure = measure

    def __missing__(self, factor: Any) -> int:
        if not isinstance(factor, Fresh):
            return super().__missing__(factor)
        number = self[factor] = self._measure(factor)
        return number


class Guards:
    """`defined` are the names that the run itself finds. Their guards wait until it has."""

    def __init__(self, answers: Mapping[Any, int], defined: Container[str]) -> None:
        self._at_entry: list[tuple[Any, int]] = []
        self._waiting: dict[str, list[tuple[Any, int]]] = defaultdict(list)
        for guard in answers.items():
            names = {name for name in names_in(guard[0]) if name in defined}
            for waiting in [self._waiting[name] for name in names] or [self._at_entry]:
                waiting.append(guard)

    def hold_for(self, sizes: Sizes) -> bool:
        try:
            return all(sizes.of(question) == answer for question, answer in self._at_entry)
        except ZeroDivisionError:
            return False

    def watching(self, sizes: Sizes) -> SizesOfRun:
        """Sizes for one run, which raise `UnmetGuardError` as soon as a guard fails."""
        own = SizesOfRun(sizes)
        own.guards = self._waiting
        return own
