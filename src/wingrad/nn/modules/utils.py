"""PyTorch's helpers for a setting that is given once, or for each axis."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

__all__: list[str] = []


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    def parse(x: Any) -> tuple[Any, ...]:
        return tuple(x) if isinstance(x, Iterable) else (x,) * n

    parse.__name__ = name
    return parse


def _reverse_repeat_tuple(t: Iterable[int], n: int) -> tuple[int, ...]:
    return tuple(each for each in tuple(t)[::-1] for _ in range(n))


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))
