"""PyTorch's paths to the layers and their base classes, such as `nn.modules.conv._ConvNd`."""

import sys
from types import ModuleType
from typing import Any

from wingrad import nn
from wingrad.nn import containers, module, state
from wingrad.nn.layers import (
    activation,
    batch_norm,
    convolution,
    dense,
    dropout,
    embeddings,
    loss,
    normalization,
    padding,
    pooling,
    recurrent,
    reshaping,
    transformer,
)
from wingrad.nn.modules import utils

__all__ = ["utils"]

# Each of PyTorch's files, and where its private names are here. It may also name any layer.
_HOMES = {
    "activation": activation,
    "batchnorm": batch_norm,
    "container": containers,
    "conv": convolution,
    "dropout": dropout,
    "flatten": reshaping,
    "instancenorm": batch_norm,
    "linear": dense,
    "loss": loss,
    "module": module,
    "normalization": normalization,
    "padding": padding,
    "pooling": pooling,
    "rnn": recurrent,
    "sparse": embeddings,
    "transformer": transformer,
    "upsampling": reshaping,
}


def _layers() -> dict[str, Any]:
    return {name: getattr(nn, name) for name in nn.__all__ if name[0].isupper()}


def _alias(name: str, home: ModuleType) -> ModuleType:
    alias = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}", home.__doc__)
    vars(alias).update(_layers() | {k: v for k, v in vars(home).items() if not k.startswith("__")})
    return alias


globals().update(_layers() | {name: _alias(name, home) for name, home in _HOMES.items()})
vars(sys.modules[f"{__name__}.module"])["_IncompatibleKeys"] = state.IncompatibleKeys
