"""The compositions that arrange, place, find or count entries."""

import numpy as np
from ops.samples import Sample, booleans, integers, normal

from wingrad.errors import ArgumentError, DTypeError, IndexingError, ShapeError

X = normal(5, 3, 4)
LABELS = integers(0, 4, 9)
ON_X = {
    "stacks": lambda m, x: (m.hstack([x, x]), m.vstack([x[0, 0], x[1]]), m.dstack([x[..., 0], x])),
    "turns": lambda m, x: (x.rot90(), x.rot90(2, (2, 0)), x.rot90(0), x.ravel(), x.swapaxes(0, 2)),
    "tensor_split": lambda m, x: (x.tensor_split(3), m.tensor_split(x, [3, -3], 2)),
    "meshgrid": lambda m, x: m.meshgrid(x[:, 0, 0], x[0, 0], x[0, 0, 0], indexing="xy"),
    "cartesian_prod": lambda m, x: m.cartesian_prod(x[:, 0, 0], x[0, 0]),
    "unfold_apart": lambda m, x: (x.unfold(0, 2, 2), x.unfold(0, 1, 3)),
    "unfold_overlapping": lambda m, x: x.unfold(0, 3, 2).unfold(2, 2, 1).clone(),
    "unfold_written": lambda m, x: (x.unfold(0, 3, 1)[0].mul_(2), x)[1],
    "as_strided": lambda m, x: x.as_strided((2, 3), (20, 2), 1),
    "diagonals": lambda m, x: (x[:, 0, 0].diag(-1), x.diag_embed(1, 0, 2), x[:, 0].diag(1)),
    "block_diag": lambda m, x: m.block_diag(x[:, 0], x[0, 0], x[:, 1].trace()),
    "fill_diagonal": lambda m, x: (x[:, 0].fill_diagonal_(2), x[:, 1, :2].fill_diagonal_(3, True)),
    "diff": lambda m, x: (x.diff(2, 0), m.diff(x, prepend=x[..., :1] * 2), (x > 0).diff(dim=0)),
    "masked_scatter": lambda m, x: x.masked_scatter(x[..., :1] > 0, x * x),
    "scatters": lambda m, x: x.slice_scatter(x[..., :2] * 2, 2, 1, step=2).select_scatter(
        x[0], 0, 1
    ),
    "reshaped_in_place": lambda m, x: (x * x).unsqueeze_(1).transpose_(0, 3).squeeze_(1),
    "searchsorted": lambda m, x: (
        m.searchsorted(x[:, 0].sort().values, x[:, 1].contiguous()),
        m.bucketize(x, x[:, 0, 0].sort().values, right=True),
    ),
}
COUNTING = {
    "unique": lambda m, x: (x.unique(True, True, True), x.unique_consecutive(True, True)),
    "unique_rows": lambda m, x: m.stack([x % 2, x // 2, x], 1).unique(True, True, True, 0),
    "bincount": lambda m, x: (x.bincount(), x.bincount(x / 2, 6)),
    "combinations": lambda m, x: m.combinations(x),
}
REFUSED = {
    "meshgrid_matrix": (lambda m, x: m.meshgrid(x[0]), ShapeError, "takes vectors"),
    "meshgrid_indexing": (lambda m, x: m.meshgrid(x[0, 0], indexing="yx"), ArgumentError, "'xy'"),
    "vsplit_uneven": (lambda m, x: x.vsplit(2), ShapeError, "tensor_split allows"),
    "unfold_long": (lambda m, x: x.unfold(1, 4, 1), ShapeError, "does not fit"),
    "unfold_step": (lambda m, x: x.unfold(1, 2, 0), ArgumentError, "must be positive"),
    "as_strided_gaps": (lambda m, x: x[:, 0].as_strided((2,), (1,)), ArgumentError, "gaps"),
    "as_strided_outside": (lambda m, x: x[0].as_strided((4,), (4,)), ArgumentError, "outside"),
    "as_strided_offset": (lambda m, x: x[1].as_strided((2,), (1,), 0), ArgumentError, "a slice"),
    "diag_batch": (lambda m, x: x.diag(), ShapeError, "diag_embed"),
    "masked_scatter_mask": (lambda m, x: x.masked_scatter(x, x), DTypeError, "bool mask"),
    "masked_scatter_grows": (lambda m, x: x[0].masked_scatter_(x > 0, x), ShapeError, "write a"),
    "put_count": (lambda m, x: x.put(m.tensor([0]), x), IndexingError, "for each index"),
    "select_scatter_shape": (lambda m, x: x.select_scatter(x[0, 0], 0, 1), ShapeError, r"\(3, 4"),
    "searchsorted_rows": (lambda m, x: m.searchsorted(x, x[1:]), ShapeError, "last size"),
    "bincount_floats": (lambda m, x: x.flatten().bincount(), DTypeError, "integers"),
    "histc_range": (lambda m, x: x.histc(3, 2, 1), ArgumentError, "rising range"),
    "view_wider": (lambda m, x: x.view(m.int64), DTypeError, "another width"),
}
SAMPLES = [
    *(Sample(name, call, X, smooth=name != "masked_scatter") for name, call in ON_X.items()),
    *(Sample(name, call, LABELS, symbolic=False) for name, call in COUNTING.items()),
    Sample("histc", lambda m, x: (x.float().histc(4), x.float().histc(3, 1, 2)), LABELS),
    Sample("histogram", lambda m, x: m.histogram(x.float(), 3, density=True), LABELS),
    Sample("isin", lambda m, x: (m.isin(x, x * 2), m.isin(x, 2, invert=True)), LABELS),
    Sample("nonzero_static", lambda m, x: x.nonzero_static(size=9), booleans(4, 3)),
    Sample("triangles", lambda m, x: m.triu_indices(x.shape[0], 4, 1), LABELS),
    Sample(
        "by_index",
        lambda m, x, i: (
            x.index_fill(0, i - 4, 2).index_copy(2, i, x[..., :2] * 3),
            x.put(i, x.take(i - 9), accumulate=True),
        ),
        X,
        np.array([3, 0]),
    ),
    *(
        Sample(name, call, X, error=error, match=match)
        for name, (call, error, match) in REFUSED.items()
    ),
]
