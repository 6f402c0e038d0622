"""The kinds of numbers that a single operator is tried on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wingrad.check.generate.draft import Draft
from wingrad.core.op import Array

Style = Callable[[Draft, Sequence[int], Any], Any]


def ordinary(draft: Draft, shape: Sequence[int], dtype: Any) -> Any:
    return draft.ordinary(shape, dtype)


def halves(draft: Draft, shape: Sequence[int], dtype: Any) -> Any:
    """Ties, exact zeros and values on a threshold."""
    return draft.numbers.integers(-6, 7, shape) / 2


def scaled(draft: Draft, shape: Sequence[int], dtype: Any) -> Any:
    """Small enough for an epsilon to matter, or large enough for an exponential to overflow."""
    scale = draft.pick(0.1, 4) if dtype == np.float16 else draft.pick(1e-3, 0.03, 5, 10, 100, 1000)
    return draft.ordinary(shape, dtype) * scale


def shifted(draft: Draft, shape: Sequence[int], dtype: Any) -> Any:
    """All of one sign, so that padding wins a maximum and a one-pass variance cancels."""
    return draft.ordinary(shape, dtype) + (
        -4 if dtype == np.float16 else draft.pick(-4, -4, 4, 100)
    )


def _sprinkled(draft: Draft, array: Array, values: Sequence[Any]) -> Array:
    for value in draft.random.sample(values, draft.between(1, len(values))) if array.size else ():
        array.flat[draft.random.randrange(array.size)] = value
    return array


def special(draft: Draft, shape: Sequence[int], dtype: Any) -> Any:
    return _sprinkled(draft, draft.ordinary(shape, dtype), [np.nan, np.inf, -np.inf, 0.0, -0.0])


def extreme(draft: Draft, shape: Sequence[int], dtype: Any) -> Any:
    """Over many orders of magnitude. For integers: more than a float or an int32 can hold."""
    if dtype.kind == "f":
        orders = 2 if dtype == np.float16 else draft.pick(3, 9)
        return draft.ordinary(shape, dtype) * 10 ** draft.numbers.uniform(-orders, orders, shape)
    top = np.iinfo(dtype).max >> draft.pick(0, 1, 4, dtype.itemsize * 4)
    return draft.numbers.integers(-top if dtype.kind == "i" else 0, top, shape, dtype)


def draw(draft: Draft, style: Style, shape: Sequence[int], dtype: Any) -> Array:
    applies = dtype.kind == "f" or (style is extreme and dtype.kind != "b")
    return np.asarray((style if applies else ordinary)(draft, shape, dtype), dtype)


FINITE: tuple[Style, ...] = (
    *[ordinary] * 9,
    halves,
    halves,
    scaled,
    scaled,
    scaled,
    shifted,
    shifted,
)
WITH_SPECIAL = (*FINITE, special, special)
EVERY = (*WITH_SPECIAL, halves, special, extreme, extreme, extreme)
