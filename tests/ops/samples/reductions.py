import numpy as np
from ops.samples import Sample, booleans, integers, normal, uniform

import wingrad as wg


def method(name, *arguments, **options):
    return lambda m, x: getattr(x, name)(*arguments, **options)


X = normal(3, 4, 5)
TIES = np.array([[1.0, 3, 3, 1], [2, 2, 2, 2]])
NANS = np.array([[1.0, np.nan, 3, np.nan], [-np.inf, 0, np.inf, 1]])
ZEROS = np.array([[2.0, 0, 3, 0.5], [0, 2, 0, 3], [1, 2, 3, 0], [0, 0, 0, 0]])
BYTES = integers(0, 256, 3, 4, dtype=np.uint8)

SAMPLES = []
for name in [
    "sum",
    "mean",
    "prod",
    "amax",
    "amin",
    "max",
    "min",
    "argmax",
    "argmin",
    "var",
    "std",
    "any",
    "all",
    "norm",
    "logsumexp",
]:
    whole = method(name, (0, 1, 2)) if name == "logsumexp" else method(name)
    SAMPLES += [
        Sample(name, whole, uniform(0.7, 1.4, 3, 4, 5)),
        Sample(f"{name}_first", method(name, dim=0), X),
        Sample(f"{name}_last", method(name, dim=-1, keepdim=True), X),
        Sample(f"{name}_nan", method(name, dim=1), NANS, order=0),
        Sample(f"{name}_empty_batch", method(name, dim=1), normal(0, 3)),
        Sample(f"{name}_half", method(name, dim=1), X.astype("f2")),
        Sample(f"{name}_bad_dim", method(name, dim=3), X, error=wg.IndexingError, match="-3, 2"),
    ]
    if name not in ("var", "std"):
        SAMPLES.append(Sample(f"{name}_of_scalar", method(name, dim=0), normal()))
for name in ["sum", "mean", "amax", "amin", "var", "std", "any", "all", "norm", "logsumexp"]:
    SAMPLES += [
        Sample(f"{name}_axes", method(name, dim=(2, 0)), X),
        Sample(f"{name}_axes_kept", method(name, dim=[0, -1], keepdim=True), X),
        Sample(f"{name}_twice", method(name, dim=(0, -3)), X, error=wg.ArgumentError),
    ]
for name in ["sum", "mean", "prod", "any", "all", "norm", "logsumexp", "cumsum", "cumprod"]:
    SAMPLES.append(Sample(f"{name}_empty", method(name, dim=1), normal(3, 0), smooth=False))
for name in [
    "sum",
    "prod",
    "amax",
    "max",
    "argmin",
    "any",
    "all",
    "cumsum",
    "cumprod",
    "count_nonzero",
    "logsumexp",
]:
    SAMPLES += [
        Sample(f"{name}_bytes", method(name, dim=1), BYTES // 8),
        Sample(f"{name}_bool", method(name.replace("argmin", "min"), dim=0), booleans(2, 6)),
    ]
for name in ["amax", "amin", "max", "min", "argmax", "argmin"]:
    SAMPLES += [
        Sample(f"{name}_ties", method(name), TIES, smooth=False),
        Sample(f"{name}_ties_along", method(name, 1), TIES, smooth=False),
        Sample(
            f"{name}_of_none", method(name, 1), normal(3, 0), error=wg.ShapeError, match="empty"
        ),
    ]
for name in ("cumsum", "cumprod"):
    SAMPLES += [
        Sample(name, method(name, 1), X),
        Sample(f"{name}_first", method(name, 0), X),
        Sample(f"{name}_of_scalar", method(name, 0), normal()),
        Sample(f"{name}_zeros", method(name, 1), ZEROS),
    ]
for p in (0, 0.5, 1, 2, 3, -1, np.inf, -np.inf):
    SAMPLES += [
        Sample(f"norm_{p}", method("norm", p, 1), X + np.sign(X) / 4, order=2 if p else 0),
        Sample(f"norm_{p}_zeros", method("norm", p, 1), ZEROS, smooth=False, order=int(p > 0)),
    ]

SAMPLES += [
    Sample("sum_no_axes", lambda m, x: (x.sum(()), x.any(()), x.sum(None, True)), X),
    Sample("sum_dtype", lambda m, x: (x.sum(dtype=m.uint8), x.mean(0, dtype=m.float64)), BYTES),
    Sample("prod_zeros", method("prod", 1), ZEROS),
    Sample("argmax_kept", method("argmax", keepdim=True), X),
    Sample("max_of_two", lambda m, a, b: (m.max(a, b), a.min(b)), X, normal(5)),
    Sample("max_fields", lambda m, x: (x.max(1).values, m.min(x, 1).indices), X),
    Sample("var_biased", lambda m, x: (x.var(1, False), x.std(unbiased=False), x.var(False)), X),
    Sample("var_correction", lambda m, x: (x.var(1, correction=0), x.std(correction=2.5)), X),
    Sample("var_far_from_zero", method("var"), integers(0, 8, 64) + 1e4),
    Sample("std_constant", method("std", 1), TIES, smooth=False),
    Sample("mean_half_large", method("mean"), np.full(100, 6e4, "f2")),
    Sample("logsumexp_large", method("logsumexp", 1), [[1e3, 1e3], [-1e3, -np.inf]], order=0),
    Sample("logsumexp_masked", method("logsumexp", 0), [-np.inf, -np.inf], order=0),
    Sample("mean_integers", method("mean"), BYTES, error=wg.DTypeError, match="float"),
    Sample("norm_unknown", method("norm", "max"), X[0], error=wg.ArgumentError, match="fro"),
    Sample("var_both", method("var", unbiased=True, correction=0), X, error=wg.ArgumentError),
]
