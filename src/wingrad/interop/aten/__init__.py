"""The front end for PyTorch's operators. `registry.py` says how to add one."""

from wingrad.interop.aten import (
    activations,
    attention,
    creation,
    elementwise,
    indexing,
    losses,
    movement,
    normalization,
    padding,
    pooling,
    products,
    random,
    reductions,
    resizing,
    sampling,
    strided,
)

__all__ = [
    "activations",
    "attention",
    "creation",
    "elementwise",
    "indexing",
    "losses",
    "movement",
    "normalization",
    "padding",
    "pooling",
    "products",
    "random",
    "reductions",
    "resizing",
    "sampling",
    "strided",
]
