"""Random tensors. A node with a seed gives the same numbers on every run."""

from __future__ import annotations

import struct

from onnx import TensorProto

from wingrad.core.dtype import DType
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.onnx.registry import importer
from wingrad.onnx.tensors import require_size, working_dtype
from wingrad.ops import random
from wingrad.ops.generator import Generator


def _generator(seed: float | None) -> Generator | None:
    """ONNX's seeds are floats, and 0.1 and 0.2 are different ones."""
    return (
        None if seed is None else Generator().manual_seed(int.from_bytes(struct.pack(">d", seed)))
    )


def _result_dtype(like: Tensor | None, dtype: int | None) -> DType:
    return working_dtype(dtype or TensorProto.FLOAT) if dtype or like is None else like.dtype


def _options(
    like: Tensor | None, shape: Shape, dtype: int | None, seed: float | None
) -> random.Options:
    result_dtype = _result_dtype(like, dtype)
    require_size(shape, result_dtype)
    return {"dtype": result_dtype, "generator": _generator(seed)}


@importer("RandomUniform", "RandomUniformLike")
def uniform(
    like: Tensor | None = None,
    *,
    shape: Shape = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    shape = shape if like is None else like.shape
    return random.rand(shape, **_options(like, shape, dtype, seed)) * (high - low) + low


@importer("RandomNormal", "RandomNormalLike")
def normal(
    like: Tensor | None = None,
    *,
    shape: Shape = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    shape = shape if like is None else like.shape
    return random.randn(shape, **_options(like, shape, dtype, seed)) * scale + mean


@importer("Bernoulli")
def bernoulli(chances: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    return random.bernoulli(chances, generator=_generator(seed)).to(_result_dtype(chances, dtype))


@importer("Multinomial")
def multinomial(
    logits: Tensor,
    *,
    dtype: int = TensorProto.INT32,
    sample_size: int = 1,
    seed: float | None = None,
) -> Tensor:
    if logits.ndim != 2:
        raise ShapeError(f"the input must have the shape (batch, classes), not {logits.shape}")
    require_size((logits.shape[0], sample_size), working_dtype(dtype))
    drawn = random.multinomial(logits.softmax(1), sample_size, True, generator=_generator(seed))
    return drawn.to(working_dtype(dtype))
