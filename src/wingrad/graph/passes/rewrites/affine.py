"""Moving a scale or a shift into the weight and the bias of the norm before it.

After a convolution they become a batch norm, which is folded later. That is what they were before
torchvision's frozen batch norm or tf2onnx spelt them out.
"""

from __future__ import annotations

from wingrad.core.op import Op
from wingrad.core.spec import Shape
from wingrad.graph.ir import Operation, Value, made_by
from wingrad.graph.passes.patterns import Found, Match, Pattern, Row, number_of, op, var
from wingrad.graph.passes.rewrites.shapes import aligned, inverse, regrouped
from wingrad.ops.batch_norm import BATCH_NORM
from wingrad.ops.convolution import CONV, CONV_TRANSPOSE
from wingrad.ops.elementwise import ADD, DIV, MUL, SUB
from wingrad.ops.movement import PERMUTE, RESHAPE
from wingrad.ops.normalization import GROUP_NORM, LAYER_NORM, RMS_NORM

# For each norm, the position of its weight. Its bias, if it has one, comes next.
_WEIGHT_AT = {LAYER_NORM: 1, RMS_NORM: 1, GROUP_NORM: 1, BATCH_NORM: 3}
_CONVOLUTIONS = (CONV, CONV_TRANSPOSE)


def _behind_views(*ops: Op) -> Pattern:
    """The result of one of `ops`, named "source", after any permutes and reshapes, the "views"."""

    def matches(value: Value, found: Found) -> list[Found]:
        views, seen = [], value
        while view := made_by(value, PERMUTE, RESHAPE):
            views.append(view)
            value = view.inputs[0]
        if not (source := made_by(value, *ops)) or source.is_stable:
            return []
        names = {"source": source, "views": views, "seen": seen}
        return [found | dict.fromkeys((*views, source)) | names]

    return Pattern(matches, (PERMUTE, RESHAPE, *ops))


def _parameter_shapes(source: Operation) -> tuple[Shape, Shape]:
    """That of a weight, and that in which it meets the result."""
    shape = source.output.spec.shape
    if source.op in (LAYER_NORM, RMS_NORM):
        own = source.inputs[1].spec.shape
        return own, aligned(own, len(shape))
    return shape[1:2], (1, shape[1], *[1] * (len(shape) - 2))


def _as_parameter(match: Match) -> Value | None:
    """The operand, taken back through the views, if it then has one value for each weight."""
    operand, (own, meeting) = match.operand, _parameter_shapes(match.source)
    if match.seen.spec != match.spec:
        return None
    for view in match.views:
        shape, seen = operand.spec.shape, view.output.spec.shape
        if view.op is PERMUTE:
            operand = match.reshaped(operand, aligned(shape, len(seen)))
            operand = match.apply(PERMUTE, operand, axes=inverse(view.attrs["axes"]))
        elif before := regrouped(shape, seen, view.inputs[0].spec.shape):
            operand = match.reshaped(operand, before)
        else:
            return None
    fits = aligned(operand.spec.shape, len(meeting)) == meeting
    return match.reshaped(operand, own) if fits else None


def _viewed(match: Match, value: Value) -> Value:
    for view in reversed(match.views):
        value = match.remake(view, value)
    return value


def _combined(match: Match, parameter: Value, vector: Value) -> Value:
    """The root's op on a weight or a bias."""
    step = match.root.op
    is_neutral = (step, number_of(parameter)) in ((MUL, 1), (ADD, 0))
    return vector if is_neutral else match.apply(step, parameter, vector)


def _into_norm(match: Match) -> Value | None:
    norm, is_shift = match.source, match.root.op in (ADD, SUB)
    first = _WEIGHT_AT[norm.op]
    weight, *biases = norm.inputs[first:]
    # An operand that is data may be infinite, and a product of sums then differs from its terms.
    if (is_shift and not biases) or not match.operand.node.is_stable:
        return None
    if (vector := _as_parameter(match)) is None:
        return None
    if is_shift:
        biases = [_combined(match, biases[0], vector)]
    else:
        weight = _combined(match, weight, vector)
        biases = [b if number_of(b) == 0 else _combined(match, b, vector) for b in biases]
    return _viewed(match, match.remake(norm, *norm.inputs[:first], weight, *biases))


def _as_batch_norm(match: Match) -> Value | None:
    conv = match.source
    if not all(each.node.is_stable for each in (*conv.inputs[1:], match.operand)):
        return None
    if (vector := _as_parameter(match)) is None:
        return None
    zeros, ones = (match.filled(vector.spec.shape, each) for each in (0.0, 1.0))
    mean, weight = (
        (vector, ones) if match.root.op is SUB else (zeros, _combined(match, ones, vector))
    )
    return _viewed(
        match, match.replace(BATCH_NORM, conv.output, mean, ones, weight, zeros, eps=0.0)
    )


ROWS = [
    Row(op((MUL, DIV, ADD, SUB), _behind_views(*_WEIGHT_AT), var("operand")), _into_norm),
    # A shift alone is a bias, which the convolution takes in without this detour.
    Row(op((MUL, DIV, SUB), _behind_views(*_CONVOLUTIONS), var("operand")), _as_batch_norm),
]
