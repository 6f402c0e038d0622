"""A tensor's shape, as users see it."""

from __future__ import annotations

from math import prod
from typing import Any

_item = tuple.__getitem__


class Size(tuple[int, ...]):
    """The tuple that `x.shape` is. It has `numel`, and so have its slices."""

    __slots__ = ()

    def __getitem__(self, index: Any, /) -> Any:
        return Size(_item(self, index)) if type(index) is slice else _item(self, index)

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        return prod(self)
