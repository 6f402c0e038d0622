"""The tensors that register themselves when they are assigned to a module's attribute."""

from __future__ import annotations

from typing import Any, Self, TypeVar

from wingrad.core.complexes import Complex, complex_form
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError
from wingrad.ops.creation import zeros
from wingrad.ops.exchange import initialize

__all__ = ["Buffer", "Parameter"]

_Kind = TypeVar("_Kind", bound=Tensor)


def _checked(data: Tensor | None, owner: Tensor) -> Tensor:
    if not isinstance(data, Tensor | None):
        raise DTypeError(
            f"{type(owner).__name__} takes a tensor, not {type(data).__name__}; "
            "convert with wg.tensor()"
        )
    return zeros(0) if data is None else data


def _of_pairs(kind: type[_Kind], data: Any, /, *rest: Any, **options: Any) -> _Kind:
    """A new `kind`. Of a complex tensor it is a complex tensor, whose pairs are of that kind."""
    if isinstance(data, Complex):
        return complex_form("of_pairs", kind(data.pairs, *rest, **options))  # type: ignore[no-any-return]
    return object.__new__(kind)


class Parameter(Tensor):
    """A leaf on the memory of `data`. Assigning it to a Module's attribute registers it there."""

    def __new__(cls, data: Any = None, *rest: Any, **options: Any) -> Self:
        return _of_pairs(cls, data, *rest, **options)

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        initialize(self, _checked(data, self), requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """Like a `Parameter`, but not trained. It is in the state dict if it is `persistent`."""

    def __new__(cls, data: Any = None, *rest: Any, **options: Any) -> Self:
        return _of_pairs(cls, data, *rest, **options)

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        data = _checked(data, self)
        initialize(self, data, data.requires_grad)
        self.persistent = persistent
