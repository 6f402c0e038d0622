import operator

import numpy as np
from ops.samples import Sample, booleans, integers, normal, uniform

import wingrad as wg

SPECIAL = np.array([0.0, -0.0, 1.0, -1.0, 0.5, 2.5, np.inf, -np.inf, np.nan])
TIES = np.array([0.0, 1.0, 2.0, -1.0]), np.array([0.0, 1.0, 1.0, 3.0])


def named(name):
    return lambda m, *tensors: getattr(m, name)(*tensors)


def both_ways(function, number):
    return lambda m, x: (function(x, number), function(number, x))


def with_operator(function):
    return lambda m, a, b: function(a, b)


def nonzero(*shape, dtype=np.int64):
    return (integers(1, 6, *shape) * (integers(0, 2, *shape) * 2 - 1)).astype(dtype)


SAMPLES = []

for name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]:
    function = getattr(operator, name)
    a, b = uniform(0.5, 3, 3, 1, 4), uniform(0.5, 2, 2, 4)
    # PyTorch has no gradient for floor division, nor for a number modulo a tensor.
    order = 0 if name == "floordiv" else 2
    SAMPLES += [
        Sample(name, with_operator(function), a, b, order=order),
        Sample(f"{name}_number", both_ways(function, 1.7), b, order=0 if name == "mod" else order),
        Sample(f"{name}_scalar", with_operator(function), a, np.array(1.3), order=order),
        Sample(f"{name}_empty", with_operator(function), normal(0, 4), b[0], order=order),
        Sample(f"{name}_integers", with_operator(function), nonzero(3, 4), nonzero(4)),
        Sample(f"{name}_int8", both_ways(function, 3), nonzero(3, 4, dtype=np.int8)),
        Sample(f"{name}_half", with_operator(function), a.astype("f2"), b.astype("f2")),
        Sample(f"{name}_in_place", with_operator(getattr(operator, f"i{name}")), b, a[0], order=0),
    ]

for name in [
    "add",
    "sub",
    "mul",
    "div",
    "atan2",
    "maximum",
    "minimum",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
]:
    SAMPLES.append(Sample(f"{name}_special", named(name), SPECIAL[:, None], SPECIAL, order=0))
for name in ["atan2", "maximum", "minimum", "fmod", "remainder", "true_divide"]:
    SAMPLES.append(Sample(f"{name}_signed", named(name), normal(3, 4) * 3, normal(4) + 0.1))
# At a bound, PyTorch's clamp passes the gradient on up to 2.13, and less of it since.
for name, oracle in {
    "maximum": None,
    "minimum": None,
    "clamp_min": lambda m, a, b: m.where(a >= b, a, b),
    "clamp_max": lambda m, a, b: m.where(a <= b, a, b),
}.items():
    SAMPLES.append(Sample(f"{name}_ties", named(name), *TIES, oracle=oracle, smooth=False))
for name, low, high, values in [("at_bounds", 0, 1, TIES[0]), ("special", -1, 1, SPECIAL)]:
    SAMPLES.append(
        Sample(
            f"clamp_{name}",
            lambda m, x, bounds=(low, high): x.clamp(*bounds),
            values,
            oracle=lambda m, x, a=low, b=high: x.where((x >= a) & (x <= b), x.detach().clamp(a, b)),
            smooth=False,
        )
    )
for name in ["eq", "ne", "lt", "le", "gt", "ge"]:
    SAMPLES.append(Sample(f"{name}_number", both_ways(getattr(operator, name), 0.5), nonzero(5)))
for name in ["and_", "or_", "xor", "lshift", "rshift", "iand", "ior", "ixor", "ilshift", "irshift"]:
    shifts = integers(0, 10, 4, dtype=np.int8)
    SAMPLES.append(Sample(name, with_operator(getattr(operator, name)), nonzero(3, 4), shifts))
for name in ["add", "mul", "maximum", "bitwise_and", "bitwise_or", "bitwise_xor"]:
    SAMPLES.append(Sample(f"{name}_bool", named(name), booleans(4, 4), booleans(4)))
for name in ["logical_and", "logical_or", "logical_xor"]:
    SAMPLES.append(Sample(name, named(name), SPECIAL, booleans(2, 9), order=0))

DOMAINS = {
    "exp expm1 sin cos atan sinh cosh asinh erf neg abs square": (-2, 2),
    "sign floor ceil trunc round frac": (-3, 3),
    "log log2 log10 log1p sqrt rsqrt reciprocal": (0.2, 3),
    "tan asin acos atanh": (-0.9, 0.9),
    "acosh": (1.2, 3),
}
for names, domain in DOMAINS.items():
    for name in names.split():
        SAMPLES += [
            Sample(name, named(name), uniform(*domain, 3, 2, 4)),
            Sample(f"{name}_of_scalar", named(name), uniform(*domain)),
            Sample(f"{name}_of_special", named(name), SPECIAL, order=0),
        ]
        if name != "frac":
            SAMPLES.append(Sample(f"{name}_of_integers", named(name), nonzero(5, dtype=np.int16)))
for name in ["isnan", "isinf", "isfinite", "logical_not"]:
    SAMPLES.append(Sample(name, named(name), SPECIAL, order=0))

X, Y, Z, MASK = normal(3, 4), normal(3, 4), uniform(0.5, 2, 4), booleans(3, 4)
BYTES = np.array([0, 44, 200, 255], np.uint8)

SAMPLES += [
    Sample("same_tensor_twice", lambda m, x: x * x + x / (x * x + 1) - x, X),
    Sample("alpha", lambda m, a, b: (m.add(a, b, alpha=2.5), a.sub(b, alpha=-3)), X, Z),
    Sample("alpha_of_number", lambda m, a: a.add(2, alpha=0.5), X),
    Sample("addcmul", lambda m, *xs: m.addcmul(*xs, value=0.3), X, Y, Z),
    Sample("addcdiv", lambda m, *xs: m.addcdiv(*xs, value=-2), X, Y, Z),
    Sample("lerp", lambda m, a, b: [m.lerp(a, b, weight) for weight in (0, 0.3, 0.8, 1)], X, Y),
    Sample("lerp_tensor", named("lerp"), X, Y, uniform(0, 1, 4)),
    Sample("div_floor", lambda m, a, b: m.div(a, b, rounding_mode="floor"), X * 4, Z),
    Sample("div_trunc", lambda m, a, b: m.div(a, b, rounding_mode="trunc"), X * 4, Z),
    Sample("div_trunc_integers", lambda m, a: a.div(-2, rounding_mode="trunc"), nonzero(9)),
    Sample("fmod_integers", named("fmod"), nonzero(9), nonzero(9)),
    Sample("pow_of_negatives", lambda m, x: (x**2, x**3, x**-1, x**0, x**1), X),
    Sample("pow_at_zero", lambda m, x: (x**0, x**1, x**2), np.zeros(2)),
    Sample("pow_of_zeros", named("pow"), np.zeros(4), [0.0, 1, 2, 0.5], smooth=False),
    Sample("pow_to_zero", named("pow"), Z, np.zeros(4)),
    Sample("abs_at_zero", named("abs"), TIES[0], smooth=False),
    Sample("atan2_at_zero", named("atan2"), *TIES, smooth=False),
    Sample("round_decimals", lambda m, x: (x.round(decimals=2), m.round(x, decimals=-1)), X * 30),
    Sample("invert", lambda m, a, b: (~a, ~b, +a, abs(a), -a), nonzero(3), booleans(3)),
    Sample("bytes_wrap", lambda m, x: (x + 300, x - 1, x * -1, x & -2, x / 300), BYTES),
    Sample("half_times_large", lambda m, x: (x * 1e5, x / 1e-5), (Z / 100).astype("f2")),
    Sample("clamp", lambda m, x: (x.clamp(-0.5, 0.7), m.clamp(x, min=0), m.clip(x, max=0.1)), X),
    Sample("clamp_crossed", lambda m, x: x.clamp(1, -1), X),
    Sample("clamp_tensors", named("clamp"), X, -Z / 2, Z / 2),
    Sample("clamp_integers", lambda m, x: (x.clamp(-2, 2), x.clamp(max=0.5)), nonzero(9)),
    Sample("where", named("where"), MASK, X, Z),
    Sample("where_method", lambda m, c, a, b: a.where(c, b), MASK, X, Y),
    Sample("where_numbers", lambda m, c: (m.where(c, 1, 0), m.where(c, 1.5, 0)), MASK),
    Sample("where_hides_nan", lambda m, x: m.where(x.isfinite(), x, 0), SPECIAL, smooth=False),
    Sample("where_indices", named("where"), MASK, symbolic=False),
    Sample("masked_fill", lambda m, x, c: x.masked_fill(c, -np.inf), X, MASK[0], smooth=False),
    Sample("masked_fill_tensor", lambda m, x, c, v: x.masked_fill(c, v), X, MASK, normal()),
    Sample("masked_fill_integers", lambda m, x, c: x.masked_fill(c, 2.7), nonzero(3, 4), MASK),
    Sample("nan_to_num", named("nan_to_num"), SPECIAL, smooth=False),
    Sample("nan_to_num_values", lambda m, x: x.nan_to_num(1, 2, 3), SPECIAL, smooth=False),
    Sample("isclose", lambda m, a, b: m.isclose(a, b, 0.3, 0.1), X, Y, order=0),
    Sample(
        "isclose_special",
        lambda m, a, b: (m.isclose(a, b), m.isclose(a, b, equal_nan=True)),
        SPECIAL[:, None],
        SPECIAL,
        order=0,
    ),
    Sample(
        "allclose_and_equal",
        lambda m, x: (m.allclose(x, x * 1.000001), x.allclose(-x), x.equal(x), m.equal(x, x[0])),
        X,
        order=0,
        symbolic=False,
    ),
    Sample("add_", lambda m, a, b: (a.add_(b, alpha=2).sub_(1).mul_(3), a), X, Z),
    Sample("addcmul_", lambda m, a, b, c: a.addcmul_(b, c).addcdiv_(b, c, value=2), X, Y, Z),
    Sample("lerp_", lambda m, a, b: a.lerp_(b, 0.1).div_(2), X, Y),
    Sample("clamp_", lambda m, a, c: a.clamp_(-1, 1).masked_fill_(c, 2).relu_(), X, MASK),
    Sample("copy_", lambda m, a, b: a.copy_(b) * 2, X, Z),
    Sample("copy_casts", lambda m, a, b: a.copy_(b), nonzero(3, 4), Z * 3, order=0),
    Sample("fill_", lambda m, a, b, c: (a.fill_(2), b.zero_(), b.clone().fill_(c)), X, Y, normal()),
    Sample("in_place_narrows", lambda m, a, b: a.add_(b), BYTES, nonzero(4)),
]

for name, call, inputs, error, match in [
    ("shapes", named("add"), (X, normal(3)), wg.ShapeError, r"add of .*\(3, 4\).*\(3,\).*4 and 3"),
    ("operand", lambda m, x: x + "1", (X,), wg.DTypeError, "not str"),
    ("no_tensor", lambda m: m.add(1, 2), (), wg.DTypeError, "tensor"),
    ("list", lambda m: m.exp([1.0]), (), wg.DTypeError, "exp takes tensors"),
    ("bool_sub", named("sub"), (MASK, MASK), wg.DTypeError, "not bool"),
    ("float_and", named("bitwise_and"), (X, Y), wg.DTypeError, "not float32"),
    ("alpha", lambda m, x: x.add(x, alpha=0.5), (BYTES,), wg.DTypeError, "alpha"),
    ("rounding", lambda m, x: x.div(2, rounding_mode="up"), (X,), wg.ArgumentError, "floor"),
    ("floordiv_zero", lambda m, x: x // 0, (BYTES,), wg.ArgumentError, "division by zero"),
    ("mod_zero", lambda m, x: x % x, (BYTES,), wg.ArgumentError, "division by zero"),
    ("negative_power", lambda m, x: x**-1, (nonzero(2),), wg.ArgumentError, "float"),
    ("range", lambda m, x: x // 300, (BYTES,), wg.ArgumentError, "300 is out of range"),
    ("huge", lambda m, x: x + 2**70, (nonzero(2),), wg.ArgumentError, "out of range"),
    ("clamp", named("clamp"), (X,), wg.ArgumentError, "min, max or both"),
    ("condition", named("where"), (X, X, X), wg.DTypeError, "must be bool"),
    ("isclose", named("isclose"), (Z, BYTES), wg.DTypeError, "one dtype"),
    ("grows", lambda m, a, b: a.add_(b), (Z, X), wg.ShapeError, "add_"),
    ("copy_grows", lambda m, a, b: a.copy_(b), (Z, X), wg.ShapeError, "copy_"),
    ("fill_vector", lambda m, a, b: a.fill_(b), (X, Z), wg.ShapeError, "copy_"),
    ("float_into_int", lambda m, x: x.div_(2), (BYTES,), wg.DTypeError, "cannot write"),
]:
    SAMPLES.append(Sample(f"bad_{name}", call, *inputs, error=error, match=match))
