"""The operators of `com.microsoft` that ONNX Runtime's quantiser and optimisers write.

Each is a few standard operators in one, and is imported as those, for our own passes to fuse. An
importer's signature is also its schema, so an optional input must be typed `Tensor | None`.
"""

from wingrad.onnx.importers.microsoft import (  # noqa: F401  # they fill the table
    attention,
    blocks,
    fused,
    normalization,
    products,
    qlinear,
)
