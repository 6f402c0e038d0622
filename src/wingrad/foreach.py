"""`_foreach_mul_` and its kin, with which optimisers and weight averages treat lists of tensors.

Each calls the method of its name on one tensor after another.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import repeat
from typing import Any

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError

_METHODS = """abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min copy cos cosh div erf
    erfc exp expm1 floor frac lerp lgamma log log10 log1p log2 max maximum minimum mul neg norm pow
    reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc zero""".split()  # noqa: SIM905
_SYNONYMS = {"maximum": "clamp_min", "minimum": "clamp_max"}  # these take numbers, and write too
_KEYWORDS = {"scalars": "value", "ord": "p"}


@cache
def function(name: str) -> Callable[..., Any]:
    stem = name.removeprefix("_foreach_").removesuffix("_")
    is_in_place = name.endswith("_")
    method = _SYNONYMS.get(stem, stem) + "_" * is_in_place
    if stem not in _METHODS or not hasattr(Tensor, method):
        raise AttributeError(f"module 'wingrad' has no attribute {name!r}")

    def for_each(tensors: Sequence[Tensor], *operands: Any, **options: Any) -> Any:
        if "scalar" in options:
            operands = (*operands, options.pop("scalar"))
        options = {_KEYWORDS.get(key, key): option for key, option in options.items()}
        if stem.startswith("addc") and len(operands) == 3:
            options["value"], operands = operands[-1], operands[:-1]
        if isinstance(factors := options.get("value"), Tensor) and factors.ndim:
            options["value"] = factors.unbind()
        given = (*operands, *options.values())
        if any(isinstance(each, list | tuple) and len(each) != len(tensors) for each in given):
            raise ArgumentError(f"{name} takes lists of one length, here {len(tensors)}")
        columns = [each if isinstance(each, list | tuple) else repeat(each) for each in given]
        count = len(operands)
        results = tuple(
            getattr(tensor, method)(*row[:count], **dict(zip(options, row[count:], strict=True)))
            for tensor, *row in zip(tensors, *columns, strict=False)
        )
        return tensors if is_in_place else results

    for_each.__name__ = for_each.__qualname__ = name
    return for_each
