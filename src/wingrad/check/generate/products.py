"""Rules for matrix products and recurrent layers."""

from __future__ import annotations

from wingrad.check.generate.draft import Draft, Value
from wingrad.check.generate.numbers import WITH_SPECIAL
from wingrad.check.generate.rules import broadcastable, rule

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _matrices(draft: Draft, rank: int) -> tuple[int, ...]:
    depth = draft.size(1025)
    return (*draft.shape(max(rank - 2, 0), 12), draft.size(min(129, 20000 // depth)), depth)[-rank:]


@rule("MatMul", weight=8, ranks=(1, 2, 2, 2, 3, 3, 4), shape=_matrices, styles=WITH_SPECIAL)
def _matmul(draft: Draft, operator: str, x: Value) -> Value:
    batch = broadcastable(draft, x.shape[:-2]) if draft.chance(0.6) else ()
    if x.rank < 4 and draft.chance(0.15):
        batch = (draft.size(3), *x.shape[:-2])
    if x.rank > 1 and draft.chance(0.15):
        left = draft.weight((*batch, draft.size(), x.shape[-2]), x, x.shape[-2])
        return draft.add(operator, left, x)
    shape = (*batch, x.shape[-1], draft.size(129)) if draft.chance(0.9) else x.shape[-1:]
    return draft.add(operator, x, draft.weight(shape, x, x.shape[-1]))


@rule("Gemm", weight=8, ranks=(2,), shape=_matrices, kinds="f")
def gemm(draft: Draft, operator: str, x: Value) -> Value:
    turns_x, turns_weight = draft.maybe(1, probability=0.3), draft.maybe(1)
    (rows, depth), columns = x.shape[::-1] if turns_x else x.shape, draft.size(129)
    weight = draft.weight((columns, depth) if turns_weight else (depth, columns), x, depth)
    bias = None
    if draft.opset < 11 or draft.chance(0.8):
        bias = draft.weight(draft.pick((columns,), broadcastable(draft, (rows, columns))), x)
    alpha, beta = draft.maybe(0.5, 2.0, -1.0), draft.maybe(0.0, 0.5, 2.0, -1.0)
    return draft.add(
        operator, x, weight, bias, transA=turns_x, transB=turns_weight, alpha=alpha, beta=beta
    )


@rule("Einsum", weight=2, ranks=(1, 2, 3, 4), kinds="f")
def _einsum(draft: Draft, operator: str, x: Value) -> Value:
    sizes = dict(zip("abcd", x.shape, strict=False))
    terms, operands = ["".join(sizes)], [x]
    if draft.chance(0.8):
        letters = [*draft.random.sample(terms[0], draft.between(1, x.rank)), "z"]
        draft.random.shuffle(letters)
        sizes["z"] = draft.size(9)
        terms.append("".join(letters))
        operands.append(draft.weight([sizes[letter] for letter in letters], x))
    kept = "".join(draft.random.sample(list(sizes), draft.between(0, len(sizes))))
    return draft.add(operator, *operands, equation=f"{','.join(terms)}->{kept}")


@rule("MatMulInteger", ranks=(2, 3), shape=_matrices)
def _integer_matmul(draft: Draft, operator: str, x: Value) -> Value:
    weight = draft.weight((x.shape[-1], draft.size()), x)
    zeros = (draft.number(draft.between(0, 5), x) for _ in range(draft.pick(0, 1, 2)))
    return draft.add(operator, x, weight, *zeros)


def _sequences(draft: Draft, rank: int) -> tuple[int, ...]:
    return draft.size(6), draft.size(4), draft.size(17)


@rule("RNN GRU LSTM", weight=2, ranks=(3,), shape=_sequences)
def _recurrent(draft: Draft, operator: str, x: Value) -> list[Value]:
    direction, size = draft.maybe("reverse", "bidirectional"), draft.size(17)
    sides, gates = 1 + (direction == "bidirectional"), _GATES[operator] * size
    weights = [draft.weight((sides, gates, n), x, n) for n in (x.shape[2], size)]
    bias = draft.weight((sides, 2 * gates), x) if draft.chance(0.7) else None
    states = 1 + (operator == "LSTM")
    first = [draft.weight((sides, x.shape[1], size), x) for _ in range(draft.pick(0, states))]
    return draft.add_several(
        draft.pick(1, 1 + states),
        operator,
        x,
        *weights,
        bias,
        None,
        *first,
        hidden_size=size,
        direction=direction,
        linear_before_reset=draft.maybe(1),
    )
