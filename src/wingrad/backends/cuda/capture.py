"""What a thread needs while its launches are recorded as a CUDA graph."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

_size = attrgetter("size")


class NotCapturable(Exception):  # noqa: N818
    """A kernel needs the host each time that it runs."""


class Block:
    """Memory that belongs to graphs."""

    def __init__(self, memory: Any, size: int) -> None:
        self.memory, self.size = memory, size


class _Loan:
    """One array's use of a block. When the array dies, a later one of the graph may have it."""

    def __init__(self, block: Block, free: list[Block]) -> None:
        self.ptr, self._block, self._free = block.memory.ptr, block, free

    def __del__(self) -> None:
        insort(self._free, self._block, key=_size)


class Capture:
    """A graph has its addresses built in, so its memory must not go back to the pool.

    Between launches a graph keeps nothing in that memory, so it may use the blocks of `others`.
    """

    def __init__(self, stream: Any, malloc: Callable[[int], Any], others: Iterable[Block]) -> None:
        self.stream = stream
        self.graph: Any = None  # once the capture has ended
        # Where this very graph reads and writes. Another thread may capture its function again.
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.blocks: set[Block] = set()
        self.constants: list[object] = []  # that the graph reads, and that only a cache holds
        self._malloc, self._free = malloc, sorted(others, key=_size)

    def allocate(self, size: int) -> _Loan:
        position = bisect_left(self._free, size, key=_size)
        fits = position < len(self._free) and self._free[position].size <= 2 * size
        block = self._free.pop(position) if fits else Block(self._malloc(size), size)
        self.blocks.add(block)
        return _Loan(block, self._free)

    def end(self) -> None:
        self._free.clear()
        self.graph = self.stream.end_capture()
