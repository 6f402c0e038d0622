"""What the real engine knows of complex values: how to tell them, and where to send them.

A complex tensor is no `Tensor`, but holds one (`compositions/complex_tensor.py`). Functions find
out on their slow or failing paths that they were given one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from wingrad.errors import DTypeError
from wingrad.importing import import_in_turn

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Complex:
    """The base of complex tensors and of their dtypes."""

    pairs: Any  # only in a tensor


class RealOnlyError(DTypeError, AttributeError):
    """A complex value was given to something that takes real ones."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} does not support complex values; compute with z.real and z.imag, or with the "
            "pairs from wg.view_as_real(z), and join them by wg.complex or wg.view_as_complex"
        )


COMPLEX = (Complex, complex, np.complexfloating)
FORMS: dict[str, Callable[..., Any]] = {}


def holds_complex(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(holds_complex, value))
    return isinstance(value, COMPLEX) or (isinstance(value, np.ndarray) and value.dtype.kind == "c")


def pairs_of(value: Any) -> Any:
    """The real tensor that stands for a complex one in modules and optimisers, or else `value`."""
    return value.pairs if isinstance(value, Complex) else value


def form(*names: str) -> Callable[[_Function], _Function]:
    """Register what `wg.<name>`, and any method of that name, do with complex values."""

    def register(function: _Function) -> _Function:
        FORMS.update(dict.fromkeys(names, function))
        return function

    return register


def complex_form(name: str, /, *arguments: Any, **options: Any) -> Any:
    import_in_turn("wingrad.compositions")
    if name not in FORMS:
        raise RealOnlyError(name)
    return FORMS[name](*arguments, **options)
