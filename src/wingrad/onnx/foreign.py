"""Refusing what an export would run once, outside the trace, and store as a constant."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError

PYTORCH_REMEDY = (
    "convert a PyTorch model with wg.interop.from_torch(model, example_inputs), or export it with "
    "torch.onnx.export"
)


def require_traceable(model: object, leaves: Iterable[Any]) -> None:
    """`leaves` are the model's arguments, out of their tuples, lists and dicts."""
    owner = getattr(model, "__self__", model)
    if any(kind.__module__.startswith("torch.") for kind in type(owner).__mro__):
        raise ArgumentError(
            f"{type(owner).__name__} is a PyTorch model, and only Wingrad's ops can be traced; "
            f"{PYTORCH_REMEDY}"
        )
    for leaf in leaves:
        if isinstance(leaf, Tensor | np.ndarray) or callable(leaf):
            continue
        if is_array(leaf):
            raise ArgumentError(
                f"an example input is a {type_name(leaf)}, which cannot be traced. Give a Wingrad "
                f"model wg.Tensors or NumPy arrays; {PYTORCH_REMEDY}"
            )
        contents = leaf if isinstance(leaf, Mapping) else getattr(leaf, "__dict__", {})
        if any(map(is_array, contents.values())):
            raise ArgumentError(
                f"the tensors inside the example input {type_name(leaf)} would be constants of "
                "the file; pass them one by one, or in a tuple, list, dict or dataclass"
            )


def is_array(value: object) -> bool:
    """Of any library. A NumPy scalar is a number."""
    protocols = ("__array__", "__array_interface__", "__dlpack__")
    return any(hasattr(value, name) for name in protocols) and not isinstance(value, np.generic)


def type_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
