"""Layers with 8-bit weights whose results may be floats."""

from __future__ import annotations

from typing import Any

from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.onnx.importers.quantization import (
    dequantize_linear,
    dynamic_quantize_linear,
    matmul_integer,
    requantized,
    scaled_sums,
)
from wingrad.onnx.importers.recurrent import recurrent_layer
from wingrad.onnx.registry import microsoft_importer
from wingrad.ops.sizes import require_stretches


@microsoft_importer("QGemm", settings=(1, 4, 7))
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Tensor:
    """The bias is in units of the sums. Without a zero point, the result is in floats."""
    if a.ndim != 2 or b.ndim != 2:
        raise ShapeError(f"the factors must be matrices, not of the shapes {a.shape}, {b.shape}")
    sums = matmul_integer(a.mT if transA else a, b.mT if transB else b, a_zero.reshape(()), b_zero)
    if bias is not None:
        require_stretches(bias.shape, sums.shape)
        sums = sums + bias
    scale = a_scale.reshape(()) * alpha * b_scale
    if y_scale is not None:
        scale = scale / y_scale.reshape(())
    return scaled_sums(sums, scale) if y_zero is None else requantized(sums, scale, y_zero)


@microsoft_importer("MatMulIntegerToFloat", settings=(2, 3), weights=(6,))
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = scaled_sums(matmul_integer(a, b, a_zero, b_zero), a_scale * b_scale)
    return y if bias is None else y + bias


@microsoft_importer("DynamicQuantizeMatMul", settings=(2,), weights=(4,))
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    levels, scale, zero_point = dynamic_quantize_linear(a)
    return matmul_integer_to_float(levels, b, scale, b_scale, zero_point, b_zero, bias)


@microsoft_importer(
    "DynamicQuantizeLSTM", settings=(8, 10), weights=(3, 7), attributes_of=recurrent_layer
)
def dynamic_quantize_lstm(
    x: Tensor,
    input_weight: Tensor,
    hidden_weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_hidden: Tensor | None,
    initial_memory: Tensor | None,
    peepholes: Tensor | None,
    input_scale: Tensor,
    input_zero: Tensor,
    hidden_scale: Tensor,
    hidden_zero: Tensor,
    **attrs: Any,
) -> tuple[Tensor, ...]:
    """A float layer on the rounded inputs. ONNX Runtime also rounds the state at each step."""
    return recurrent_layer(
        "LSTM",
        dequantize_linear(*dynamic_quantize_linear(x)),
        _gate_weights(input_weight, input_scale, input_zero),
        _gate_weights(hidden_weight, hidden_scale, hidden_zero),
        bias,
        lengths,
        initial_hidden,
        initial_memory,
        peepholes,
        **attrs,
    )


def _gate_weights(levels: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """From (directions, inputs, gates), with a scale for each direction or each of its columns."""
    if levels.ndim != 3:
        raise ShapeError(f"the weights need three axes, not the shape {levels.shape}")
    rows = levels.mT
    flat = dequantize_linear(
        rows.reshape(scale.numel(), -1), scale.flatten(), zero_point.flatten(), axis=0
    )
    return flat.reshape(rows.shape)
