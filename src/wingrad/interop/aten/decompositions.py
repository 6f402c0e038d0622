"""Which operators PyTorch should spell out in others, since the table has no row for them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch.utils._pytree import tree_leaves

from wingrad.interop.aten.registry import LOWERINGS
from wingrad.interop.aten.stand_ins import REPLACED
from wingrad.interop.tensors import is_served


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        operator: partial(_where_served, decompose)
        for operator, decompose in core_aten_decompositions().items()
        if operator not in LOWERINGS and operator not in REPLACED
    }


def _where_served(decompose: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """On another device or dtype, PyTorch's own kernel is better than its parts."""
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    return decompose(*args, **kwargs) if all(map(is_served, tensors)) else NotImplemented
