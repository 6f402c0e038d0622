"""Packed weights, kept for as long as the array that they were made from."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any

from wingrad.core.op import Array
from wingrad.core.sharing import is_shared

_packed: dict[int, dict[Hashable, Any]] = {}


def packed_weights(
    weight: Array, form: Hashable, pack: Callable[[Array], Any], will_recur: bool = False
) -> Any:
    """`pack(weight)`, remembered if it `will_recur`, or else from the second time it is asked for.

    In training every array of weights is used once, and holding its packed form until the
    optimiser replaces it would only cost memory.
    """
    if is_shared(weight):
        return pack(weight)
    forms = _packed.get(id(weight))
    if forms is None:
        forms = _packed[id(weight)] = {}
        weakref.finalize(weight, _packed.pop, id(weight), None).atexit = False
    packed = forms.get(form)
    if packed is None:
        packed = pack(weight)
        forms[form] = packed if will_recur or form in forms else None
    return packed


def forget(weight: Array) -> None:
    """Before `weight` is written over."""
    _packed.get(id(weight), {}).clear()
