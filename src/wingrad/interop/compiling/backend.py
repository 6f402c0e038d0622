"""What `torch.compile(model, backend="wingrad")` calls with each graph that it captures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from wingrad.errors import ArgumentError
from wingrad.interop.versions import requiring_known_interfaces


def compile_graph(
    module: torch.fx.GraphModule, inputs: Sequence[Any], **settings: Any
) -> Callable[..., Any]:
    if settings:
        given = " or ".join(f"{name}=" for name in settings)
        raise ArgumentError(f"the backend wingrad has no settings; leave out {given}")
    with requiring_known_interfaces('torch.compile(backend="wingrad")'):
        from wingrad.interop.compiling.graphs import compiled

        return compiled(module, inputs)
