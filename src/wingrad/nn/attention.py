"""PyTorch's choice among attention kernels. Wingrad has one, so there is nothing to choose."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum

from wingrad import pytorch

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(Enum):
    """The names of PyTorch's kernels for `F.scaled_dot_product_attention`."""

    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3


@contextmanager
def sdpa_kernel(
    backends: SDPBackend | Sequence[SDPBackend], set_priority: bool = False
) -> Iterator[None]:
    """Changes nothing: one op takes every mask and dtype, and has gradients of any order."""
    yield


pytorch.mirror(__name__)
