"""Arithmetic that does nothing or has a cheaper form, and copies that a view or a kernel saves."""

from __future__ import annotations

from math import copysign, prod

from wingrad.core.dim import known
from wingrad.core.spec import Shape
from wingrad.graph.ir import Value, made_by
from wingrad.graph.passes.patterns import Found, Match, Pattern, Row, number, op, var
from wingrad.graph.passes.rewrites.shapes import aligned
from wingrad.ops import logic
from wingrad.ops.cast import CAST
from wingrad.ops.elementwise import ADD, DIV, MUL, POW, SUB, WHERE
from wingrad.ops.movement import EXPAND, PERMUTE, RESHAPE
from wingrad.ops.resize import RESIZE, Sampling
from wingrad.ops.slicing import SLICE, along
from wingrad.ops.taking import TAKE
from wingrad.ops.unary import NEG, RECIPROCAL, RSQRT, SQRT

x, c = var("x"), number("c")

_BROADCASTING = (
    *(ADD, SUB, MUL, DIV, NEG, CAST, WHERE),
    *(logic.EQ, logic.NE, logic.LT, logic.LE, logic.GT, logic.GE),
    *(logic.BITWISE_AND, logic.BITWISE_OR, logic.BITWISE_NOT),
)


def _stretched(match: Match, value: Value) -> Value:
    shape = match.spec.shape
    return value if value.spec.shape == shape else match.replace(EXPAND, value, shape=shape)


def _without_one(match: Match) -> Value | None:
    return match.x if match.c == 1 else None


def _without_zero(match: Match) -> Value | None:
    """Adding 0.0 turns -0.0 into 0.0, which a division would show. Adding -0.0 changes nothing."""
    is_neutral = (copysign(1, match.c) < 0) == (match.root.op is ADD) or type(match.c) is not float
    return match.x if match.c == 0 and is_neutral else None


def _as_products(match: Match) -> Value | None:
    if match.c not in (2, 3) or match.spec.dtype.itemsize < 4:  # float16 would round twice
        return None
    other = match.x if match.c == 2 else match.apply(MUL, match.x, match.x)
    return match.replace(MUL, other, match.x)


def _chosen_branch(match: Match) -> Value:
    return _stretched(match, match.x if match.c else match.otherwise)


def _reads_an_expand(value: Value, found: Found) -> list[Found]:
    return [found] * any(made_by(each, EXPAND) for each in value.node.inputs)


_OF_EXPANDED = Pattern(_reads_an_expand, _BROADCASTING, lambda makers: EXPAND in makers)


def _expand_afterwards(match: Match) -> Value:
    """The op then computes each distinct element once, and most often broadcasts by itself."""
    inputs = (v.node.inputs[0] if made_by(v, EXPAND) else v for v in match.root.inputs)
    return _stretched(match, match.remake(match.root, *inputs))


def _index_as_view(match: Match) -> Value | None:
    """ONNX takes one entry of an axis by a Gather, which would copy it."""
    lookup = match.root.attrs["lookup"]
    (axis,), index = lookup.axes, match.c
    size = match.x.spec.shape[axis]
    is_within = known(size) and (-size if lookup.from_end else 0) <= index < size
    if match.root.inputs[1].spec.shape or not is_within:
        return None
    return match.replace(SLICE, match.x, key=along(axis, index))


def _repeats(value: Value, shape: Shape) -> tuple[Value, Shape]:
    """`value`, in `shape`, as a source with each element repeated so often along each axis."""
    reshape = made_by(value, RESHAPE)
    expand = made_by(reshape.inputs[0], EXPAND) if reshape else None
    unrepeated = value, (1,) * len(shape)
    if expand is None:
        return unrepeated
    source, spaced = expand.inputs[0], expand.output.spec.shape
    pairs = zip(aligned(source.spec.shape, len(spaced)), spaced, strict=True)
    axes = [(size, own == 1) for own, size in pairs if size != 1]
    counts = []
    for size in shape:
        run: list[tuple[int, bool]] = []
        while axes and prod(length for length, _ in run) != size:
            run.append(axes.pop(0))
        # Within an axis, the copies must vary fastest. The other way round they would be tiles.
        if prod(length for length, _ in run) != size or run != sorted(run, key=lambda a: a[1]):
            return unrepeated
        counts.append(prod(length for length, is_copy in run if is_copy))
    if axes or not known(*counts) or 0 in counts:
        return unrepeated
    source, earlier = _repeats(source, tuple(n // k for n, k in zip(shape, counts, strict=True)))
    return source, tuple(a * b for a, b in zip(earlier, counts, strict=True))


def _as_nearest_resize(match: Match) -> Value | None:
    """Keras upsamples an image by repeating its rows and then its columns."""
    shape = match.spec.shape
    source, counts = _repeats(match.root.output, shape)
    repeated = tuple(axis for axis, count in enumerate(counts) if count > 1)
    if repeated not in ((1, 2), (2, 3)) or 0 in shape:
        return None
    image = match.reshaped(source, tuple(n // k for n, k in zip(shape, counts, strict=True)))
    attrs = {"size": tuple(shape[i] for i in repeated), "sampling": Sampling("nearest-exact")}
    if repeated == (2, 3):
        return match.replace(RESIZE, image, **attrs)
    resized = match.replace(RESIZE, match.apply(PERMUTE, image, axes=(0, 3, 1, 2)), **attrs)
    return match.apply(PERMUTE, resized, axes=(0, 2, 3, 1))


ROWS = [
    Row(x * c | x / c | op(POW, x, c), _without_one),
    Row(x + c | x - c, _without_zero),
    Row(op(POW, x, c), _as_products),
    Row(c / x, lambda m: m.replace(RECIPROCAL, m.x) if m.c == 1 else None),
    Row(op(RECIPROCAL, op(SQRT, x)), lambda m: m.replace(RSQRT, m.x)),
    Row(op(WHERE, c, x, var("otherwise")), _chosen_branch),
    Row(_OF_EXPANDED, _expand_afterwards),
    Row(op(TAKE, x, c), _index_as_view),
    Row(op(RESHAPE, op(EXPAND)).where(lambda v: v.spec.ndim == 4), _as_nearest_resize),
]
