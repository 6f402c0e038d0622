"""The formula `quantize(clamp(x * factor + addend))`, for which one kernel keeps all in registers.

All but `x` may be left out, and each term may be dequantised. That covers an 8-bit add, a batch
norm and the gate of squeeze-and-excite. The results are those of the interpreted steps.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any

from wingrad.backends.cpu.views import View
from wingrad.core.dim import known
from wingrad.core.dtype import float32
from wingrad.core.op import Op
from wingrad.ops.activations import HARDTANH, RELU
from wingrad.ops.elementwise import ADD, MUL
from wingrad.ops.fused import Formula, Instruction
from wingrad.ops.quantization import DEQUANTIZE, QUANTIZE


def rounded_terms(formula: Formula, operands: Sequence[View], result: View) -> list[Any] | None:
    """The arguments of "quantize_terms", if the formula and the layouts suit it."""
    if formula.steps[-1].op is not QUANTIZE or formula.results[1:]:
        return None
    shape = result.shape
    axis = next(
        (at for at, size in enumerate(shape) if size != 1 and result.strides[at] == 1), None
    )
    if axis is None or not known(shape[axis]):
        return None

    def step(value: int, *ops: Op) -> Instruction | None:
        found = formula.steps[value - formula.inputs] if value >= formula.inputs else None
        return found if found and found.op in ops else None

    def scalars(values: Sequence[int]) -> list[View]:
        views = [operands[at] for at in values if at < formula.inputs and not operands[at].shape]
        return views if len(views) == len(values) else []

    def term(value: int) -> list[View] | None:
        source = step(value, DEQUANTIZE)
        value, *settings = source.operands if source else (value,)
        if value >= formula.inputs or len(scalars(settings)) < len(settings):
            return None
        view = operands[value].broadcast_to(shape)
        is_served = view.strides[axis] == 1 and (source or view.dtype is float32)
        return [view, *scalars(settings)] if is_served else None

    value, *settings = formula.steps[-1].operands
    bounds: tuple[float, float] | None = None
    if clamp := step(value, RELU, HARDTANH):
        (value,), attrs = clamp.operands, dict(clamp.attrs)
        bounds = attrs.get("min_val", 0.0), attrs.get("max_val", inf)
    others: list[list[View] | None] = []
    for op in (ADD, MUL):
        other = None
        if binary := step(value, op):
            value, last = sorted(binary.operands, key=lambda each: not step(each, MUL))
            if not (other := term(last)):
                return None
        others.insert(0, other)
    if not ((x := term(value)) and scalars(settings)):
        return None
    return [result, scalars(settings), x, others, bounds]
