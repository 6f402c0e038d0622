"""Dimensions whose size is known only when a graph runs.

A `Dim` is an integer polynomial over named sizes, kept in one canonical form so that
`(2 * batch + 2) // 2 == batch + 1`. It stands wherever an `int` stands in a shape or an op's
attributes, and is annotated as one. `==`, `differ` and `known` say only what is certain.

Python cannot otherwise compare or count with a Dim, except within `Assumptions`. These answer
for an example and keep each answer as a guard: what was built serves all sizes that pass them.

Most names get their numbers from the shapes of a run's inputs. A fresh name, such as the count of
a mask, gets its own in the middle of the run.
"""

from __future__ import annotations

import itertools
import operator
import sys
import threading
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from functools import lru_cache, partialmethod
from typing import Any, Literal, Self, TypeVar
from weakref import WeakValueDictionary

from wingrad.core.mode import Recorder, mode
from wingrad.errors import GraphError

_LONGEST_TEXT = 120

_Result = TypeVar("_Result")


class Fresh(str):
    """The name of a size that depends on data. The first node with it in a result defines it."""

    @property
    def is_signed(self) -> bool:
        """Whether it is an element of a tensor, and so may be negative."""
        return self.startswith("i")


class _Deferred:
    """A factor that is no polynomial, such as `height // 2`. Equal ones are one object, so
    comparing them costs the same however deep they are nested."""

    __slots__ = ("__weakref__", "arguments", "function", "names", "text")

    def __init__(self, function: Callable[..., int], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments
        self.names = tuple(dict.fromkeys(names_in(arguments)))
        name = function.__name__.strip("_")
        self.text = f"{name}({', '.join(map(str, arguments))})"
        if len(self.text) > _LONGEST_TEXT:
            self.text = f"{name}#{next(_numbers)}({', '.join(self.names)})"

    def __str__(self) -> str:
        return self.text


_numbers = itertools.count()
_deferred: WeakValueDictionary[tuple[Any, ...], _Deferred] = WeakValueDictionary()
_Factor = str | _Deferred
_Monomial = tuple[_Factor, ...]


class Dim:
    """A size that depends on a graph's inputs. Make one with `named_dim`."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[_Monomial, int]) -> None:
        self.terms, self._hash = terms, 0

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, int | Dim):
            return NotImplemented
        if other == 0:
            return self
        total = self.terms.copy()
        for monomial, scale in _terms(other).items():
            total[monomial] = total.get(monomial, 0) + scale
        return _simplest(total)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, int):
            return self if other == 1 else _simplest({m: n * other for m, n in self.terms.items()})
        if not isinstance(other, Dim):
            return NotImplemented
        total: Counter[_Monomial] = Counter()
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                total[tuple(sorted(left + right, key=str))] += a * b
        return _simplest(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _floor_divide(other, self)

    def __rshift__(self, bits: int) -> Any:
        return self // (1 << bits)

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other if isinstance(other, int | float | Dim) else NotImplemented

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self) if isinstance(other, int | float) else NotImplemented

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __eq__(self, other: object) -> bool:
        """True only where the two are equal whatever the inputs.

        A user's `if x[mask].numel() == 0` would take that for an answer, so it gets an error.
        """
        if isinstance(other, Dim) and self.terms == other.terms:
            return True
        is_users = not sys._getframe(1).f_globals.get("__name__", "").startswith("wingrad.")
        if is_users and isinstance(other, int | Dim) and depends_on_data(gap := self - other):
            return not gap
        return False

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __index__(self) -> int:
        return _assume(self, self)

    def __float__(self) -> float:
        return float(_assume(self, self))

    def _compare(self, relation: Callable[[Any, Any], int], other: Any) -> Any:
        if not isinstance(other, int | float | Dim):
            return NotImplemented
        if isinstance(other, Dim) and known(gap := self - other):
            return bool(relation(gap, 0))
        return bool(_assume(deferred(relation, self, other), self))

    def __bool__(self) -> bool:
        return bool(self._compare(operator.ne, 0))

    __lt__ = partialmethod(_compare, operator.lt)
    __le__ = partialmethod(_compare, operator.le)
    __gt__ = partialmethod(_compare, operator.gt)
    __ge__ = partialmethod(_compare, operator.ge)

    def __repr__(self) -> str:
        terms = sorted(self.terms.items(), key=lambda term: (not term[0], str(term[0])))
        products = [
            "*".join(map(str, monomial if count == 1 and monomial else (count, *monomial)))
            for monomial, count in terms
        ]
        return "+".join(products).replace("+-", "-")


def _terms(size: int | Dim) -> dict[_Monomial, int]:
    return size.terms if isinstance(size, Dim) else {(): size}


def _simplest(terms: Mapping[_Monomial, int]) -> Any:
    nonzero = {monomial: count for monomial, count in terms.items() if count}
    return Dim(nonzero) if any(nonzero) else nonzero.get((), 0)


def _floor_divide(dividend: Any, divisor: Any) -> Any:
    if not isinstance(dividend, int | Dim) or not isinstance(divisor, int | Dim):
        return NotImplemented
    if dividend == divisor:
        return 1
    if len(_terms(divisor)) == 1:
        ((factors, scale),) = _terms(divisor).items()
        quotient = {}
        for monomial, count in _terms(dividend).items():
            is_plain_remainder = not monomial and not factors
            if not is_plain_remainder and (count % scale or Counter(factors) - Counter(monomial)):
                break
            quotient[tuple((Counter(monomial) - Counter(factors)).elements())] = count // scale
        else:
            return _simplest(quotient)
    return deferred(operator.floordiv, dividend, divisor)


@lru_cache(maxsize=1024, typed=True)
def named_dim(name: str) -> Any:
    """A size that the feeds settle. Dims with one name are one size."""
    return Dim({(name,): 1})


def fresh_dim(is_signed: bool = False) -> Any:
    """A new size, for an attribute of the op whose result will tell its number.

    A graph numbers its own, so that two recordings of one call agree.
    """
    recorder = mode.recorder or Recorder()
    return named_dim(Fresh(recorder.fresh_name("i" if is_signed else "n")))


def known(*sizes: object) -> bool:
    """Whether all the sizes are plain numbers."""
    return Dim not in map(type, sizes)


def depends_on_data(*values: Any) -> bool:
    """Whether any of the sizes, or tuples of them, has a fresh name in it."""
    return Fresh in map(type, names_in(values))


def differ(first: int, second: int) -> bool:
    """Whether two sizes are certain to be unequal."""
    return first != second and known(first - second)


def deferred(function: Callable[..., int], *arguments: Any) -> Any:
    """`function(*arguments)`: now if the arguments are known, else when the graph runs."""
    if Dim not in map(type, arguments):
        return function(*arguments)
    key = (function, *arguments)
    factor = _deferred.get(key) or _deferred.setdefault(key, _Deferred(function, arguments))
    return Dim({(factor,): 1})


def equal(first: int, second: int) -> bool:
    """Whether two sizes are equal. Where that is not certain, it takes `Assumptions`."""
    return first == second or not first - second


def names_in(value: Any) -> Iterator[str]:
    """The named sizes on which a Dim, or a tuple that holds some, depends."""
    if type(value) is Dim:
        for factor in (factor for monomial in value.terms for factor in monomial):
            yield from [factor] if isinstance(factor, str) else factor.names
    elif isinstance(value, tuple):
        for item in value:
            if type(item) is not int:
                yield from names_in(item)


def is_count(size: Any, sizes: Container[Any] = ()) -> bool:
    """Whether `size` is certain not to be negative, given that none of `sizes` is."""
    if not isinstance(size, Dim):
        return bool(size >= 0)
    return size in sizes or all(
        scale > 0 and all(_is_count(factor, sizes) for factor in monomial)
        for monomial, scale in size.terms.items()
    )


def _is_count(factor: _Factor, sizes: Container[Any]) -> bool:
    if isinstance(factor, str):
        return not (isinstance(factor, Fresh) and factor.is_signed)
    rule = {max: any, min: all, operator.floordiv: all}.get(factor.function)
    if Dim({(factor,): 1}) in sizes:
        return True
    return rule is not None and rule(is_count(each, sizes) for each in factor.arguments)


def name_of(size: object) -> str | None:
    """The name of a size that is a name and nothing more."""
    if isinstance(size, Dim) and list(size.terms.values()) == [1]:
        (factors,) = size.terms
        if len(factors) == 1 and isinstance(factors[0], str):
            return factors[0]
    return None


class Sizes(dict[_Factor, int]):
    """Numbers for the named sizes, and for each factor that has been worked out from them."""

    def __missing__(self, factor: _Factor) -> int:
        if isinstance(factor, str):
            raise GraphError(f"no feed gives the size {factor!r}; feed a placeholder that has it")
        arguments = [each if type(each) is int else self.of(each) for each in factor.arguments]
        number: int = deferred(factor.function, *arguments)
        self[factor] = number
        return number

    def define(self, name: str, number: int) -> None:
        """Take the number that a run has found for a fresh name."""
        self[name] = number

    def of(self, value: Any) -> Any:
        """`value` with each Dim in it, also inside tuples, as a number."""
        if type(value) is Dim:
            total = 0
            for monomial, term in value.terms.items():
                for factor in monomial:
                    term *= self[factor]
                total += term
            return total
        if isinstance(value, tuple):
            items: Any = tuple([each if type(each) is int else self.of(each) for each in value])
            if all(map(operator.is_, items, value)):
                return value
            return type(value)(*items) if hasattr(value, "_fields") else items
        return value


class SizesAtEntry(Sizes):
    """Those before a run, when a size that depends on data is still a Dim."""

    def __missing__(self, factor: _Factor) -> Any:
        return named_dim(factor) if isinstance(factor, Fresh) else super().__missing__(factor)


class UnmetGuardError(Exception):
    """A run has found a size for which its program was not traced."""


class SizesOfRun(Sizes):
    """Those of one run, which come to hold its fresh names.

    `guards` has, for such a name, the test of all that was assumed about it.
    """

    guards: Mapping[str, Callable[[Sizes], bool]] = {}

    def define(self, name: str, number: int) -> None:
        self[name] = number
        if name in self.guards and not self.guards[name](self):
            raise UnmetGuardError


def substitute(value: Any, sizes: Mapping[Any, int]) -> Any:
    """`Sizes.of`, for any mapping. Fresh names that it lacks stay as they are."""
    return (sizes if isinstance(sizes, Sizes) else SizesAtEntry(sizes.items())).of(value)


class Assumptions:
    """Within its `with` block, this thread's questions about Dims are answered for `example`."""

    def __init__(self, example: Sizes) -> None:
        self.example = example
        self.guards: dict[Any, int] = {}  # the answers, by question, in the order of asking

    def __enter__(self) -> Self:
        _thread.assumptions.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _thread.assumptions.pop()

    def answer(self, question: Dim) -> int:
        return self.guards.setdefault(question, self.example.of(question))

    def hold_for(self, sizes: Sizes) -> bool:
        return all(sizes.of(question) == answer for question, answer in self.guards.items())


class _Thread(threading.local):
    def __init__(self) -> None:
        self.assumptions: list[Assumptions | None] = [None]


_thread = _Thread()


def without_assumptions(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """`function(*arguments)`, for a shape rule, which must hold for all sizes."""
    _thread.assumptions.append(None)
    try:
        return function(*arguments)
    finally:
        _thread.assumptions.pop()


def _assume(question: Dim, size: Dim) -> int:
    if (assumptions := _thread.assumptions[-1]) is None:
        remedy = "give the placeholder a fixed size there"
        if depends_on_data(size):
            remedy = "it depends on the values of a tensor, so compute with it in ops"
        raise GraphError(
            f"the size {size} is not known until the graph runs, so Python cannot compare or "
            f"count with it; {remedy}"
        )
    return assumptions.answer(question)


def is_assuming() -> bool:
    return _thread.assumptions[-1] is not None


def suppose(relation: Callable[..., Any], *sizes: Any) -> bool:
    """Whether `relation(*sizes)` may be relied on, to choose a simple form over a general one.

    Only a yes takes a guard. For a size that depends on data, the answer is no.
    """
    if known(*sizes):
        return bool(relation(*sizes))
    if (assumptions := _thread.assumptions[-1]) is None or depends_on_data(*sizes):
        return False
    question = deferred(relation, *sizes)
    return bool(assumptions.example.of(question) and assumptions.answer(question))


def require(check: Callable[..., Literal[True]], *arguments: Any) -> None:
    """Call `check`, which may raise: now, or within `Assumptions` as a guard of each run."""
    if known(*arguments):
        check(*arguments)
    elif (assumptions := _thread.assumptions[-1]) is not None:
        question = deferred(check, *arguments)
        assumptions.guards[question] = depends_on_data(question) or assumptions.answer(question)
