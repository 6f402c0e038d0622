"""Float layers with an activation, a bias or a transpose fused in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.onnx.importers.activations import BY_NAME, selu
from wingrad.onnx.importers.convolution import conv
from wingrad.onnx.importers.elementwise import clip
from wingrad.onnx.importers.linalg import gemm
from wingrad.onnx.registry import microsoft_importer, unsupported
from wingrad.ops.activations import gelu, hardswish, silu
from wingrad.ops.linalg import matmul

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    **BY_NAME,
    "clip": (clip, ("min", "max")),
    "hardswish": (hardswish, ()),
    "selu": (selu, ("alpha", "gamma")),
}


def _activation(name: str) -> tuple[Callable[..., Tensor], tuple[str, ...]]:
    return _ACTIVATIONS.get(name.lower()) or unsupported("activation", name)


@microsoft_importer("FusedConv", weights=(1, 2), attributes_of=conv)
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attrs: Any,
) -> Tensor:
    y = conv(x, weight, bias, **attrs)
    y = y if residual is None else y + residual
    if not activation:
        return y
    function, names = _activation(activation)
    if len(activation_params) < len(names):
        raise ArgumentError(f"{activation} needs activation_params for {' and '.join(names)}")
    return function(y, **dict(zip(names, activation_params, strict=False)))


@microsoft_importer("FusedGemm", weights=(1, 2), attributes_of=gemm)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attrs: Any,
) -> Tensor:
    function, names = _activation(activation)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    settings = {name: given[name] for name in names if given.get(name) is not None}
    return function(gemm(a, b, c, **attrs), **settings)


@microsoft_importer("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
    transBatchA: int = 0,  # noqa: N803
    transBatchB: int = 0,  # noqa: N803
) -> Tensor:
    product = matmul(_factor(a, transA, transBatchA), _factor(b, transB, transBatchB))
    return product if alpha == 1 else product * alpha


def _factor(x: Tensor, is_transposed: int, has_rows_first: int) -> Tensor:
    if has_rows_first:
        if x.ndim < 3:
            raise ShapeError(f"transBatch needs three axes or more, not the shape {x.shape}")
        x = x.movedim(0, -2)
    return x.mT if is_transposed and x.ndim > 1 else x


@microsoft_importer("Gelu")
def plain_gelu(x: Tensor) -> Tensor:
    return gelu(x)


@microsoft_importer("BiasGelu", weights=(1,))
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return gelu(x + bias)


@microsoft_importer("FastGelu", weights=(1,))
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(x if bias is None else x + bias, "tanh")


@microsoft_importer("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return silu(x) if alpha == 1 else x * (x * alpha).sigmoid()
