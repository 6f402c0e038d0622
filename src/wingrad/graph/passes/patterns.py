"""Rewrites as rows of a pattern and its replacement, after tinygrad's `PatternMatcher`.

A pattern is written as the expression that it finds:

    x = var("x")
    Row(x * op(SIGMOID, x), lambda match: match.replace(SILU, match.x))

A name stands for one thing wherever it appears, a float for a constant of that value, and `a | b`
for either pattern. The inputs of a commutative op match in both orders.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from math import isclose
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.device_array import on_host
from wingrad.core.dim import known
from wingrad.core.dtype import DType, float32, float64
from wingrad.core.op import Op
from wingrad.core.spec import Shape
from wingrad.graph.ir import SMALL_CONSTANT, Constant, Node, Operation, Value
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.ops.creation import FULL, fits
from wingrad.ops.elementwise import ADD, DIV, MAXIMUM, MINIMUM, MUL, SUB
from wingrad.ops.movement import EXPAND, RESHAPE

# What each name stands for, and as further keys the nodes that have been matched.
Found = dict[Any, Any]
Maker = Op | type[Node]  # of a value: an op, or `Constant` or `Input`

_MAKERS_OF_NUMBERS = (Constant, FULL, EXPAND, RESHAPE)
_COMMUTATIVE = frozenset({ADD, MAXIMUM, MINIMUM, MUL})
# A constant may be rounded, or be the product of two that are.
_TOLERANCE = {float32: 2.5e-7, float64: 5e-16}


def number_of(value: Value) -> Any:
    """The number, or the Dim, that every element of `value` is known to be. Otherwise None."""
    node = value.node
    if isinstance(node, Operation):
        if node.op is FULL:  # it is large, symbolic or on a GPU, and so was not folded
            return _as_element(node.attrs["value"], value.spec.dtype)
        return number_of(node.inputs[0]) if node.op in (EXPAND, RESHAPE) else None
    if not isinstance(node, Constant) or not 0 < node.array.size <= SMALL_CONSTANT:
        return None
    array = on_host(node.array)
    is_uniform = array.size == 1 or array.tobytes() == array.flat[0].tobytes() * array.size
    return array.item(0) if is_uniform else None


@np.errstate(over="ignore")
def _as_element(number: Any, dtype: DType) -> Any:
    if not known(number):
        return number
    return dtype.numpy.type(number).item() if fits(number, dtype) else None


def scaling_of(node: Operation) -> tuple[Value, float] | None:
    """`x` and `c` if the node is `x * c` or `x / (1 / c)`, for a number other than 0."""
    if node.op is MUL or node.op is DIV:
        for x, other in (node.inputs, node.inputs[::-1])[: 2 if node.op is MUL else 1]:
            if type(number := number_of(other)) is float and number:
                return x, number if node.op is MUL else 1 / number
    return None


def is_near(number: Any, wanted: float, like: Value) -> bool:
    """Whether the two are equal but for rounding in the dtype of `like`."""
    tolerance = _TOLERANCE.get(like.spec.dtype, 0.0)
    return type(number) in (float, int) and isclose(number, wanted, rel_tol=tolerance)


def maker_of(value: Value) -> Maker:
    node = value.node
    return node.op if isinstance(node, Operation) else type(node)


class Pattern:
    """`matches(value, found)` gives `found`, extended, for each way in which `value` fits.

    The rest only saves time. `roots` may have made such a value, and none stands for anything.
    `may_read` says whether the root's inputs may have these makers.
    """

    def __init__(
        self,
        matches: Callable[[Value, Found], Iterable[Found]],
        roots: Iterable[Maker] = (),
        may_read: Callable[[Sequence[Maker]], bool] = lambda makers: True,
    ) -> None:
        self.matches, self.roots, self.may_read = matches, frozenset(roots), may_read
        self.alternatives = [self]

    def admits(self, maker: Maker) -> bool:
        return not self.roots or maker in self.roots

    def named(self, name: str) -> Pattern:
        def matches(value: Value, found: Found) -> Iterable[Found]:
            is_free = found.get(name, value) is value
            return self.matches(value, found | {name: value}) if is_free else ()

        return Pattern(matches, self.roots, self.may_read)

    def where(self, test: Callable[[Value], object]) -> Pattern:
        """Only for values that pass `test`."""

        def matches(value: Value, found: Found) -> Iterable[Found]:
            is_fit = self.admits(maker_of(value)) and test(value)
            return self.matches(value, found) if is_fit else ()

        return Pattern(matches, self.roots, self.may_read)

    def __or__(self, other: Pattern) -> Pattern:
        def matches(value: Value, found: Found) -> Iterable[Found]:
            return [*self.matches(value, found), *other.matches(value, found)]

        either = Pattern(matches, self.roots | other.roots if self.roots and other.roots else ())
        either.alternatives = self.alternatives + other.alternatives
        return either

    def __add__(self, other: Pattern | float) -> Pattern:
        return op(ADD, self, other)

    def __sub__(self, other: Pattern | float) -> Pattern:
        return op(SUB, self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return op(MUL, self, other)

    def __truediv__(self, other: Pattern | float) -> Pattern:
        return op(DIV, self, other)


ANYTHING = Pattern(lambda value, found: (found,))


def var(name: str) -> Pattern:
    """Any value."""
    return Pattern(lambda value, found: _bind(name, value, found))


def number(name: str) -> Pattern:
    """A constant whose elements are all one number. The name stands for that number."""

    def matches(value: Value, found: Found) -> Iterable[Found]:
        seen = number_of(value)
        return _bind(name, seen, found) if seen is not None and known(seen) else ()

    return Pattern(matches, _MAKERS_OF_NUMBERS)


def op(ops: Op | Iterable[Op], *inputs: Pattern | float, **attrs: Any) -> Pattern:
    """The result of one of `ops`, with any inputs if none are given.

    An attribute must equal the value given for it, or else the pattern given for it is a `var`.
    """
    roots = frozenset([ops] if isinstance(ops, Op) else ops)
    patterns = [each if isinstance(each, Pattern) else _near(each) for each in inputs]

    def admit(makers: Sequence[Maker]) -> bool:
        is_as_long = not patterns or len(patterns) == len(makers)
        return is_as_long and all(map(Pattern.admits, patterns, makers))

    def matches(value: Value, found: Found) -> Iterable[Found]:
        node = value.node
        if not isinstance(node, Operation) or node.op not in roots:
            return ()
        orders = [node.inputs]
        if patterns and node.op in _COMMUTATIVE and node.inputs[0] is not node.inputs[1]:
            orders.append(node.inputs[::-1])
        if not (orders := [each for each in orders if admit(list(map(maker_of, each)))]):
            return ()
        ways = [found | {node: None}]
        for name, wanted in attrs.items():
            seen = node.attrs[name]
            if isinstance(wanted, Pattern):
                ways = [more for each in ways for more in wanted.matches(seen, each)]
            elif seen != wanted:
                return ()
        return [more for each in orders for more in _all_match(patterns, each, ways)]

    return Pattern(matches, roots, lambda makers: admit(makers) or admit(makers[::-1]))


def product(*factors: Pattern, times: float = 1.0) -> Pattern:
    """The factors multiplied in any order and grouping, with any constants that come to `times`."""
    whole = _Factors(factors)

    def matches(value: Value, found: Found) -> Iterable[Found]:
        return [more for more, c in whole.matches(value, found) if is_near(c, times, value)]

    # A factor that is not just any value is an input of the root, or lies in a product that is.
    leads = {MUL, DIV}.union(*(factor.roots for factor in factors))
    is_open = not any(factor.roots for factor in factors)
    return Pattern(matches, (MUL, DIV), lambda makers: is_open or not leads.isdisjoint(makers))


class _Factors:
    def __init__(self, factors: Sequence[Pattern]) -> None:
        self.single = factors[0] if len(factors) == 1 else None
        # Each way to share the factors between the two inputs of a multiplication.
        places = range(len(factors))
        splits = {
            (tuple(factors[i] for i in left), tuple(factors[i] for i in places if i not in left)): 0
            for count in places[1:]
            for left in combinations(places, count)
        }
        self.splits = [(_Factors(left), _Factors(right)) for left, right in splits]

    def matches(self, value: Value, found: Found) -> list[tuple[Found, float]]:
        """Each way in which `value` is the product of the factors and a constant, with that."""
        ways = [(more, 1.0) for more in self.single.matches(value, found)] if self.single else []
        node = value.node
        if not isinstance(node, Operation) or (node.op is not MUL and node.op is not DIV):
            return ways
        found = found | {node: None}
        if scaling := scaling_of(node):
            return ways + [(more, c * scaling[1]) for more, c in self.matches(scaling[0], found)]
        for left, right in self.splits if node.op is MUL else ():
            for some, c in left.matches(node.inputs[0], found):
                ways += [(more, c * d) for more, d in right.matches(node.inputs[1], some)]
        return ways


def _near(wanted: float) -> Pattern:
    constant = Pattern(ANYTHING.matches, _MAKERS_OF_NUMBERS)
    return constant.where(lambda value: is_near(number_of(value), wanted, value))


def _bind(name: str, meaning: Any, found: Found) -> Iterable[Found]:
    if name not in found:
        return (found | {name: meaning},)
    return (found,) if found[name] == meaning else ()


def _all_match(patterns: list[Pattern], values: Sequence[Value], ways: list[Found]) -> list[Found]:
    for pattern, value in zip(patterns, values, strict=False):
        ways = [more for found in ways for more in pattern.matches(value, found)]
    return ways


class Match:
    """What a replacement works with. The pattern's names are its attributes."""

    def __init__(self, root: Operation, found: Found, rewriter: Rewriter) -> None:
        self.root, self.spec, self._found = root, root.output.spec, found
        self.uses, self.apply, self._rewriter = rewriter.uses, rewriter.apply, rewriter

    def __getattr__(self, name: str) -> Any:
        try:
            return self._found[name]
        except KeyError:
            raise AttributeError(f"the pattern has not matched anything named {name!r}") from None

    def get(self, name: str) -> Any:
        """For a name that only some alternatives have."""
        return self._found.get(name)

    def replace(self, op: Op, /, *inputs: Value, **attrs: Any) -> Value:
        """A new node that carries on the name of the root."""
        return self._rewriter.remake(self.root, op, *inputs, **attrs)

    def remake(self, node: Operation, *inputs: Value, **attrs: Any) -> Value:
        """`node` with other inputs, and with those attributes changed that are given."""
        return self._rewriter.remake(node, node.op, *inputs, **node.attrs | attrs)

    def reshaped(self, value: Value, shape: Shape) -> Value:
        return value if value.spec.shape == shape else self.apply(RESHAPE, value, shape=shape)

    def filled(self, shape: Shape, number: float) -> Value:
        """A constant with the root's dtype and device."""
        spec = self.spec
        return self.apply(FULL, shape=shape, value=number, dtype=spec.dtype, device=spec.device)

    def is_self_contained(self) -> bool:
        """Whether nothing outside the matched nodes reads what they compute on the way."""
        nodes = [key for key in self._found if isinstance(key, Operation)]
        reads = Counter(value for node in nodes for value in node.inputs)
        inner = (node for node in nodes if node is not self.root and not node.is_stable)
        return all(self.uses[node.output] <= reads[node.output] for node in inner)


class Row(NamedTuple):
    """The replacement may decline with None. It is dropped if it lacks the root's shape or dtype.

    A row leaves alone a match whose parts have other readers, such as a backward pass, since they
    would then be computed as well as the whole. `shares` is for rows to which that costs nothing.
    """

    pattern: Pattern
    replacement: Callable[[Match], Value | None]
    shares: bool = False


def _may_stand_for(new: Value, old: Value) -> bool:
    """The readers of a stable value are computed once, and would miss the changes of another."""
    return new.spec == old.spec and (new.node.is_stable or not old.node.is_stable)


class Table:
    """The first row that fits a node wins.

    A node is tried only on the rows that suit its op and those of its inputs, which most often are
    none. They are worked out once for each such combination.
    """

    def __init__(self, rows: Iterable[Row]) -> None:
        self._rows = [row._replace(pattern=p) for row in rows for p in row.pattern.alternatives]
        self._roots = {root for row in self._rows for root in row.pattern.roots}
        self._suited: dict[tuple[Maker, ...], list[Row]] = {}

    def apply(self, program: Program) -> bool:
        """One sweep, from the inputs on, so a pattern meets the replacements of its parts."""
        return rewrite(program, self._replacement, self._roots, again=True)

    def _rows_for(self, node: Operation) -> list[Row]:
        key = node.op, *map(maker_of, node.inputs)
        if key not in self._suited:
            rooted = (row for row in self._rows if node.op in row.pattern.roots)
            self._suited[key] = [row for row in rooted if row.pattern.may_read(key[1:])]
        return self._suited[key]

    def _replacement(self, node: Operation, rewriter: Rewriter) -> Value | None:
        output = node.outputs[0]
        for row in self._rows_for(node) if rewriter.uses[output] else ():
            for found in row.pattern.matches(output, {}):
                match = Match(node, found, rewriter)
                if row.shares or match.is_self_contained():
                    result = row.replacement(match)
                    if result is not None and _may_stand_for(result, output):
                        return result
                    rewriter.added.clear()
        return None
