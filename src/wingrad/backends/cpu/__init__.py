"""Native CPU kernels. Importing this package registers them with their ops."""

from wingrad.backends.cpu import (  # noqa: F401
    attention,
    batch_norm,
    convolution,
    elementwise,
    indexing,
    matmul,
    movement,
    normalization,
    optimizer,
    pooling,
    rms_norm,
    runtime,
    transposed,
)
