"""One file for each family of ops: shape rule, reference kernel and gradient rule side by side.

Importing a family defines its ops and gives Tensor its methods.
"""

from wingrad.ops import (  # noqa: F401
    activations,
    batch_norm,
    cast,
    convolution,
    creation,
    einsum,
    elementwise,
    exchange,
    fused,
    gathering,
    generator,
    indexing,
    inplace,
    joining,
    linalg,
    logic,
    losses,
    movement,
    normalization,
    optimizer,
    padding,
    pooling,
    random,
    reductions,
    resize,
    scans,
    sizes,
    slicing,
    sorting,
    taking,
    unary,
    windows,
)
