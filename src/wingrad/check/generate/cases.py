"""From rules to cases: one operator, a random graph or a whole model."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from random import Random
from typing import NamedTuple

import numpy as np

from wingrad.check.case import Case
from wingrad.check.domain import UndefinedError
from wingrad.check.generate import elementwise, movement, numbers  # noqa: F401  # they add rules
from wingrad.check.generate.draft import FLOAT32, Draft, Value
from wingrad.check.generate.networks import NETWORKS
from wingrad.check.generate.patterns import PATTERNS, apply
from wingrad.check.generate.rules import RULES, Rule
from wingrad.check.generate.windows import images
from wingrad.check.options import Level
from wingrad.check.oracle import Oracle

_OPSETS = (9, 10, 11, 11, 12, 13, 13, 13, 14, 16, 17, 17, 17, 18, 18, 18, 19, 20, 21, 21, 22, 23)
_MOST_ELEMENTS = 1 << 15  # of a value in a random graph
_LARGEST = 1e4  # beyond which a chain of operators may overflow


class Generated(NamedTuple):
    subject: str  # under which it is counted
    case: Case
    oracle: Oracle
    relations: Sequence[str] = ()  # to try once the case has passed as it is


def _redrawn(build: Callable[[Random], Generated], *key: object) -> Generated:
    """Rules aim at valid graphs, and the oracle has the last word."""
    for attempt in count():
        with suppress(UndefinedError):
            return build(Random(repr((*key, attempt))))
    raise AssertionError


class Generator:
    """With `operators`, each case holds one of those."""

    def __init__(self, seed: int, operators: Collection[str] = ()) -> None:
        self._seed, self._operators = seed, sorted(operators)
        rules = [RULES[name] for name in self._operators or sorted(RULES)]
        rules = [rule for rule in rules if any(map(rule.dtypes, _OPSETS))]
        # Every operator has its first turn before any has its second.
        turns = range(max(rule.weight for rule in rules))
        self._deck = [rule for turn in turns for rule in rules if turn < rule.weight]

    def __call__(self, level: Level, number: int) -> Generated:
        builders = {
            Level.UNIT: partial(_single, self._deck[number % len(self._deck)]),
            Level.INTEGRATION: partial(_graph, self._operators),
            Level.SYSTEM: partial(_small_network, list(NETWORKS)[number % len(NETWORKS)]),
        }
        return _redrawn(builders[level], self._seed, level.value, number)


def _small_network(name: str, random: Random) -> Generated:
    sizes = random.choice((1, 2, 3)), random.randint(24, 40), random.choice((8, 12, 16))
    return network(name, random, *sizes)


def network(name: str, random: Random, batch: int, side: int, width: int) -> Generated:
    draft = Draft(random, random.choice((17, 18, 21)))
    draft.fed_share = 0
    case = draft.case([NETWORKS[name](draft, batch, side, width)], has_free_batch=batch > 1)
    return Generated(name, case, draft.oracle, ["unoptimised", "batch_splitting", "repetition"])


def _single(rule: Rule, random: Random) -> Generated:
    draft = Draft(random, random.choice([opset for opset in _OPSETS if rule.dtypes(opset)]))
    dtypes, style = rule.dtypes(draft.opset), random.choice(rule.styles)
    dtype = FLOAT32 if FLOAT32 in dtypes and draft.chance(0.72) else random.choice(dtypes)
    draft.fill, draft.fed_share = partial(numbers.draw, draft, style), draft.pick(0, 0, 0.5, 1)
    rank = random.choice(rule.ranks)
    shape = list(
        rule.shape(draft, rank) if rule.shape else draft.shape(rank, draft.pick(600, 600, 20000))
    )
    if rule.takes_empty and shape and draft.chance(0.04):
        shape[random.randrange(rank)] = 0
    rule.build(draft, rule.operator, draft.operand(shape, dtype, is_fed=True))
    if any(value.size > 4 * _MOST_ELEMENTS for value in draft.values):
        raise UndefinedError("the result is too large")
    case = draft.case(draft.values, has_free_batch=draft.chance(0.2))
    is_smooth = dtype == FLOAT32 and style in (numbers.ordinary, numbers.shifted) and all(shape)
    relations = ["gradient"] * is_smooth + ["repetition"] * draft.chance(0.1)
    return Generated(
        rule.operator, case, draft.oracle, relations + ["batch_splitting"] * case.has_free_batch
    )


def _graph(operators: Sequence[str], random: Random) -> Generated:
    draft = Draft(random, random.choice(_OPSETS))
    draft.fed_share = draft.pick(0, 0, 0, 0.15)
    rank = draft.pick(2, 2, 3, 3, 4, 4, 4, 4)
    shape = images(draft, rank) if rank > 2 else draft.shape(rank, 1024)
    tips = [draft.give(draft.ordinary(shape, FLOAT32) * draft.pick(1, 1, 1, 4), is_fed=True)]
    steps = draft.pick(1, 1, 2, 2, 3, 4, 6)
    wanted = random.randrange(steps) if operators else None
    for step in range(steps):
        x = tips[-1] if draft.chance(0.8) else draft.pick(*tips)
        tips += _grown(draft, x, operators if step == wanted else ())
    read = {name for node in draft.nodes for name in node.input}
    # A value that is an output as well as an operand must survive a fusion.
    outputs = [v for v in draft.values if v.name not in read or draft.chance(0.04)]
    if len(draft.nodes) < 2:
        raise UndefinedError("a single node is a unit test")
    case = draft.case(outputs, has_free_batch=draft.chance(0.35))
    relations = random.sample(["unoptimised", "repetition", "linearity", "gradient"], 2)
    return Generated(
        "random graphs", case, draft.oracle, relations + ["batch_splitting"] * case.has_free_batch
    )


def _grown(draft: Draft, x: Value, operators: Sequence[str]) -> list[Value]:
    """Add a pattern or an operator to `x`. The result is returned if more can be built on it."""
    rules = [RULES[name] for name in operators] or RULES.values()
    rules = [r for r in rules if x.rank in r.ranks and FLOAT32 in r.dtypes(draft.opset)]
    patterns = [each for each in PATTERNS if x.rank in each.ranks and not operators]
    for _ in range(8 if rules else 0):
        nodes, values = len(draft.nodes), len(draft.values)
        with suppress(UndefinedError):
            if patterns and draft.chance(0.7):
                (pattern,) = draft.random.choices(patterns, [each.weight for each in patterns])
                y = pattern.build(draft, x)
            else:
                (rule,) = draft.random.choices(rules, [each.weight for each in rules])
                y = apply(draft, rule.operator, x)
            if all(_is_tame(draft, value) for value in draft.values[values:]):
                return [y] if y.dtype == FLOAT32 else []
        draft.take_back(nodes)
    return []


def _is_tame(draft: Draft, value: Value) -> bool:
    largest = np.abs(draft.oracle.values[value.name]).max(initial=0)
    return 0 < value.size <= _MOST_ELEMENTS and value.rank <= 5 and bool(largest <= 2 * _LARGEST)
