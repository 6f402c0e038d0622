"""Which operators PyTorch should spell out in others, since the table has no row for them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.utils._pytree import tree_leaves

from wingrad.interop.aten.registry import LOWERINGS, aten
from wingrad.interop.aten.stand_ins import REPLACED
from wingrad.interop.tensors import is_served

_BEYOND_CORE = (
    aten._addmm_activation,
    aten.dist,
    aten.narrow_copy,
    aten.permute_copy,
    aten.unbind_copy,
    aten.view_copy,
)
# Their parts give other results, or would be left to PyTorch all the same.
_BETTER_WHOLE = (
    aten._scaled_dot_product_flash_attention_for_cpu,
    aten.linspace,
    aten.mvlgamma,
    aten.special_log_ndtr,
)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    offered = {**dict(core_aten_decompositions().items()), **get_decompositions(_BEYOND_CORE)}
    return {
        operator: partial(_where_served, decompose)
        for operator, decompose in offered.items()
        if operator not in LOWERINGS
        and operator not in REPLACED
        and operator.overloadpacket not in _BETTER_WHOLE
    }


def _where_served(decompose: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """On another device or dtype, PyTorch's own kernel is better than its parts."""
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    return decompose(*args, **kwargs) if all(map(is_served, tensors)) else NotImplemented
