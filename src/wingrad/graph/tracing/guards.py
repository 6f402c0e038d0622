"""What a trace has assumed about sizes, which each run must check."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from wingrad.core.dim import Fresh, Sizes, SizesOfRun, names_in

_MOST_REMEMBERED = 256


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


class _Questions:
    """Guards that are checked together. A model may have hundreds, and the same sizes recur."""

    def __init__(self, guards: Sequence[tuple[Any, int]]) -> None:
        self._guards = [(question, answer, {*names_in(question)}) for question, answer in guards]
        self._names = [*{name for *_, names in self._guards for name in names}]
        self._passed: set[tuple[int | None, ...]] = set()

    def hold_for(self, sizes: Sizes) -> bool:
        if (numbers := tuple(map(sizes.get, self._names))) in self._passed:
            return True
        if any(self._is_unmet(sizes, *guard) for guard in self._guards):
            return False
        if len(self._passed) >= _MOST_REMEMBERED:
            self._passed = set()
        self._passed.add(numbers)
        return True

    def _is_unmet(self, sizes: Sizes, question: Any, answer: int, names: set[str]) -> bool:
        return bool(sizes.of(question) != answer)


class _WaitingQuestions(_Questions):
    """Those with a name that the run has not found yet are asked again once it has."""

    def _is_unmet(self, sizes: Sizes, question: Any, answer: int, names: set[str]) -> bool:
        return sizes.keys() >= names and sizes.of(question) != answer


class Guards:
    """`defined` are the names that the run itself finds. Their guards wait until it has."""

    def __init__(self, answers: Mapping[Any, int], defined: Container[str]) -> None:
        at_entry: list[tuple[Any, int]] = []
        waiting: dict[str, list[tuple[Any, int]]] = defaultdict(list)
        for guard in answers.items():
            names = {name for name in names_in(guard[0]) if name in defined}
            for group in [waiting[name] for name in names] or [at_entry]:
                group.append(guard)
        self._at_entry = _Questions(at_entry)
        self._waiting = {name: _WaitingQuestions(each).hold_for for name, each in waiting.items()}

    def hold_for(self, sizes: Sizes) -> bool:
        try:
            return self._at_entry.hold_for(sizes)
        except ZeroDivisionError:
            return False

    def watching(self, sizes: Sizes) -> SizesOfRun:
        """Sizes for one run, which raise `UnmetGuardError` as soon as a guard fails."""
        own = SizesOfRun(sizes)
        own.guards = self._waiting
        return own
