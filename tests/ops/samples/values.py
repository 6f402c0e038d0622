"""Special functions, statistics and scans. tests/conformance has PyTorch's samples of them."""

from operator import attrgetter

from ops.samples import Sample, integers, normal, uniform

import wingrad as wg


def each(names, *options):
    return lambda m, *xs: [attrgetter(name)(m)(*xs, *options) for name in names.split()]


def shifted_digamma(m, x):
    """For a small argument, PyTorch's derivative has only nine digits."""
    return ((x.double() + 100).digamma() - sum(1 / (x.double() + k) for k in range(100))).to(
        x.dtype
    )


X, Y, P = normal(5, 3), normal(5, 3), uniform(0.05, 0.95, 5, 3)
LABELS = integers(0, 3, 7, 2)

SAMPLES = [
    Sample("erfc", each("erfc special.erfcx special.log_ndtr"), X),
    Sample("erfinv", each("erfinv special.ndtri"), P),
    Sample(
        "lgamma", each("lgamma"), P * 0.5 + integers(-3, 12, 5, 3) + 0.2, order=1, tolerance=1e-5
    ),
    Sample("digamma", each("digamma"), P * 4 + 0.5, oracle=shifted_digamma),
    Sample("bessel", each("i0 special.i1e"), X * 2, order=1, tolerance=1e-5),
    Sample("one_operand", each("exp2 sinc logit special.entr"), P),
    Sample("two_operands", each("hypot logaddexp copysign fmax"), X, Y),
    Sample("frexp", lambda m, x: m.ldexp(*m.frexp(x)), X * 100, order=0),
    Sample("gcd", each("gcd lcm"), integers(-9, 9, 8, dtype="i1"), integers(0, 9, 8, dtype="i1")),
    Sample("cummax", each("cummax cummin", 0), X),
    Sample("cummax_ties", each("cummax mode", 0), LABELS),
    Sample("logcumsumexp", each("logcumsumexp", 0), X * 3),
    Sample("median", lambda m, x: (x.median(), x.median(0), x.kthvalue(1, 0)), X),
    Sample("quantile", lambda m, x: x.quantile(x.new_tensor([0.1, 0.6]), 0), X),
    Sample("moments", lambda m, x: (x.nanmean(0), x.T.cov(), x.renorm(2, 0, 1.5)), X),
    Sample("calculus", lambda m, x: (m.trapezoid(x, dim=0), m.gradient(x, edge_order=2)), X),
]

for name, call, inputs, error, match in [
    ("order", lambda m, x: x.polygamma(-1), (X,), wg.ArgumentError, "from 0 to 100, not -1"),
    ("gcd", each("gcd"), (X, Y), wg.DTypeError, "must be integer"),
    ("rank", each("kthvalue", 4), (X,), wg.ArgumentError, "from 1 to 3, not 4"),
    ("empty", each("median", 0), (X[:0],), wg.IndexingError, "dimension 0 is empty"),
    ("level", each("quantile", 50), (X,), wg.ArgumentError, "from 0 to 1, not 50"),
    ("levels", each("quantile"), (X, P[0] + 1), wg.ArgumentError, "from 0 to 1"),
    ("points", each("trapezoid"), (X, P[:, 0]), wg.ShapeError, "each of 3 samples"),
    ("weights", lambda m, x: x.cov(fweights=x[0]), (X,), wg.DTypeError, "fweights .* integer"),
    ("rate", each("poisson"), (-P,), wg.ArgumentError, "rate must be from 0"),
]:
    SAMPLES.append(Sample(f"bad_{name}", call, *inputs, error=error, match=match))
