"""A tensor's shape, as users see it."""

from __future__ import annotations

from math import prod
from typing import Any

_item = tuple.__getitem__


class Size(tuple[int, ...]):
    """The tuple that `x.shape` is. Its slices and its sums with tuples are of this kind too.

    It has `numel`, and `Tensor(size)` reads it as a shape, where a plain tuple is data.
    """

    __slots__ = ()

    def __getitem__(self, index: Any, /) -> Any:
        return Size(_item(self, index)) if type(index) is slice else _item(self, index)

    def __add__(self, other: Any, /) -> Any:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: Any, /) -> Any:
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, count: Any, /) -> Any:
        return Size(tuple.__mul__(self, count))

    __rmul__ = __mul__

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        return prod(self)
