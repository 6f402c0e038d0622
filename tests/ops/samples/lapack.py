import numpy as np
from ops.samples import Sample, normal

import wingrad as wg


def named(name, *arguments, **options):
    return lambda m, *tensors: getattr(m.linalg, name)(*tensors, *arguments, **options)


def svd(m, a):
    """Squares, as the vectors' signs are open."""
    u, s, vh = m.linalg.svd(a, full_matrices=False)
    return u.square(), s, vh.square()


def eigh(m, a):
    values, vectors = m.linalg.eigh(a + a.mT)
    return values, vectors.square(), m.linalg.eigvalsh(a + a.mT, "U")


def substitute(m, a, b):
    solve = m.linalg.solve_triangular
    return solve(a, b, upper=True), solve(a, b.mT, upper=False, left=False, unitriangular=True)


def well_posed(call):
    """With full rank and distinct values, also where a test tiles the input to other sizes."""

    def shifted(m, a, *others):
        steps = m.arange(1, a.shape[-1] + 1, dtype=a.dtype)
        return call(m, a / 4 + m.eye(*a.shape[-2:], dtype=a.dtype) * steps.sqrt(), *others)

    return shifted


SQUARE, TALL = normal(2, 3, 3), normal(2, 4, 3)
SINGULAR = np.array([[1.0, 2], [2, 4]])
SAMPLES = [
    Sample(name, well_posed(call), *inputs, tolerance=2e-5)
    for name, call, *inputs in [
        ("solve", named("solve"), SQUARE, normal(2, 3, 2)),
        ("solve_triangular", substitute, SQUARE, normal(2, 3, 2)),
        ("det", lambda m, a: (m.linalg.det(a), m.linalg.slogdet(a)[1]), SQUARE),
        ("cholesky", lambda m, a: m.linalg.cholesky(a @ a.mT), SQUARE),
        ("qr", lambda m, a: (*m.linalg.qr(a), *m.linalg.qr(a.mT)), TALL),
        ("svd", lambda m, a: (*svd(m, a), *svd(m, a.mT), m.linalg.svdvals(a)), TALL),
        ("eigh", eigh, TALL[:, :3]),
        ("pinv", named("pinv"), TALL),
        ("matrix_exp", named("matrix_exp"), normal(2, 3, 3)),
    ]
]

for name, call, inputs, error, match in [
    ("singular", named("inv"), (SINGULAR,), wg.linalg.LinAlgError, "singular: column 2"),
    ("indefinite", named("cholesky"), (-np.abs(SQUARE),), wg.linalg.LinAlgError, r"matrix \[0\]"),
    ("nan", named("svd"), (SQUARE * np.nan,), wg.linalg.LinAlgError, "NaN"),
    ("oblong", named("det"), (TALL,), wg.ShapeError, "square, not 4 by 3"),
    ("vector", named("qr"), (normal(3),), wg.ShapeError, "matrix"),
    ("half", named("eigh"), (SQUARE.astype("f2"),), wg.DTypeError, "float16"),
    ("equations", named("solve"), (SQUARE, TALL), wg.ShapeError, "3 equations and 4"),
]:
    SAMPLES.append(Sample(f"bad_{name}", call, *inputs, error=error, match=match))
