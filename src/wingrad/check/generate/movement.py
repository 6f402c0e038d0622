"""Rules for operators that move, join, cut and index."""

from __future__ import annotations

from math import prod

import numpy as np

from wingrad.check.generate.draft import Draft, Value
from wingrad.check.generate.numbers import EVERY
from wingrad.check.generate.rules import rule

_RANKS = (1, 2, 2, 3, 3, 4, 4, 5)
_ANY = {"ranks": _RANKS, "styles": EVERY}
_END = 2**63 - 1


@rule("Transpose", weight=4, takes_empty=True, **_ANY)
def _transpose(draft: Draft, operator: str, x: Value) -> Value:
    order = draft.random.sample(range(x.rank), x.rank)
    return draft.add(operator, x, perm=draft.maybe(order, probability=0.85))


@rule("Reshape", weight=3, **_ANY)
def _reshape(draft: Draft, operator: str, x: Value) -> Value:
    kept = draft.between(0, x.rank - 1)
    sizes, rest = [draft.pick(0, size) for size in x.shape[:kept]], prod(x.shape[kept:])
    for _ in range(draft.between(0, min(2, 4 - kept))):
        sizes.append(draft.pick(*(n for n in range(1, 17) if rest % n == 0)))
        rest //= sizes[-1]
    sizes.append(rest)
    if draft.chance(0.5):
        sizes[draft.random.randrange(len(sizes))] = -1
    return draft.add(
        operator, x, shape=sizes, allowzero=None if 0 in sizes else draft.maybe(1, probability=0.1)
    )


@rule("Flatten", weight=2, **_ANY)
def _flatten(draft: Draft, operator: str, x: Value) -> Value:
    return draft.add(
        operator, x, axis=draft.maybe(0, x.rank, *[draft.axis(x.rank)] * 4, probability=0.8)
    )


def _with_ones(draft: Draft, rank: int) -> tuple[int, ...]:
    return tuple(draft.pick(1, size) for size in draft.shape(rank))


@rule("Squeeze", weight=2, shape=_with_ones, **_ANY)
def _squeeze(draft: Draft, operator: str, x: Value) -> Value:
    ones = [
        draft.axis(x.rank, a) for a, size in enumerate(x.shape) if size == 1 and draft.chance(0.7)
    ]
    return draft.add(operator, x, axes=ones or None)


@rule("Unsqueeze", weight=2, ranks=range(5), styles=EVERY)
def _unsqueeze(draft: Draft, operator: str, x: Value) -> Value:
    rank = x.rank + draft.pick(1, 1, 2)
    axes = draft.random.sample(range(rank), rank - x.rank)
    return draft.add(operator, x, axes=[draft.axis(rank, axis) for axis in axes])


@rule("Expand", weight=2, shape=_with_ones, **_ANY)
def _expand(draft: Draft, operator: str, x: Value) -> Value:
    sizes = [draft.size(5) if size == 1 else draft.pick(size, 1) for size in x.shape]
    return draft.add(operator, x, shape=draft.pick(sizes, sizes[-1:], [draft.size(3), *sizes]))


@rule("Tile", weight=2, **_ANY)
def _tile(draft: Draft, operator: str, x: Value) -> Value:
    return draft.add(operator, x, repeats=[draft.pick(1, 1, 2, 3) for _ in x.shape])


@rule("Concat", weight=4, takes_empty=True, **_ANY)
def _concat(draft: Draft, operator: str, x: Value) -> Value:
    axis, pieces = draft.axis(x.rank), [x]
    for _ in range(draft.pick(0, 1, 1, 1, 2, 2, 3, 5)):
        shape = list(x.shape)
        shape[axis] = draft.pick(shape[axis], draft.size(17), draft.size(17) * draft.chance(0.8))
        alike = [v for v in (x, *draft.values) if (list(v.shape), v.dtype) == (shape, x.dtype)]
        pieces.append(
            draft.pick(*alike) if alike and draft.chance(0.4) else draft.operand(shape, x.dtype)
        )
    draft.random.shuffle(pieces)
    return draft.add(operator, *pieces, axis=axis)


@rule("Split", weight=3, **_ANY)
def _split(draft: Draft, operator: str, x: Value) -> list[Value]:
    axis = draft.axis(x.rank)
    size = x.shape[axis]
    count = draft.between(min(2, size), min(4, size))
    if draft.chance(0.4) and (count - 1) * -(-size // count) < size:
        return draft.add_several(count, operator, x, axis=axis, num_outputs=count)
    cuts = sorted(draft.random.sample(range(1, size), count - 1))
    return draft.add_several(
        count, operator, x, axis=axis, split=np.diff([0, *cuts, size]).tolist()
    )


@rule("Slice", weight=5, takes_empty=True, **_ANY)
def _slice(draft: Draft, operator: str, x: Value) -> Value:
    axes, spans = draft.axes(x.rank), []
    has_steps = draft.opset >= 10 and draft.chance(0.65)
    for size in (x.shape[axis] for axis in axes):
        step = draft.pick(1, 2, 2, 3, -1, -1, -2, -3) if has_steps else 1
        low = draft.between(0, size // 2)
        high = draft.between(low + 1, size)
        if step > 0:
            start = draft.pick(low, low, low - size, 0, -size - 2)
            end = draft.pick(high, high - size - 1, size, size + 3, _END)
        else:
            start = draft.pick(high - 1, high - 1 - size, -1, size + 3)
            end = draft.pick(low - 1 - size, low, -size - 1, -_END)
        spans.append((start, end, step))
    starts, ends, steps = map(list, zip(*spans, strict=True))
    is_plain = axes == list(range(x.rank)) and not has_steps
    return draft.add(
        operator,
        x,
        starts=starts,
        ends=ends,
        axes=None if is_plain else axes,
        steps=steps if has_steps else None,
    )


@rule("Pad", weight=6, **_ANY)
def _pad(draft: Draft, operator: str, x: Value) -> Value:
    mode = draft.pick(None, None, "reflect", "edge", "wrap" if draft.opset >= 19 else "reflect")
    axes = draft.axes(x.rank) if draft.opset >= 18 and draft.chance(0.25) else None
    is_spatial = x.rank > 2 and not axes and draft.chance(0.6)
    sizes = [x.shape[a] if a > 1 or not is_spatial else 1 for a in axes or range(x.rank)]
    widest = [min(3, size - 1) if mode or is_spatial else 3 for size in sizes]
    pads = [draft.between(0, most) for most in widest * 2]
    if not mode and draft.chance(0.2) and max(sizes) > 1:
        pads[sizes.index(max(sizes)) + draft.pick(0, len(sizes))] = -1
    fill = None if mode else draft.maybe(1.0, 2.0, -1.5 if x.dtype.kind == "f" else 3.0)
    return draft.add(operator, x, pads=pads, mode=mode, axes=axes, constant_value=fill, value=fill)


def _indices(draft: Draft, positions: object, size: int, *, has_int32: bool = True) -> Value:
    array = np.asarray(positions)
    if draft.opset >= 11 and draft.chance(0.5):
        array = array - size * draft.numbers.integers(0, 2, array.shape)
    dtype = np.int32 if has_int32 and draft.chance(0.25) else np.int64
    return draft.give(np.asarray(array, dtype), is_fed=draft.chance(0.25))


@rule("Gather", weight=4, **_ANY)
def _gather(draft: Draft, operator: str, x: Value) -> Value:
    axis = draft.axis(x.rank)
    positions = draft.numbers.integers(0, x.shape[axis], draft.shape(draft.pick(0, 1, 1, 2), 24))
    return draft.add(operator, x, _indices(draft, positions, x.shape[axis]), axis=axis or None)


def _distinct_along(draft: Draft, x: Value, axis: int) -> Value:
    order = draft.numbers.random(x.shape).argsort(axis)
    return _indices(draft, order.take(range(draft.between(1, x.shape[axis])), axis), x.shape[axis])


@rule("GatherElements", weight=2, **_ANY)
def _gather_elements(draft: Draft, operator: str, x: Value) -> Value:
    axis, shape = draft.axis(x.rank), list(x.shape)
    shape[axis] = draft.size(9)
    positions = draft.numbers.integers(0, x.shape[axis], shape)
    return draft.add(operator, x, _indices(draft, positions, x.shape[axis]), axis=axis or None)


def _reduction(draft: Draft, x: Value) -> str | None:
    known = ["add", "mul"] * (draft.opset >= 16) + ["max", "min"] * (draft.opset >= 18)
    return draft.maybe(*known) if known and x.dtype.kind != "b" else None


@rule("ScatterElements", weight=2, ranks=(1, 2, 2, 3))
def _scatter_elements(draft: Draft, operator: str, x: Value) -> Value:
    axis, reduction = draft.axis(x.rank), _reduction(draft, x)
    indices = _distinct_along(draft, x, axis)
    if reduction:  # only then may an index occur twice
        indices = _indices(
            draft, draft.numbers.integers(0, x.shape[axis], indices.shape), x.shape[axis]
        )
    updates = draft.operand(indices.shape, x.dtype)
    return draft.add(operator, x, indices, updates, axis=axis or None, reduction=reduction)


@rule("GatherND ScatterND", ranks=(1, 2, 3, 4))
def _by_coordinates(draft: Draft, operator: str, x: Value) -> Value:
    depth = draft.between(1, x.rank)
    count = prod(x.shape[:depth])
    places = draft.numbers.permutation(count)[: draft.size(min(count, 9))]
    indices = draft.give(np.stack(np.unravel_index(places, x.shape[:depth]), -1))
    if operator == "GatherND":
        return draft.add(operator, x, indices)
    updates = draft.operand((len(places), *x.shape[depth:]), x.dtype)
    return draft.add(operator, x, indices, updates, reduction=_reduction(draft, x))


@rule("Trilu", weight=2, ranks=(2, 2, 3, 4), styles=EVERY)
def _trilu(draft: Draft, operator: str, x: Value) -> Value:
    return draft.add(
        operator, x, k=draft.maybe(-2, -1, 1, 2, 9, probability=0.7), upper=draft.maybe(0)
    )


def _blocks(draft: Draft, rank: int) -> tuple[int, ...]:
    block = draft.pick(2, 2, 3)
    return draft.size(2), draft.size(3) * block**2, draft.size(4) * block, draft.size(4) * block


@rule("DepthToSpace SpaceToDepth", weight=2, ranks=(4,), shape=_blocks)
def _shuffle(draft: Draft, operator: str, x: Value) -> Value:
    def fits(block: int) -> bool:
        if operator == "DepthToSpace":
            return x.shape[1] % block**2 == 0
        return x.shape[2] % block == x.shape[3] % block == 0

    block = draft.pick(*filter(fits, (2, 3)) if fits(2) or fits(3) else [1])
    mode = draft.maybe("CRD") if operator == "DepthToSpace" else None
    return draft.add(operator, x, blocksize=block, mode=mode)


@rule("Shape", ranks=_RANKS, takes_empty=True)
def _shape(draft: Draft, operator: str, x: Value) -> Value:
    start, end = (draft.maybe(draft.axis(x.rank)) for _ in range(2))
    return draft.add(operator, x, start=start, end=end)


@rule("NonZero Size", ranks=_RANKS)
def _counting(draft: Draft, operator: str, x: Value) -> Value:
    return draft.add(operator, x)


@rule("OneHot", ranks=(1, 2, 3), kinds="i", since=11)
def _one_hot(draft: Draft, operator: str, x: Value) -> Value:
    values = np.array(draft.pick((0, 1), (-1, 2.5)), np.float32)
    axis = draft.maybe(draft.axis(x.rank + 1))
    return draft.add(operator, x, depth=np.int64(draft.between(2, 8)), values=values, axis=axis)


@rule("Compress", ranks=(1, 2, 3))
def _compress(draft: Draft, operator: str, x: Value) -> Value:
    axis = draft.axis(x.rank)
    return draft.add(operator, x, draft.operand(x.shape[axis:][:1], bool), axis=axis)
