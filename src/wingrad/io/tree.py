"""Nested containers as named tensors plus JSON, which is all that a safetensors file can hold.

None, bools, numbers, strings and lists stand for themselves. Every JSON object has one key, which
says what it is: {"tensor": name}, {"tuple": [...]} or {"dict": [[key, value], ...]}. A module's
state dict has a second, "metadata", for its attribute `_metadata`. A complex tensor is
{"complex": its pairs}. What scripts keep beside their weights is {"array": name},
{"namespace": its attributes}, {"path": text} or {"device": text}.
"""

from __future__ import annotations

from argparse import Namespace
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wingrad.core.complexes import Complex, complex_form
from wingrad.core.device import Device
from wingrad.core.mode import recording
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import DTypeError

_RESERVED_NAME = "__metadata__"  # safetensors' own
_NUMBERS = "?bBhHiIlLqQefd"  # the types of NumPy that a tensor has too


def flatten(value: object) -> tuple[Any, dict[str, Tensor]]:
    """The structure of `value`, and its tensors under their dotted paths."""
    tensors: dict[str, Tensor] = {}

    def encode(node: object, path: tuple[object, ...]) -> Any:
        if isinstance(node, np.generic):
            node = node.item()
        if node is None or isinstance(node, int | float | str):
            return node
        if isinstance(node, Path | Device):
            return {"path" if isinstance(node, Path) else "device": str(node)}
        if isinstance(node, Namespace):
            return {"namespace": encode(vars(node), path)}
        if type(node) is np.ndarray and node.dtype.char in _NUMBERS:
            native = node.astype(node.dtype.newbyteorder("="), copy=False)
            with recording(None):
                return {"array": encode(from_array(native), path)["tensor"]}
        if isinstance(node, Mapping):
            pairs = [[encode(key, path), encode(item, (*path, key))] for key, item in node.items()]
            if metadata := getattr(node, "_metadata", None):
                return {"dict": pairs, "metadata": encode(metadata, (*path, "_metadata"))}
            return {"dict": pairs}
        if isinstance(node, list | tuple):
            items = [encode(item, (*path, index)) for index, item in enumerate(node)]
            return items if isinstance(node, list) else {"tuple": items}
        if isinstance(node, Complex) and hasattr(node, "pairs"):
            return {"complex": encode(node.pairs, path)}
        name = ".".join(map(str, path)) if path else "tensor"
        if not isinstance(node, Tensor):
            place = f" at {name!r}" if path else ""
            raise DTypeError(
                f"cannot save the {type(node).__module__}.{type(node).__name__}{place}: a file "
                "holds tensors, arrays of numbers, numbers, strings, paths and None, in dicts, "
                "lists and tuples; save a model's or an optimiser's state_dict(), and the vars() "
                "of settings"
            )
        name = name.encode(errors="backslashreplace").decode()  # a file's name may not be UTF-8
        while name in tensors or name == _RESERVED_NAME:  # {"a.b": x, "a": {"b": y}}
            name += "'"
        tensors[name] = node
        return {"tensor": name}

    return encode(value, ()), tensors


def is_extended(structure: Any) -> bool:
    """Whether it holds more than tensors and Python's own values."""
    if isinstance(structure, dict):
        is_basic = structure.keys() <= {"tensor", "tuple", "dict", "metadata"}
        return not is_basic or is_extended([*structure.values()])
    return isinstance(structure, list) and any(map(is_extended, structure))


def unflatten(structure: Any, tensors: dict[str, Tensor]) -> Any:
    """The inverse of `flatten`. It takes the tensors that it uses out of `tensors`.

    A malformed structure raises KeyError, TypeError or ValueError.
    """
    match structure:
        case {"tensor": name}:
            return tensors.pop(name)
        case {"complex": {"tensor": name}} if tensors[name].shape[-1:] == (2,):
            return complex_form("of_pairs", tensors.pop(name))
        case {"array": name}:
            return tensors.pop(name).numpy(force=True).copy()
        case {"namespace": attributes}:
            return Namespace(**unflatten(attributes, tensors))
        case {"path": str(text)}:
            return Path(text)
        case {"device": str(text)}:
            return Device(text)
        case {"tuple": items}:
            return tuple(unflatten(item, tensors) for item in items)
        case {"dict": pairs, "metadata": metadata}:
            state = OrderedDict(unflatten({"dict": pairs}, tensors))
            vars(state)["_metadata"] = unflatten(metadata, tensors)
            return state
        case {"dict": pairs}:
            return {unflatten(key, tensors): unflatten(item, tensors) for key, item in pairs}
        case dict():
            raise ValueError(f"unknown entry {list(structure)}")
        case list():
            return [unflatten(item, tensors) for item in structure]
    return structure
