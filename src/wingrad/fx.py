"""What model code says to `torch.fx`. For a model's graph, use `wg.function(model).graph(x)`."""

from __future__ import annotations

from typing import TypeVar

from wingrad import pytorch

__all__ = ["Proxy", "wrap"]

_Value = TypeVar("_Value")


class Proxy:
    """No value is one, so `isinstance(x, Proxy)` is False."""


def wrap(fn_or_name: _Value) -> _Value:
    """The function or name itself: only PyTorch's symbolic tracer treats it apart."""
    return fn_or_name


pytorch.mirror(__name__)
