"""Registering kernels that have nothing to choose beforehand."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from wingrad.core.op import Kernel, Op

_Function = TypeVar("_Function", bound=Kernel)


def implements(*ops: Op) -> Callable[[_Function], _Function]:
    """Make `function(*arrays, **attrs)` the kernel of `ops` for every input."""

    def register(function: _Function) -> _Function:
        for op in ops:
            op.kernel("cuda")(lambda *_, **attrs: partial(function, **attrs))
        return function

    return register
