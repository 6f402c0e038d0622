"""Tensors that would share memory with another in PyTorch, and what a write to one does here.

Wingrad's tensors are values: a write changes one Tensor object. Where PyTorch would pass a write on
to a second tensor that still exists, doing nothing to it would be a silent wrong answer, so the
write is refused.
"""

from __future__ import annotations

import dis
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from types import CodeType, FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wingrad.core.tensor import Tensor


class AliasKind(Enum):
    """How an alias came about. The value tells the user what to write instead."""

    INDEX = (
        "a slice of another tensor; assign to that tensor in one step (x[0, 1] = 5, x[0] += 1), "
        "or .clone() the slice first"
    )
    VIEW = (
        "a view of another tensor; write to that tensor itself, compute a new one (y = y + 1), "
        "or .clone() the view first"
    )
    DETACHED = (
        "the result of detach(); write to the original through .data or under no_grad(), "
        "or use .detach().clone()"
    )
    STATE = (
        "an entry of state_dict(); put a new tensor in the dict and call load_state_dict(), "
        "or write to the parameter under no_grad()"
    )
    FOREIGN = "memory that another library owns; write through that library, or .clone() it first"
    DATA = "the .data of another tensor"  # the one kind whose writes do go through


@dataclass(slots=True)
class Alias:
    kind: AliasKind
    source: Callable[[], Tensor | None]  # a weak reference

    def is_live(self) -> bool:
        """Whether anything is left that would miss a write."""
        return self.kind is AliasKind.FOREIGN or self.source() is not None


def stores_back(frame: FrameType) -> bool:
    """Whether `frame` is in the middle of `x[i] += y`.

    Python runs that as `t = x[i]; t += y; x[i] = t`, so there the write to the slice is not lost.
    Only the bytecode tells it from a bare `t += y`.
    """
    return _is_followed_by_item_store(frame.f_code, frame.f_lasti)


@lru_cache(maxsize=256)
def _is_followed_by_item_store(code: CodeType, offset: int) -> bool:
    following = (
        instruction.opname
        for instruction in dis.get_instructions(code)
        if instruction.offset > offset and instruction.opname != "SWAP"
    )
    return next(following, None) in ("STORE_SUBSCR", "STORE_SLICE")
