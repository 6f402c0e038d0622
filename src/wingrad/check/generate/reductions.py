"""Rules for operators that work along axes: reductions, normalisations and losses."""

from __future__ import annotations

from wingrad.check.generate.draft import Draft, Value
from wingrad.check.generate.numbers import WITH_SPECIAL
from wingrad.check.generate.rules import rule
from wingrad.check.generate.windows import images

_RANKS = (1, 2, 2, 3, 3, 4, 4, 5)
_BY_CHANNEL = {"ranks": (3, 4, 4, 4, 5), "shape": images}


@rule("ReduceSum", weight=4, ranks=_RANKS, styles=WITH_SPECIAL, takes_empty=True)
@rule("ReduceMean", weight=5, ranks=_RANKS, styles=WITH_SPECIAL, kinds="f")
@rule("ReduceMax ReduceMin", weight=3, ranks=_RANKS, styles=WITH_SPECIAL)
@rule("ReduceProd ReduceL1 ReduceSumSquare", ranks=_RANKS)
@rule("ReduceL2 ReduceLogSum ReduceLogSumExp", weight=2, ranks=_RANKS, kinds="f")
def _reduce(draft: Draft, operator: str, x: Value) -> Value:
    axes = draft.maybe(draft.axes(x.rank), probability=0.85)
    is_idle = (
        not axes and operator in ("ReduceSum", "ReduceMean", "ReduceMax") and draft.chance(0.3)
    )
    return draft.add(
        operator, x, axes=axes, keepdims=draft.maybe(0), noop_with_empty_axes=is_idle or None
    )


@rule("ArgMax ArgMin", weight=3, ranks=_RANKS)
def _arg(draft: Draft, operator: str, x: Value) -> Value:
    axis, last = draft.maybe(draft.axis(x.rank), probability=0.8), draft.maybe(1, probability=0.35)
    return draft.add(operator, x, axis=axis, keepdims=draft.maybe(0), select_last_index=last)


@rule("Softmax", weight=6, ranks=_RANKS)
@rule("LogSoftmax", weight=3, ranks=_RANKS)
@rule("Hardmax", ranks=_RANKS)
def _softmax(draft: Draft, operator: str, x: Value) -> Value:
    return draft.add(operator, x, axis=draft.maybe(draft.axis(x.rank), probability=0.8))


@rule("CumSum", weight=3, ranks=_RANKS)
def _cumsum(draft: Draft, operator: str, x: Value) -> Value:
    return draft.add(
        operator, x, axis=draft.axis(x.rank), exclusive=draft.maybe(1), reverse=draft.maybe(1)
    )


@rule("TopK", weight=3, ranks=_RANKS, since=10)
def _top_k(draft: Draft, operator: str, x: Value) -> list[Value]:
    axis = draft.maybe(draft.axis(x.rank), probability=0.7)
    size = x.shape[-1 if axis is None else axis]
    count = draft.pick(1, size, draft.between(1, size), draft.between(1, size))
    return draft.add_several(2, operator, x, K=[count], axis=axis, largest=draft.maybe(0))


def _epsilon(draft: Draft) -> float | None:
    return draft.maybe(1e-6, 1e-3, 1e-2, 0.1)


@rule("BatchNormalization", weight=4, ranks=(2, 3, 4, 4, 4, 5), shape=images)
def batch_norm(draft: Draft, operator: str, x: Value) -> Value:
    channels = x.shape[1:2]
    scale, bias, mean = (draft.weight(channels, x) for _ in range(3))
    variance = draft.positive(channels, x, draft.pick(0.5, 0.5, 0.5, 0.01))
    return draft.add(operator, x, scale, bias, mean, variance, epsilon=_epsilon(draft))


@rule("InstanceNormalization", weight=3, **_BY_CHANNEL)
@rule("GroupNormalization", weight=2, since=21, **_BY_CHANNEL)
def _norm_by_channel(draft: Draft, operator: str, x: Value) -> Value:
    groups = draft.pick(*(n for n in range(1, x.shape[1] + 1) if x.shape[1] % n == 0))
    scale, bias = (draft.weight(x.shape[1:2], x) for _ in range(2))
    return draft.add(operator, x, scale, bias, num_groups=groups, epsilon=_epsilon(draft))


@rule("LayerNormalization", weight=4, ranks=(2, 2, 3, 3, 4))
@rule("RMSNormalization", ranks=(2, 3, 4))
def _layer_norm(draft: Draft, operator: str, x: Value) -> Value:
    axis = draft.maybe(draft.axis(x.rank))
    shape = x.shape[-1 if axis is None else axis :]
    count = 2 if operator == "LayerNormalization" and draft.chance(0.7) else 1
    weights = (draft.weight(shape, x) for _ in range(count))
    return draft.add(operator, x, *weights, axis=axis, epsilon=_epsilon(draft))


@rule("LRN", weight=2, ranks=(4,), shape=images)
def _response_norm(draft: Draft, operator: str, x: Value) -> Value:
    alpha, beta, bias = (
        draft.maybe(0.1, 1.0, probability=0.8),
        draft.maybe(0.5, 1.0),
        draft.maybe(2.0),
    )
    return draft.add(operator, x, size=draft.pick(1, 3, 3, 5), alpha=alpha, beta=beta, bias=bias)


@rule("LpNormalization", ranks=_RANKS)
def _unit_length(draft: Draft, operator: str, x: Value) -> Value:
    return draft.add(operator, x, axis=draft.maybe(draft.axis(x.rank)), p=draft.maybe(1))


@rule("SoftmaxCrossEntropyLoss NegativeLogLikelihoodLoss", ranks=(2, 2, 3, 4))
def _loss(draft: Draft, operator: str, x: Value) -> Value:
    labels = draft.numbers.integers(0, x.shape[1], (x.shape[0], *x.shape[2:]))
    ignored = draft.maybe(-100, 0) if labels.size > 1 and x.shape[1] > 1 else None
    if ignored is not None:
        labels.flat[:2] = ignored, 1
    weights = (
        draft.give(draft.array(draft.positive(x.shape[1:2], x)), False)
        if draft.chance(0.4)
        else None
    )
    reduction = draft.maybe("none", "sum")
    return draft.add(
        operator, x, draft.give(labels), weights, ignore_index=ignored, reduction=reduction
    )
