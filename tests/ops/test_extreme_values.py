"""Special functions and statistics at the values and sizes that samples leave out."""

import math
from operator import attrgetter

import mpmath
import numpy as np
import pytest
import torch

import wingrad as wg

SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 1e-40, 1e30, math.inf, -math.inf, math.nan]


def both_signs(low, high):
    sizes = np.geomspace(low, high, 40)
    return np.concatenate([-sizes, sizes])


def ndtri(p):
    start = torch.special.ndtri(torch.tensor(float(p), dtype=torch.float64)).item()
    return mpmath.findroot(lambda y: mpmath.log(mpmath.ncdf(y) / p), (start, start + 1e-9))


# The function to many digits, where to try it, and the size below which the error is absolute.
EXACT = {
    "erfc": (mpmath.erfc, both_signs(1e-3, 26), 0),
    "erfinv": (mpmath.erfinv, [*both_signs(1e-30, 0.99), *(1 - np.geomspace(1e-16, 0.9, 40))], 0),
    "lgamma": (lambda x: mpmath.loggamma(x).real, both_signs(1e-20, 1e4 + 0.3), 10),
    "digamma": (mpmath.digamma, both_signs(1e-9, 1e4 + 0.3), 1),
    "i0": (lambda x: mpmath.besseli(0, x), both_signs(1e-2, 80), 0),
    "special.i1e": (lambda x: mpmath.besseli(1, x) / mpmath.exp(abs(x)), both_signs(1e-3, 1e4), 0),
    "special.erfcx": (
        lambda x: mpmath.erfc(x) * mpmath.exp(x * x),
        np.geomspace(1, 1e6, 50) - 9,
        0,
    ),
    "special.log_ndtr": (lambda x: mpmath.log(mpmath.ncdf(x)), 4 - np.geomspace(1, 1e6, 50), 0),
    "special.ndtri": (ndtri, 0.99 * np.geomspace(1e-150, 1, 20) ** [[2], [0.2], [0.01]], 0),
}


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-14)])
@pytest.mark.parametrize("name", EXACT)
def test_a_special_function_has_nearly_all_its_digits(name, dtype, tolerance, device):
    exact, points, floor = EXACT[name]
    points = np.ravel(points).astype(dtype)
    points = points[points != 0]
    with mpmath.workdps(40):
        expected = [float(exact(mpmath.mpf(x))) for x in points.tolist()]
    actual = attrgetter(name)(wg)(wg.tensor(points)).numpy()
    np.testing.assert_allclose(
        actual, expected, tolerance, floor * tolerance + np.finfo(dtype).tiny
    )


def assert_same(call, *arrays):
    ours, theirs = (call(m, *map(m.tensor, arrays)) for m in (wg, torch))
    for a, b in zip(*(x if isinstance(x, tuple) else [x] for x in (ours, theirs)), strict=True):
        np.testing.assert_allclose(
            a.numpy(), b.numpy(), 2e-3 if a.dtype is wg.half else 2e-5, 1e-44
        )
        assert a.numpy().dtype == b.numpy().dtype


UNARY = "erfc erfinv lgamma digamma exp2 logit frexp sgn special.entr special.ndtri special.i0e"
UNARY += " special.erfcx special.log_ndtr"


@pytest.mark.parametrize("name", UNARY.split())
def test_zeros_poles_and_infinities(name):
    assert_same(lambda m, x: attrgetter(name)(m)(x), np.float32(SPECIAL))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("name", ["hypot", "logaddexp", "xlogy", "fmin", "copysign", "heaviside"])
def test_each_pair_of_them(name, dtype):
    with np.errstate(over="ignore"):
        values = np.array(SPECIAL, dtype)
    assert_same(lambda m, a, b: getattr(m, name)(a, b), values[:, None], values)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_of_two_are_exact_over_the_whole_range(dtype, device):
    limits = np.finfo(dtype)
    powers = np.ldexp(dtype(1), np.arange(limits.minexp - limits.nmant, limits.maxexp))
    values = np.concatenate([powers, -np.nextafter(powers, dtype(0)), [limits.max]])
    parts = wg.frexp(wg.tensor(values))
    np.testing.assert_array_equal([part.numpy() for part in parts], np.frexp(values))
    np.testing.assert_array_equal(wg.ldexp(*parts).numpy(), values)


@pytest.mark.parametrize(
    "call",
    [
        lambda m, x: x.cummax(1),
        lambda m, x: x.cummin(1),
        lambda m, x: (x.median(1).values, x.nanmedian(1).values, x.median(), x.nanmedian()),
        lambda m, x: (x.quantile(0.3, 1), x.nanquantile(0.3, 1, interpolation="higher")),
        lambda m, x: (x.nansum(1), x.nanmean(1)),
    ],
)
def test_lines_with_nan(call, device):
    nan = math.nan
    assert_same(call, np.float32([[2, nan, 1, 5, nan], [nan] * 5, [3, 3, -1, 4, 4]]))


def test_logcumsumexp_keeps_what_a_later_term_dwarfs(device):
    x = wg.tensor([-math.inf, -math.inf, -1000, -1000, 1000], requires_grad=True)
    y = x.logcumsumexp(0)
    y[2:].sum().backward()
    assert y.tolist() == pytest.approx([-math.inf, -math.inf, -1000, math.log(2) - 1000, 1000])
    assert x.grad.tolist() == pytest.approx([0, 0, 1.5, 0.5, 1])


def test_logaddexp_is_curved_at_a_tie():
    x = wg.zeros((), requires_grad=True)
    (slope,) = wg.autograd.grad(wg.logaddexp(x, wg.zeros(())), x, create_graph=True)
    assert (slope.item(), wg.autograd.grad(slope, x)[0].item()) == (0.5, 0.25)


@pytest.mark.slow
def test_euclids_longest_case(device):
    a, b = 1, 1
    while a + b < 2**63:
        a, b = b, a + b
    divisor = wg.function(wg.gcd)(wg.tensor([a, -6]), wg.tensor([b, -4]))
    assert divisor.tolist() == [1, 2]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.cummax(0).indices,
        lambda x: x.logcumsumexp(0),
        lambda x: x.median(0).values + x.quantile(0.25, 0) + x.round().mode(0).values,
        lambda x: x.erfinv_().mul_(2).erfc_(),
    ],
)
def test_a_trace_serves_other_sizes(function):
    traced = wg.function(function)
    for length in (5, 9, 70):
        x = wg.rand(length, 3)
        assert traced(x.clone()).allclose(function(x), atol=1e-6)
