"""PyTorch twins of Wingrad's models, made by running their source with the imports changed."""

import builtins
import inspect
from functools import cache
from types import ModuleType
from typing import Any

import torch


def _import_torch_for_wingrad(name: str, *context: Any) -> ModuleType:
    # Whatever a model takes from Wingrad (`nn`, `Tensor`, `cat`) is at the top level of torch.
    return torch if name.partition(".")[0] == "wingrad" else builtins.__import__(name, *context)


@cache
def on_torch(module: ModuleType) -> ModuleType:
    """A second copy of a model's file, whose classes are plain `torch.nn` modules."""
    twin = ModuleType(f"twins_{module.__name__.rpartition('.')[2]}")
    vars(twin)["__builtins__"] = {**vars(builtins), "__import__": _import_torch_for_wingrad}
    exec(compile(inspect.getsource(module), inspect.getfile(module), "exec"), vars(twin))
    return twin


def tune(twin: torch.nn.Module, channels_last: bool) -> None:
    """Give a twin the settings that a PyTorch user who cares for speed would."""
    for layer in twin.modules():
        if isinstance(layer, torch.nn.ReLU):
            layer.inplace = True
    if channels_last:
        is_3d = any(parameter.ndim == 5 for parameter in twin.parameters())
        twin.to(memory_format=torch.channels_last_3d if is_3d else torch.channels_last)
