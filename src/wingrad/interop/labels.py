"""The ranges that PyTorch's profiler shows for Wingrad's work, from which `explain` reads too."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch

WINGRAD, PYTORCH = "Wingrad", "PyTorch"

_UNLABELLED = nullcontext()


class Label(NamedTuple):
    runner: str
    name: str  # of Wingrad's pass, or of PyTorch's operator
    detail: str  # the operators that Wingrad took, or why it did not take this one

    @classmethod
    def of_wingrad(cls, name: str, operators: Iterable[str]) -> Label:
        return cls(WINGRAD, name, listed(Counter(operators)))

    @classmethod
    def parsed(cls, text: str) -> Label | None:
        runner, *rest = text.split(": ", 2)
        return cls(runner, *rest) if runner in (WINGRAD, PYTORCH) and len(rest) == 2 else None

    @property
    def operators(self) -> Counter[str]:
        pairs = (each.split(" ", 1) for each in self.detail.split(", ") if each)
        return Counter({name: int(number) for number, name in pairs})

    def range(self) -> AbstractContextManager[object]:
        if not torch.autograd.profiler._is_profiler_enabled:
            return _UNLABELLED
        return torch._C._profiler._RecordFunctionFast(": ".join(self))  # type: ignore[no-any-return]


def listed(operators: Counter[str]) -> str:
    return ", ".join(f"{number} {name}" for name, number in operators.most_common())
