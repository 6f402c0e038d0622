"""Native CPU kernels for float32. Importing this package registers them with their ops."""

from wingrad.backends.cpu import (
    batch_norm,
    convolution,
    elementwise,
    fused,
    indexing,
    matmul,
    movement,
    optimizer,
    pooling,
    runtime,
    transposed,
)

__all__ = [
    "batch_norm",
    "convolution",
    "elementwise",
    "fused",
    "indexing",
    "matmul",
    "movement",
    "optimizer",
    "pooling",
    "runtime",
    "transposed",
]
