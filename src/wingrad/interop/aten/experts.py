"""The products of a mixture of experts. In a compiled float32 model, transformers has its own."""

from __future__ import annotations

from wingrad.core.dispatch import apply
from wingrad.core.dtype import DType
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import aten, decline, lowers
from wingrad.ops.grouped import GROUPED_MATMUL, GROUPED_OUTER


@lowers(aten._grouped_mm.default, "transformers.grouped_mm_fallback.default")
def grouped_mm(
    a: Tensor,
    b: Tensor,
    ends: Tensor | None,
    bias: Tensor | None = None,
    dtype: DType | None = None,
) -> Tensor:
    if ends is None or bias is not None or a.ndim != 2:
        decline("a grouped product of this form")
    if b.ndim == 2:
        return apply(GROUPED_OUTER, a.T, b, ends.long())
    return apply(GROUPED_MATMUL, a, b, ends.long())


@lowers("transformers.grouped_mm_fallback_backward.default")
def grouped_mm_backward(x: Tensor, weights: Tensor, ends: Tensor, grad: Tensor) -> list[Tensor]:
    return [grouped_mm(grad, weights.mT, ends), grouped_mm(x.T, grad, ends)]
