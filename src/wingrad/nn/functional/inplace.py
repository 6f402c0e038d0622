"""What `inplace=True` means where tensors are values."""

from __future__ import annotations

from typing import NoReturn

from wingrad.core.aliases import AliasKind
from wingrad.core.mode import Symbol
from wingrad.core.tensor import Tensor
from wingrad.errors import WriteError
from wingrad.nn.parameter import Parameter


class _Outdated(Symbol):
    """Replaces the values of a tensor that has missed a write to one of its views."""

    def read(self) -> NoReturn:
        raise WriteError(
            "a layer with inplace=True has changed a view of this tensor, and Wingrad cannot pass "
            "that write on to it; use inplace=False, and the layer's result"
        )

    recorder = read


def deliver(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    """Return `result`; with `inplace`, in the Tensor object `input`.

    Models often apply such a layer to a view of a tensor that they never read again. So where any
    other write to a view raises at once, this one raises only if the viewed tensor is read later.
    """
    if not inplace:
        return result
    alias = input._alias
    source = alias.source() if alias and alias.kind in (AliasKind.VIEW, AliasKind.INDEX) else None
    if source is None or _is_trained(source):
        return input._assign(result)
    input._alias = None
    input._assign(result)
    source._current()._data = _Outdated()
    return input


def _is_trained(tensor: Tensor) -> bool:
    return isinstance(tensor, Parameter) or (tensor.requires_grad and tensor.is_leaf)
