"""Dimensions whose size is known only when a graph runs.

A `Dim` is an integer polynomial over named sizes, kept in one canonical form so that
`(2 * batch + 2) // 2 == batch + 1`. It stands wherever an `int` stands in a shape or an op's
attributes, and is annotated as one. Shape rules check what they can, through `known` and `differ`;
they run again on plain integers before anything is computed.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple, NoReturn

from wingrad.errors import GraphError


class _Deferred(NamedTuple):
    """A factor that is no polynomial, such as `height // 2`."""

    function: Callable[..., int]
    arguments: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{self.function.__name__.strip('_')}({', '.join(map(str, self.arguments))})"


_Monomial = tuple[str | _Deferred, ...]


class Dim:
    """A size that depends on a graph's inputs. Make one with `named_dim`."""

    __slots__ = ("terms",)

    def __init__(self, terms: dict[_Monomial, int]) -> None:
        self.terms = terms

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, int | Dim):
            return NotImplemented
        total = Counter(self.terms)
        total.update(_terms(other))
        return _simplest(total)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, int | Dim):
            return NotImplemented
        total: Counter[_Monomial] = Counter()
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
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

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __eq__(self, other: object) -> bool:
        """True only where the two are equal whatever the inputs."""
        return isinstance(other, Dim) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def _refuse(self, *_: object) -> NoReturn:
        raise GraphError(
            f"the size {self} is not known until the graph runs, so Python cannot compare or "
            "count with it; give the placeholder a fixed size there"
        )

    __bool__ = __index__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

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


def named_dim(name: str) -> Any:
    """A size that the feeds settle. Dims with one name are one size."""
    return Dim({(name,): 1})


def known(*sizes: object) -> bool:
    """Whether all the sizes are plain numbers."""
    return not any(isinstance(size, Dim) for size in sizes)


def differ(first: int, second: int) -> bool:
    """Whether two sizes are certain to be unequal."""
    return first != second and known(first - second)


def deferred(function: Callable[..., int], *arguments: Any) -> Any:
    """`function(*arguments)`: now if the arguments are known, else when the graph runs."""
    if known(*arguments):
        return function(*arguments)
    return Dim({(_Deferred(function, arguments),): 1})


def substitute(value: Any, sizes: Mapping[str, int]) -> Any:
    """`value` with each Dim in it, also inside tuples, worked out from the named sizes."""
    if isinstance(value, Dim):
        return sum(
            count * prod(_evaluate(factor, sizes) for factor in monomial)
            for monomial, count in value.terms.items()
        )
    if isinstance(value, tuple):
        items = [substitute(item, sizes) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return value


def _evaluate(factor: str | _Deferred, sizes: Mapping[str, int]) -> int:
    if isinstance(factor, _Deferred):
        return factor.function(*substitute(factor.arguments, sizes))
    if factor not in sizes:
        raise GraphError(f"no feed gives the size {factor!r}; feed a placeholder that has it")
    return sizes[factor]
