"""Copying a PyTorch model's tree of layers, with their parameters and buffers."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import ArgumentError, DTypeError
from wingrad.interop.converting import layers
from wingrad.interop.converting.layers import Layer
from wingrad.interop.tensors import dtype_of
from wingrad.nn import Parameter

_NORM = ("num_features", "eps", "momentum", "affine", "track_running_stats")
# Programs look for these by `isinstance`, to give them a mode of their own.
_KINDS: dict[type, tuple[type[Layer], tuple[str, ...]]] = {
    torch.nn.BatchNorm1d: (layers.BatchNorm1d, _NORM),
    torch.nn.BatchNorm2d: (layers.BatchNorm2d, _NORM),
    torch.nn.BatchNorm3d: (layers.BatchNorm3d, _NORM),
    torch.nn.Dropout: (layers.Dropout, ("p", "inplace")),
}


def array_of(tensor: torch.Tensor, name: str) -> Array:
    """A copy of its values."""
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        raise ArgumentError(f"{name} has no values yet; load or run the model before converting it")
    try:
        dtype_of(tensor.dtype)
    except DTypeError as error:
        raise DTypeError(f"{error}, which {name} is; convert model.float()") from None
    return np.array(tensor.numpy(force=True), order="C")


def mirror(model: torch.nn.Module, root: Layer) -> None:
    """Give `root` the model's members. What is shared there is shared here."""
    copies: dict[int, Any] = {id(model): root}

    def tensor_for(original: torch.Tensor | None, name: str) -> Tensor | None:
        if original is not None and id(original) not in copies:
            copy = from_array(array_of(original, name))
            is_parameter = isinstance(original, torch.nn.Parameter)
            copies[id(original)] = Parameter(copy, original.requires_grad) if is_parameter else copy
        return copies.get(id(original))

    for path, original in model.named_modules():
        layer = copies[id(original)]
        layer.training = original.training
        layer._non_persistent_buffers_set.update(original._non_persistent_buffers_set)
        for registry in ("_parameters", "_buffers"):
            for name, each in getattr(original, registry).items():
                getattr(layer, registry)[name] = tensor_for(each, f"{path}.{name}".lstrip("."))
        for name, child in original._modules.items():
            if child is not None and id(child) not in copies:
                copies[id(child)] = _layer_for(child)
            layer._modules[name] = copies.get(id(child))


def _layer_for(original: torch.nn.Module) -> Layer:
    found = (each for kind, each in _KINDS.items() if isinstance(original, kind))
    kind, settings = next(found, (layers.Part, ()))
    return kind(type(original).__name__, **{name: getattr(original, name) for name in settings})
