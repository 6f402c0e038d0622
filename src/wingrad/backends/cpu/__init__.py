"""Native CPU kernels. Importing this package registers them with their ops."""

from wingrad.backends.cpu import (  # noqa: F401
    attention,
    batch_norm,
    convolution,
    depthwise,
    detection,
    elementwise,
    indexing,
    matmul,
    movement,
    normalization,
    optimizer,
    padding,
    pooling,
    recurrent,
    resize,
    rms_norm,
    runtime,
    scans,
    sorting,
    transposed,
)
