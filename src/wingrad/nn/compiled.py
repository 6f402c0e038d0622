"""A compiled module as a member of a container, which holds only modules."""

from __future__ import annotations

from typing import Any

from wingrad.graph.tracing.function import Function
from wingrad.nn.module import Module


class CompiledModule(Module):
    """Calls `traced`. As in PyTorch, the module within it is the child `_orig_mod`."""

    def __init__(self, traced: Function) -> None:
        super().__init__()
        self._orig_mod = traced

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._orig_mod(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            return super().__getattr__(name)
        return getattr(self._orig_mod, name)
