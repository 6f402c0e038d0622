"""Weights of a few bits, with a scale for each block. A graph turns them into floats once."""

from __future__ import annotations

from wingrad.core.dtype import uint8
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.onnx.registry import microsoft_importer, unsupported
from wingrad.onnx.tensors import require_size
from wingrad.ops.joining import stack


@microsoft_importer("MatMulNBits", settings=(2, 3), weights=(5,))
def matmul_n_bits(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    block_indices: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,  # noqa: N803
    N: int,
    block_size: int,
    accuracy_level: int = 0,  # the least that will do; float32 is the most
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    if bits not in (2, 4, 8):
        unsupported("bits", bits)
    if weight_prepacked:
        unsupported("weight_prepacked", weight_prepacked)
    if block_indices is not None:
        raise ArgumentError("g_idx is not supported; quantise without reordering the rows")
    blocks = -(-K // max(block_size, 1))
    fits = packed.numel() * 8 == N * blocks * block_size * bits and scales.numel() == N * blocks
    if min(K, N, block_size) < 1 or not fits:
        raise ShapeError(
            f"the weights {packed.shape} and their scales {scales.shape} are not {N} rows of "
            f"{K} in blocks of {block_size}"
        )
    require_size((N, blocks * block_size), scales.dtype, "the weight")
    levels = _unpacked(packed.reshape(N, blocks, -1), bits).to(scales.dtype)
    if zero_points is None:
        steps = levels - 2 ** (bits - 1)
    else:
        zeros = zero_points.reshape(N, -1)
        steps = (
            levels - (_unpacked(zeros, bits) if zeros.dtype is uint8 else zeros)[:, :blocks, None]
        )
    y: Tensor = x @ (steps * scales.reshape(N, blocks, 1)).flatten(1)[:, :K].mT
    return y if bias is None else y + bias


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    """Along the last axis, from the lowest bits of each byte to its highest."""
    return stack([(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)], -1).flatten(-2)
