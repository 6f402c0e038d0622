"""The matrices of Winograd's minimal filtering F(m, r), in exact arithmetic.

F(m, r) gives m outputs of an r-tap correlation with n = m + r - 1 multiplications:

    y = Aᵀ [(G g) ⊙ (Bᵀ d)]

It is the transpose of multiplying two polynomials by evaluation and interpolation (Cook-Toom).
A and G evaluate polynomials of m and r coefficients at n points, the last of them infinity, which
picks the leading coefficient. The rows of Bᵀ are the Lagrange polynomials of those points. Their
denominators move into G, because weights are transformed once and inputs every time.

The build runs this file, so it uses the standard library alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from math import prod, sqrt

Matrix = tuple[tuple[Fraction, ...], ...]

# The magnitudes of the ± pairs that join 0, by the number of pairs. Points in pairs let a transform
# share half of its work. At two pairs, 2/3 and 3/2 halve the error of the customary 1 and 2.
_PAIRS = {1: ("1",), 2: ("2/3", "3/2"), 3: ("1", "1/2", "2")}


@dataclass(frozen=True)
class Filtering:
    """F(outputs, taps) along one axis."""

    outputs: int
    taps: int
    input_transform: Matrix  # Bᵀ, n x n
    weight_transform: Matrix  # G, n x r
    output_transform: Matrix  # Aᵀ, m x n

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def error_growth(self) -> float:
        """How much larger the root-mean-square rounding error is than direct convolution's.

        With independent inputs and weights, product j has the variance |Gⱼ|² |Bᵀⱼ|² and a rounding
        error in proportion, which reaches output i through Aᵀᵢⱼ. In 2-D the factors multiply.
        """
        variances = [
            sum(g * g for g in weight_row) * sum(b * b for b in input_row)
            for weight_row, input_row in zip(
                self.weight_transform, self.input_transform, strict=True
            )
        ]
        total = sum(
            a * a * variance
            for row in self.output_transform
            for a, variance in zip(row, variances, strict=True)
        )
        return sqrt(total / (self.outputs * self.taps))


def default_points(count: int) -> tuple[Fraction, ...]:
    """`count` finite points of low error: 0, then pairs ±p."""
    pairs = count // 2
    magnitudes = [Fraction(text) for text in _PAIRS.get(min(pairs, 3), ())]
    for base in range(3, pairs + 1):
        magnitudes += [Fraction(base), Fraction(1, base)]
    return (Fraction(0), *(sign * p for p in magnitudes for sign in (1, -1)))[:count]


@cache
def cook_toom(outputs: int, taps: int, points: tuple[Fraction, ...] | None = None) -> Filtering:
    """F(outputs, taps) on `points` and infinity."""
    size = outputs + taps - 1
    if min(outputs, taps) < 1:
        raise ValueError(f"F({outputs},{taps}) needs at least one output and one tap")
    if points is None:
        points = default_points(size - 1)
    if len(points) != size - 1 or len(set(points)) != len(points):
        raise ValueError(f"F({outputs},{taps}) needs {size - 1} different points, not {points}")

    others = [[q for q in points if q != p] for p in points]
    denominators = [prod(p - q for q in rest) for p, rest in zip(points, others, strict=True)]
    return Filtering(
        outputs,
        taps,
        input_transform=tuple(_with_roots(roots, size) for roots in (*others, points)),
        weight_transform=tuple(
            tuple(power / denominator for power in row)
            for row, denominator in zip(_evaluation(points, taps), (*denominators, 1), strict=True)
        ),
        output_transform=transposed(_evaluation(points, outputs)),
    )


def transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


def _evaluation(points: Sequence[Fraction], length: int) -> Matrix:
    """Takes `length` coefficients to the polynomial's values at `points` and at infinity."""
    at_infinity = tuple(Fraction(power == length - 1) for power in range(length))
    return (*(tuple(p**power for power in range(length)) for p in points), at_infinity)


def _with_roots(roots: Sequence[Fraction], length: int) -> tuple[Fraction, ...]:
    """The first `length` coefficients of the product of (x - root), lowest power first."""
    coefficients = [Fraction(1)] + [Fraction(0)] * (length - 1)
    for root in roots:
        shifted = [Fraction(0), *coefficients[:-1]]
        coefficients = [high - root * low for high, low in zip(shifted, coefficients, strict=True)]
    return tuple(coefficients)
