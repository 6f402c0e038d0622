"""Packed weights, kept for as long as the array that they were made from."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable

from wingrad.core.op import Array
from wingrad.core.sharing import is_shared

_packed: dict[int, dict[Hashable, Array | None]] = {}


def packed_weights(weight: Array, form: Hashable, pack: Callable[[Array], Array]) -> Array:
    """`pack(weight)`, remembered from the second time that it is asked for.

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
        forms[form] = packed if form in forms else None
    return packed
