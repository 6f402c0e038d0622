"""The front end for PyTorch's operators. `registry.py` says how to add one."""

from wingrad.interop.aten import (
    activations,
    attention,
    creation,
    elementwise,
    indexing,
    movement,
    normalization,
    pooling,
    products,
    random,
    reductions,
    strided,
)

__all__ = [
    "activations",
    "attention",
    "creation",
    "elementwise",
    "indexing",
    "movement",
    "normalization",
    "pooling",
    "products",
    "random",
    "reductions",
    "strided",
]
