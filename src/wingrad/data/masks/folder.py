"""Photos, and the classes of their pixels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from wingrad.backends.cpu.runtime import available_cores
from wingrad.core.op import Array
from wingrad.data.masks.coding import MaskCoding
from wingrad.data.masks.files import read_mask
from wingrad.data.masks.pairs import Pair
from wingrad.errors import ArgumentError, FileError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_THREADS = 8


class Masks(Sequence[Array]):
    """The (height, width) classes of each pair, with -1 for void. Each is read when needed."""

    def __init__(self, pairs: Sequence[Pair], coding: MaskCoding) -> None:
        self.pairs, self.coding = pairs, coding

    @property
    def photos(self) -> list[str]:
        return [pair.photo for pair in self.pairs]

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Masks(self.pairs[index], self.coding)
        pair = self.pairs[index]
        try:
            return self.coding.classes_of(read_mask(pair.mask, pair.turn))
        except ArgumentError as error:
            raise FileError(f"cannot use the mask {pair.mask}: {error}") from None


def on_threads(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterator[_Result]:
    """In order, with only a few results waiting, as each may be a large photo."""
    threads = min(available_cores(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(items), 4 * threads):
            yield from pool.map(function, items[start : start + 4 * threads])
