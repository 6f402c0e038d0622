"""Attention that is spelt out: softmax(scores) @ values, where the scores lead back to a product.

On the way back lie scales, masks and reshapes of the batch, in any number and order.
"""

from __future__ import annotations

from math import inf, isfinite
from typing import NamedTuple

from wingrad.core.spec import Shape, broadcast_shapes
from wingrad.graph.ir import Operation, Value, made_by
from wingrad.graph.passes.patterns import Match, Pattern, Row, number_of, op, scaling_of, var
from wingrad.graph.passes.rewrites.shapes import aligned, regrouped, swapping_last_two
from wingrad.ops.activations import SOFTMAX
from wingrad.ops.attention import ATTENTION, EVERY_KEY, Masking
from wingrad.ops.elementwise import ADD, DIV, MUL, WHERE
from wingrad.ops.linalg import MATMUL
from wingrad.ops.logic import BITWISE_NOT, ISNAN, NE
from wingrad.ops.movement import EXPAND, PERMUTE, RESHAPE
from wingrad.ops.reductions import ANY

_MOST_STEPS = 8


def _softmax(scores: Pattern) -> Pattern:
    return op(SOFTMAX, scores, axis=var("axis"))


def _keeps_matrices(value: Value) -> bool:
    return value.spec.ndim > 2 and value.spec.shape[-2:] == value.node.inputs[0].spec.shape[-2:]


_SCORES = var("scores")
_PLAIN = _softmax(_SCORES).named("plain")
_SEES_A_KEY = op(ANY, op(NE, _SCORES, -inf), axes=var("axes"), keepdims=True).named("sees")
_WEIGHTS = (
    _PLAIN
    | op(WHERE, op(ISNAN, _PLAIN).named("nan"), 0.0, _PLAIN)  # PyTorch's exporters
    | op(WHERE, var("blank"), 0.0, _PLAIN)  # ONNX's Attention
    | op(WHERE, _SEES_A_KEY, _softmax(op(WHERE, _SEES_A_KEY, _SCORES, 0.0)), 0.0)  # ours
).named("guarded")


class _Adjustment(NamedTuple):
    """A node between the product and the softmax."""

    node: Operation
    position: int  # of the input that has the scores


class _Operand(NamedTuple):
    value: Value
    batch: Shape  # to which its own stretches, where it is read


def _steps(match: Match, scores: Value, room: int) -> tuple[Operation, list[_Adjustment]] | None:
    """The product that the scores come from, and the steps from there, which nothing else reads."""
    if product := made_by(scores, MATMUL):
        return (product, []) if scores.spec.ndim > 2 else None
    node = made_by(scores, ADD, MUL, DIV, WHERE, RESHAPE, PERMUTE)
    if node is None or not room:
        return None
    for position in _positions(node):
        earlier = node.inputs[position]
        is_own = match.uses[earlier] == 1 and not earlier.node.is_stable
        if is_own and (found := _steps(match, earlier, room - 1)):
            return found[0], [*found[1], _Adjustment(node, position)]
    return None


def _positions(node: Operation) -> tuple[int, ...]:
    """The inputs through which the node may pass on scores."""
    if node.op is RESHAPE:
        return (0,) * _keeps_matrices(node.output)
    if node.op is PERMUTE:  # of keys @ queries, as an einsum may come out
        is_transpose = node.attrs["axes"] == swapping_last_two(node.output.spec.ndim)
        return (0,) * (is_transpose and made_by(node.inputs[0], MATMUL) is not None)
    if node.op is WHERE:
        return tuple(i for i in (1, 2) if _is_scalar(node.inputs[3 - i], node.inputs[i]))
    if node.op is DIV:
        return (0,) * (_is_scalar(node.inputs[1], node.inputs[0]) and bool(scaling_of(node)))
    return 0, 1


def _is_scalar(value: Value, scores: Value) -> bool:
    """Whether `value` is one number, in a shape that does not stretch the scores."""
    shape = scores.spec.shape
    return type(number_of(value)) is float and broadcast_shapes(shape, value.spec.shape) == shape


def _transposed(match: Match, matrices: Value) -> Value:
    axes = swapping_last_two(matrices.spec.ndim)
    if earlier := made_by(matrices, PERMUTE):
        matrices, axes = earlier.inputs[0], tuple(earlier.attrs["axes"][axis] for axis in axes)
    return matrices if list(axes) == sorted(axes) else match.apply(PERMUTE, matrices, axes=axes)


def _unscaled(match: Match, value: Value) -> tuple[Value, float]:
    """Queries or keys without the constant factor that they may have, and that factor."""
    node = made_by(value, MUL, DIV, PERMUTE, RESHAPE)
    if node is None or match.uses[value] != 1 or node.is_stable:
        return value, 1.0
    if node.op in (PERMUTE, RESHAPE):
        source, factor = _unscaled(match, node.inputs[0])
        return value if source is node.inputs[0] else match.remake(node, source), factor
    scaling = scaling_of(node)
    is_scale = scaling and scaling[0].spec == value.spec and isfinite(scaling[1]) and scaling[1]
    return scaling if scaling and is_scale else (value, 1.0)


def _ungrouped(operand: _Operand) -> _Operand:
    """Keys or values before they were repeated for each query head of their group."""
    value, batch = operand
    if made_by(value, RESHAPE) and _keeps_matrices(value) and value.spec.shape[:-2] == batch:
        copies = value.node.inputs[0]
        if made_by(copies, EXPAND) and _keeps_matrices(copies):
            return _Operand(copies.node.inputs[0], copies.spec.shape[:-2])
    return operand


def _in_one_batch(match: Match, operands: list[_Operand]) -> list[Value] | None:
    """The operands reshaped so that they broadcast together, to one of the shapes of the batch."""
    batches = [each.batch for each in operands]
    # Where samples and heads were merged for a `bmm`, keeping them apart saves a copy.
    for value, _ in operands[:3]:
        if made_by(value, RESHAPE) and _keeps_matrices(value):
            batches.append(value.node.inputs[0].spec.shape[:-2])
    for batch in sorted(dict.fromkeys(batches), key=len, reverse=True):
        shapes = [regrouped(value.spec.shape[:-2], own, batch) for value, own in operands]
        if None not in shapes:
            return [
                match.reshaped(value, (*(shape or ()), *aligned(value.spec.shape, 2)[-2:]))
                for (value, _), shape in zip(operands, shapes, strict=True)
            ]
    return None


class _Masks:
    """The steps, as the attributes and the last inputs of the op."""

    def __init__(self, match: Match) -> None:
        self.match, self.scale, self.fills = match, 1.0, set[float]()
        self.operands: list[_Operand] = []
        self.masking: list[Masking] = []

    def take(self, node: Operation, position: int) -> None:
        if node.op is WHERE:
            self.fills.add(number_of(node.inputs[3 - position]))
            mask = node.inputs[0]
            keeps = mask if position == 1 else self.match.apply(BITWISE_NOT, mask)
            self.add(keeps, "select", node.output)
        elif node.op in (ADD, MUL, DIV):
            other = node.inputs[1 - position]
            if not _is_scalar(other, node.inputs[position]):
                self.add(other, "add" if node.op is ADD else "multiply", node.output)
            elif node.op is not ADD:
                self._multiply(1 / number_of(other) if node.op is DIV else number_of(other), node)
            elif number_of(other) != 0:
                self.add(other, "add", node.output)

    def _multiply(self, factor: float, node: Operation) -> None:
        if not self.masking and isfinite(factor) and factor:
            self.scale *= factor
        else:
            self.add(self.match.filled((), factor), "multiply", node.output)

    def add(self, mask: Value, how: Masking, scores: Value) -> None:
        self.operands.append(_Operand(mask, scores.spec.shape[:-2]))
        self.masking.append(how)


def _broadcasting(
    match: Match, operands: list[_Operand], steps: list[_Adjustment]
) -> list[Value] | None:
    """The inputs of the op. Reshapes and grouped queries spread them over several batch shapes."""
    weights = match.root.inputs[0]
    reads = [(weights, match.root.output)]
    reads += [(node.inputs[i], node.output) for node, i in steps if node.op is not RESHAPE]
    if match.get("blank"):
        reads.append((match.plain, match.guarded))
    is_reshaped = made_by(weights, RESHAPE) or any(node.op is RESHAPE for node, _ in steps)
    # Only if no step stretches the batch are all of its shapes reshapes of one another.
    if all(before.spec.shape[:-2] == after.spec.shape[:-2] for before, after in reads):
        if inputs := _in_one_batch(match, [*map(_ungrouped, operands[:3]), *operands[3:]]):
            return inputs
        if is_reshaped:
            return _in_one_batch(match, operands)
    return None if is_reshaped else [operand.value for operand in operands]


def _attention(match: Match) -> Value | None:
    scores, sees, blank = match.scores, match.get("sees"), match.get("blank")
    last = scores.spec.ndim - 1
    # In float16 the parts round after each step, and may overflow where the whole would not.
    if match.axis != last or (sees and match.axes != (last,)) or scores.spec.dtype.itemsize < 4:
        return None
    is_own = match.uses[scores] == (2 if sees else 1)
    if not is_own or not (found := _steps(match, scores, _MOST_STEPS)):
        return None
    (product, steps), masks = found, _Masks(match)
    for step in steps:
        masks.take(*step)
    if blank:
        masks.add(blank, "blank", match.guarded)
    (queries, first), (keys, second) = (_unscaled(match, each) for each in product.inputs)
    factors = [queries, _transposed(match, keys)]
    if steps and steps[0].node.op is PERMUTE:
        factors.reverse()
    operands = [_Operand(each, product.output.spec.shape[:-2]) for each in factors]
    operands += [_Operand(match.values, match.spec.shape[:-2]), *masks.operands]
    if len(masks.fills) > 1 or not (inputs := _broadcasting(match, operands, steps)):
        return None
    result = match.replace(
        ATTENTION,
        *inputs,
        scale=first * second * masks.scale,
        masking=tuple(masks.masking),
        fill=masks.fills.pop() if masks.fills else -inf,
        band=EVERY_KEY,
        guard="nan" if match.get("nan") else "hidden" if sees else "none",
        dropout=0.0,
    )
    return match.reshaped(result, match.spec.shape)


def _without_repeats(match: Match) -> Value | None:
    """The op on keys and values that were repeated for grouped queries."""
    given = [_Operand(each, match.spec.shape[:-2]) for each in match.root.inputs]
    operands = [given[0], *map(_ungrouped, given[1:3]), *given[3:]]
    inputs = operands != given and _in_one_batch(match, operands)
    return match.reshaped(match.remake(match.root, *inputs), match.spec.shape) if inputs else None


_RESHAPED = op(RESHAPE, _WEIGHTS).where(_keeps_matrices)
ROWS = [
    Row(op(MATMUL, _WEIGHTS | _RESHAPED, var("values")), _attention),
    Row(op(ATTENTION), _without_repeats),
]
