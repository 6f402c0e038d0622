"""The values that a distribution's parameters and samples may take."""

from __future__ import annotations

from collections.abc import Callable

from wingrad.core.tensor import Tensor

__all__ = [
    "Constraint",
    "boolean",
    "integer_interval",
    "interval",
    "nonnegative",
    "nonnegative_integer",
    "positive",
    "real",
    "real_vector",
    "simplex",
    "unit_interval",
]


class Constraint:
    """A set of values, which span the last `event_dim` dimensions. `text` names it in errors."""

    def __init__(self, text: str, check: Callable[[Tensor], Tensor], event_dim: int = 0) -> None:
        self._text, self._check, self.event_dim = text, check, event_dim

    def check(self, value: Tensor) -> Tensor:
        """Whether each value is in the set."""
        return self._check(value)

    def __repr__(self) -> str:
        return self._text


def interval(lower_bound: Tensor | float, upper_bound: Tensor | float) -> Constraint:
    """The numbers between two bounds, with both."""
    return Constraint("within the bounds", lambda x: (x >= lower_bound) & (x <= upper_bound))


def integer_interval(lower_bound: int, upper_bound: int) -> Constraint:
    """The whole numbers between two bounds, with both."""
    return Constraint(
        f"whole numbers from {lower_bound} to {upper_bound}",
        lambda x: (x % 1 == 0) & (x >= lower_bound) & (x <= upper_bound),
    )


real = Constraint("free of NaN", lambda x: ~x.isnan())
real_vector = Constraint("free of NaN", lambda x: ~x.isnan().any(-1), 1)
positive = Constraint("positive", lambda x: x > 0)
nonnegative = Constraint("zero or positive", lambda x: x >= 0)
nonnegative_integer = Constraint("whole numbers from 0 up", lambda x: (x % 1 == 0) & (x >= 0))
unit_interval = Constraint("from 0 to 1", lambda x: (x >= 0) & (x <= 1))
boolean = Constraint("0 or 1", lambda x: (x == 0) | (x == 1))
simplex = Constraint(
    "zero or positive, with a sum of 1",
    lambda x: (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < 1e-3),
    1,
)
