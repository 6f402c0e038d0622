import numpy as np
from ops.samples import Sample, normal

import wingrad as wg
from wingrad.core.dispatch import apply
from wingrad.ops.grouped import GROUPED_MATMUL, GROUPED_OUTER

ENDS = np.array([2, 2, 6])  # an empty group, and a last row in none
ROWS = slice(0, 2), slice(2, 2), slice(2, 6)


def products(m, x, weights, ends):
    parts = [x[rows] @ weight for rows, weight in zip(ROWS, weights, strict=True)]
    return m.cat([*parts, x.new_zeros(1, weights.shape[2])])


def sums(m, x, y, ends):
    return m.stack([x[rows].T @ y[rows] for rows in ROWS])


def applying(op):
    return lambda m, *inputs: apply(op, *inputs)


MATMUL, OUTER, X = applying(GROUPED_MATMUL), applying(GROUPED_OUTER), normal(7, 4)
SAMPLES = [
    Sample("matmul", MATMUL, X, normal(3, 4, 5), ENDS, oracle=products),
    Sample("outer", OUTER, X, normal(7, 5), ENDS, oracle=sums),
    Sample("groups", MATMUL, X, normal(2, 4, 5), ENDS, error=wg.ShapeError, match="groups"),
    Sample("rows", OUTER, X, normal(6, 5), ENDS, error=wg.ShapeError, match="as many rows"),
    Sample("ends", OUTER, X, X, normal(3), error=wg.DTypeError, match="int64"),
]
