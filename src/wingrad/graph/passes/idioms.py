"""Recognising layer norm and GELU where they are spelt out, as exporters for older opsets do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import isclose, sqrt
from typing import Any

from wingrad.core.device_array import on_host
from wingrad.core.dtype import float32
from wingrad.graph.ir import Constant, Operation, Value, made_by
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.ops.activations import GELU
from wingrad.ops.creation import FULL
from wingrad.ops.elementwise import ADD, DIV, MUL, POW, SUB
from wingrad.ops.normalization import LAYER_NORM
from wingrad.ops.reductions import SUM
from wingrad.ops.unary import ERF, SQRT

# A pattern is (op, *patterns of its inputs), a number for that constant, or a name for any value.
# A name stands for one value wherever it appears, and [name, pattern] is both at once.
Pattern = Any
Bindings = dict[str, Value]

_ONE_PLUS_ERF = (ADD, ["erf", (ERF, (DIV, "x", sqrt(2)))], 1.0)
_GELUS = (
    (MUL, (MUL, "x", _ONE_PLUS_ERF), 0.5),
    (MUL, (MUL, "x", 0.5), _ONE_PLUS_ERF),
    (MUL, "x", (MUL, _ONE_PLUS_ERF, 0.5)),
)

_CENTRED = (SUB, "x", (DIV, ["total", (SUM, "x")], "count"))
_VARIANCE = (DIV, ["squares", (SUM, (POW, _CENTRED, 2.0))], "also count")
_STANDARD = ["standard", (DIV, _CENTRED, (SQRT, (ADD, _VARIANCE, "eps")))]
_LAYER_NORM = (ADD, (MUL, _STANDARD, "weight"), "bias")


def recognise_idioms(program: Program) -> bool:
    return rewrite(program, _recognise)


def _recognise(node: Operation, rewriter: Rewriter) -> Value | None:
    if node.op not in (ADD, MUL) or node.output.spec.dtype is not float32:
        return None
    # Where a backward pass reads the parts, they would be computed as well as the whole.
    for pattern in _GELUS:
        for found in _matches(pattern, node.output, {}):
            if rewriter.uses[found["erf"]] == 1 and found["x"].spec == node.output.spec:
                return rewriter.remake(node, GELU, found["x"], approximate="none")
    for found in _matches(_LAYER_NORM, node.output, {}):
        if rewriter.uses[found["standard"]] == 1 and _is_over_last_axis(found, node.output):
            inputs = found["x"], found["weight"], found["bias"]
            return rewriter.remake(node, LAYER_NORM, *inputs, eps=_number(found["eps"]))
    return None


def _is_over_last_axis(found: Bindings, result: Value) -> bool:
    x = found["x"].spec
    sums = (made_by(found[name], SUM) for name in ("total", "squares"))
    return (
        x == result.spec
        and all(each and each.attrs == {"axes": (x.ndim - 1,), "keepdims": True} for each in sums)
        and found["weight"].spec.shape == found["bias"].spec.shape == x.shape[-1:]
        and _number(found["count"]) == _number(found["also count"]) == x.shape[-1]
        and _number(found["eps"]) is not None
    )


def _number(value: Value) -> float | None:
    node = value.node
    if value.spec.shape == () and (filled := made_by(value, FULL)):  # not folded on a GPU
        return float(filled.attrs["value"])
    if isinstance(node, Constant) and node.array.size == 1:
        return on_host(node.array).item()  # type: ignore[no-any-return]
    return None


def _matches(pattern: Pattern, value: Value, found: Bindings) -> Iterator[Bindings]:
    if isinstance(pattern, str):
        if found.get(pattern, value) is value:
            yield found | {pattern: value}
    elif isinstance(pattern, float):
        if isclose(_number(value) or 0, pattern, rel_tol=1e-7):
            yield found
    elif isinstance(pattern, list):
        yield from _all_match(pattern, (value, value), found)
    elif node := made_by(value, pattern[0]):
        yield from _all_match(pattern[1:], node.inputs, found)
        if node.op in (ADD, MUL):
            yield from _all_match(pattern[1:], node.inputs[::-1], found)


def _all_match(
    patterns: Sequence[Pattern], values: Sequence[Value], found: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield found
        return
    for more in _matches(patterns[0], values[0], found):
        yield from _all_match(patterns[1:], values[1:], more)
