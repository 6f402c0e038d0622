"""Moving a run of elementwise ops into the product before it, whose result is then in cache."""

from __future__ import annotations

from math import prod

from wingrad.backends.cpu.elementwise import can_map
from wingrad.backends.cpu.launches import is_native
from wingrad.core.device import CPU
from wingrad.core.dtype import float32
from wingrad.graph.ir import Operation, Value
from wingrad.graph.passes.fusion import PRODUCTS, own_inputs, product_behind
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.ops.fused import FUSED_AFFINE, FUSED_ELEMENTWISE, Formula
from wingrad.ops.movement import RESHAPE


def fuse_epilogues(program: Program) -> bool:
    return rewrite(program, _fuse)


def formula_of(node: Operation) -> Formula | None:
    """What the node computes, if that is one array of floats from others, element by element."""
    specs = [value.spec for value in node.inputs]
    if node.op is FUSED_ELEMENTWISE:
        formula = None if node.attrs["reduction"] or node.outputs[1:] else node.attrs["formula"]
    elif node.op.is_elementwise and can_map(node.op, *specs, **node.attrs):
        formula = Formula.of(node.op, len(specs), **node.attrs)
    else:
        return None
    are_floats = all(each.dtype is float32 for each in (*specs, node.output.spec))
    return formula if are_floats and node.output.spec.device == CPU else None


def _fuse(node: Operation, rewriter: Rewriter) -> Value | None:
    if node.is_stable or (formula := formula_of(node)) is None:
        return None
    # The latest product is the one that need not wait for the other inputs.
    for value in sorted(set(node.inputs), key=lambda each: -each.node.number):
        is_only_reader = rewriter.uses[value] == node.inputs.count(value)
        if (
            is_only_reader
            and value.spec == node.output.spec
            and (product := _with_room(value, rewriter))
        ):
            return _absorbed(node, formula, value, product, rewriter)
    return None


def _with_room(value: Value, rewriter: Rewriter) -> Operation | None:
    """The native product behind `value`, if it has no more than a simple activation so far."""
    product = product_behind(value, rewriter, *PRODUCTS, FUSED_AFFINE)
    if product is None or product.is_stable:
        return None
    activation = product.attrs["activation"]
    is_open = activation is None or (activation.inputs == len(activation.steps) == 1)
    specs = [each.spec for each in product.inputs]
    return product if is_open and is_native(product.op, specs, product.attrs) else None


def _absorbed(
    node: Operation, formula: Formula, value: Value, product: Operation, rewriter: Rewriter
) -> Value | None:
    others = [*dict.fromkeys(each for each in node.inputs if each is not value)]
    if product.output is not value and not all(_fits_rows(each, value) for each in others):
        return None
    operands = others
    if product.output is not value:
        operands = [_as_rows(each, value, product.output, rewriter) for each in others]
    earlier: Formula | None = product.attrs["activation"]
    count, done = 1 + len(others), len(earlier.steps) if earlier else 0
    numbers = [
        *(
            (count if done else 0) if each is value else 1 + others.index(each)
            for each in node.inputs
        ),
        *range(count + done, count + done + len(formula.steps)),
    ]
    later = [s._replace(operands=tuple(numbers[at] for at in s.operands)) for s in formula.steps]
    activation = Formula(count, (*(earlier.steps if earlier else ()), *later), (numbers[-1],))
    own = own_inputs(product)
    inputs = *product.inputs[:own], *operands, *product.inputs[own:]
    return rewriter.remake(
        product, product.op, *inputs, **product.attrs | {"activation": activation}
    )


def _fits_rows(operand: Value, whole: Value) -> bool:
    shape = operand.spec.shape
    return shape == whole.spec.shape or prod(shape[:-1]) == 1


def _as_rows(operand: Value, whole: Value, rows: Value, rewriter: Rewriter) -> Value:
    if operand.spec.shape == whole.spec.shape:
        return rewriter.shaped_like(rows, operand)
    return rewriter.apply(RESHAPE, operand, shape=operand.spec.shape[-1:])
