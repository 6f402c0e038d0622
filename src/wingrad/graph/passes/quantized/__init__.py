"""The passes that keep a quantised model in 8 bits from layer to layer.

A file says where numbers are rounded, by a QUANTIZE and a DEQUANTIZE around each float op. The
first pass takes each DEQUANTIZE forward into what reads it, and the second takes each QUANTIZE back
into what feeds it. Between them, products take in what follows them as those of floats do.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from wingrad.core.device import CPU
from wingrad.core.op import Op
from wingrad.graph.ir import Operation, Value
from wingrad.graph.passes.quantized import layers, moves, products, rounding, tables, wide
from wingrad.graph.passes.rewriting import Rewriter, Rule, rewrite
from wingrad.graph.program import Program
from wingrad.ops.elementwise import DIV
from wingrad.ops.quantization import DEQUANTIZE, INTEGER_CONV, INTEGER_MATMUL, LOOK_UP, QUANTIZE

_SIGNS = frozenset({DEQUANTIZE, INTEGER_CONV, INTEGER_MATMUL, QUANTIZE})


def compute_on_levels(program: Program) -> bool:
    rules = moves.RULES | products.RULES | layers.RULES | {DEQUANTIZE: _dequantize}
    return _sweep(program, rules | {DIV: _divide, QUANTIZE: tables.without_round_trip})


def round_early(program: Program) -> bool:
    return _sweep(program, moves.RULES | {QUANTIZE: _round, LOOK_UP: tables.into_product})


def _dequantize(node: Operation, rewriter: Rewriter) -> Value | Sequence[Value] | None:
    return wide.round_in_floats(node, rewriter) or products.RULES[DEQUANTIZE](node, rewriter)


def _divide(node: Operation, rewriter: Rewriter) -> Value | None:
    return products.scaled(node, rewriter) or layers.mean_of_pixels(node, rewriter)


def _round(node: Operation, rewriter: Rewriter) -> Value | None:
    return (
        rounding.into_product(node, rewriter)
        or rounding.into_sum(node, rewriter)
        or rounding.into_average(node, rewriter)
        or tables.tabulated(node, rewriter)
        or moves.quantize_first(node, rewriter)
    )


def _sweep(program: Program, rules: Mapping[Op, Rule]) -> bool:
    def rule(node: Operation, rewriter: Rewriter) -> Value | Sequence[Value] | None:
        spec = node.output.spec
        # What is computed once is left alone, but for the moves on the way to a weight.
        is_open = not node.is_stable or node.op in moves.RULES
        is_served = is_open and spec.device == CPU and 0 not in spec.shape
        return rules[node.op](node, rewriter) if is_served else None

    is_quantized = any(isinstance(node, Operation) and node.op in _SIGNS for node in program.nodes)
    return is_quantized and rewrite(program, rule, rules, again=True)
