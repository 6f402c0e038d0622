"""Rewriting a graph's steps where taking them literally would lose digits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnx import TensorProto, defs

from wingrad.core.tensor import Tensor
from wingrad.onnx.body import Step
from wingrad.onnx.importers.elementwise import identity
from wingrad.onnx.numbers import integers
from wingrad.onnx.registry import IMPORTERS
from wingrad.ops.sizes import distinct_axes


def rewritten(steps: list[Step]) -> list[Step]:
    """Steps that nothing reads any more are left for `Body` to drop."""
    makers = {name: step for step in filter(is_standard, steps) for name in step.outputs if name}
    return [_as_log_softmax(step, makers) or step for step in _without_idle_casts(steps)]


def is_standard(step: Step) -> bool:
    """A model's own function may have the name of an operator."""
    return step.operator in IMPORTERS and step.function is IMPORTERS[step.operator].function


def _without_idle_casts(steps: list[Step]) -> list[Step]:
    """float16 is computed in float32, where a Cast from float16 to float16 would round."""
    halves, result = set[str](), list(steps)
    for index, step in enumerate(steps):
        if not (is_standard(step) and step.inputs):
            continue
        if step.operator == "Cast" and step.attrs["to"] == TensorProto.FLOAT16:
            halves.update(step.outputs[:1])
            if step.inputs[0] in halves:
                result[index] = replace(step, function=identity, attrs={})
        elif step.inputs[0] in halves:
            schema = defs.get_schema(step.operator)
            if schema.inputs[0].type_str == schema.outputs[0].type_str:
                halves.update(step.outputs[:1])
    return result


def _as_log_softmax(step: Step, makers: Mapping[str, Step]) -> Step | None:
    """`x - log(sum(exp(x)))`, whose sum would swallow the terms that a small loss consists of."""
    if step.operator != "Sub" or not is_standard(step):
        return None
    chain, name = [], step.inputs[1]
    for operator in ("Log", "ReduceSum", "Exp"):
        if name not in makers or makers[name].operator != operator:
            return None
        chain.append(makers[name])
        name = makers[name].inputs[0]
    total = chain[1]
    options = {"keepdims": 1, "noop_with_empty_axes": 0}
    if name != step.inputs[0] or any(total.attrs.get(k, v) != v for k, v in options.items()):
        return None
    return replace(step, function=_log_softmax, inputs=[name, *total.inputs[1:]], attrs=total.attrs)


def _log_softmax(
    x: Tensor, axes_input: Tensor | None = None, *, axes: tuple[int, ...] = (), **_: Any
) -> Tensor:
    summed = distinct_axes(integers(axes_input, axes), x.ndim)
    return x.log_softmax(summed[0]) if len(summed) == 1 else x - x.logsumexp(summed, keepdim=True)
