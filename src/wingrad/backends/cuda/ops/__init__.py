"""The kernel of each op, one family to a file."""

from wingrad.backends.cuda.ops import (  # noqa: F401  # each registers its kernels
    activations,
    convolution,
    creation,
    elementwise,
    indexing,
    lapack,
    matmul,
    movement,
    normalization,
    optimizer,
    pooling,
    random,
    reductions,
    resampling,
    scans,
    sorting,
)
