import numpy as np
from ops.samples import Sample, booleans, integers, normal

from wingrad.errors import ArgumentError, DTypeError, IndexingError, ShapeError

X = normal(3, 4, 5)
INDEX = integers(0, 4, 3, 6, 2)  # for dimension 1 of X, with repeats
DISTINCT = normal(3, 4, 5).argsort(1)[:, :2]
ROWS = np.array([2, 0, 2, 3])
TIES = np.array([[1, 3, np.nan, 3, 1, -np.inf, np.nan], [0, 0, 0, 2, 2, 0, np.inf]])


def assigned(x, key, value):
    x[key] = value
    return x


def scatter_reduce(reduce, include_self):
    def call(m, x, index, src):
        return x.scatter_reduce(1, index, src, reduce, include_self=include_self)

    name = f"scatter_{reduce}_{'with' if include_self else 'without'}_self"
    yield Sample(name, call, X, INDEX, normal(3, 6, 2))
    yield Sample(
        f"{name}_integers", call, integers(-9, 9, 3, 4, 5), INDEX, integers(-9, 9, 3, 6, 2)
    )


def one_hot(m, *arguments):
    return m.nn.functional.one_hot(*arguments)


REFUSED = {
    "too_many": (lambda m, x, i: x[0, 0, 0, 0], IndexingError, "too many"),
    "two_ellipses": (lambda m, x, i: x[..., 0, ...], IndexingError, "only one"),
    "float_index": (lambda m, x, i: x[x], IndexingError, "not float32"),
    "text_index": (lambda m, x, i: x["a"], IndexingError, "not str"),
    "float_bound": (lambda m, x, i: x[:1.5], DTypeError, "integer"),
    "negative_step": (lambda m, x, i: x[::-1], ArgumentError, "flip"),
    "mask_shape": (lambda m, x, i: x[x[0] > 0], IndexingError, r"\(3, 4\), not \(4, 5\)"),
    "index_shapes": (lambda m, x, i: x[[0, 1], [0, 1, 2]], IndexingError, "broadcast"),
    "value_shape": (lambda m, x, i: assigned(x, 0, x), ShapeError, "does not stretch"),
    "masked_value_shape": (lambda m, x, i: assigned(x, x > 9, x[0, 0]), ShapeError, "stretch"),
    "select_negative": (lambda m, x, i: x.index_select(1, -i), IndexingError, "index -3 .* size 4"),
    "select_past_end": (lambda m, x, i: x.index_select(0, i), IndexingError, "index 3 .* size 3"),
    "select_matrix": (lambda m, x, i: x.index_select(1, i[None]), IndexingError, "vector"),
    "select_floats": (lambda m, x, i: x.index_select(1, i.float()), DTypeError, "integers"),
    "gather_rank": (lambda m, x, i: x.gather(1, i), ShapeError, "as many dimensions"),
    "gather_large": (lambda m, x, i: x.gather(1, i.view(4, 1, 1)), ShapeError, "no larger"),
    "scatter_short": (lambda m, x, i: x[0, 0].scatter(0, i, x[:, 0, 0]), ShapeError, "no smaller"),
    "scatter_dtype": (lambda m, x, i: x[0, 0].scatter(0, i, i), DTypeError, "one dtype"),
    "scatter_past_end": (lambda m, x, i: x[:, 0, 0].scatter(0, i, 1), IndexingError, "size 3"),
    "scatter_median": (lambda m, x, i: x.scatter_reduce(0, i, x, "mid"), ArgumentError, "mid"),
    "index_add_shape": (lambda m, x, i: x.index_add(1, i, x[:1]), ShapeError, r"\(3, 4, 5\)"),
    "masked_select_dtype": (lambda m, x, i: x.masked_select(x), DTypeError, "bool"),
    "one_hot_label": (lambda m, x, i: one_hot(m, i, 3), IndexingError, "label 3"),
    "one_hot_floats": (lambda m, x, i: one_hot(m, x, 3), DTypeError, "integers"),
    "negative_repeats": (lambda m, x, i: x.repeat_interleave(i - 1, 1), ArgumentError, "negative"),
    "topk_too_many": (lambda m, x, i: x.topk(6), ArgumentError, "from 0 to 5"),
}

SAMPLES = [
    Sample("slices", lambda m, x: (x[1], x[:, 1:, ::2], x[..., None, -1], x[0, 1, 2], x[2:1]), X),
    Sample("tensors", lambda m, x, i: (x[:, i], x[0, i, i], x[[[0], [1]], :, -i]), X, ROWS),
    Sample("mask", lambda m, x, mask: x[:, mask], X, booleans(4, 5), symbolic=False),
    Sample("assign_slice", lambda m, x, v: assigned(x, np.s_[:, 1::2], v), X, normal(2, 1)),
    Sample("assign_tensors", lambda m, x, v: assigned(x, np.s_[1:, [3, 0]], v), X, normal(2, 5)),
    Sample(
        "assign_repeats",
        lambda m, x, v: assigned(x, ([0, 0],), v),
        X,
        normal(2, 4, 5),
        oracle=lambda m, x, v: assigned(x, 0, v[1]),
        symbolic=[0],
    ),
    Sample("assign_to_mask", lambda m, x, v: assigned(x, x > 0, v), X, normal()),
    Sample("assign_rows_to_mask", lambda m, x, v: assigned(x, x[..., 0] > 0, v), X, normal(5)),
    Sample("assign_casts", lambda m, x: assigned(x, 1, 2.7), integers(0, 9, 3)),
    Sample(
        "index_put",
        lambda m, x, i, v: x.index_put_((i % 3, i), v, accumulate=True),
        X,
        ROWS,
        normal(4, 5),
    ),
    Sample(
        "index_select", lambda m, x, i: (x.index_select(1, i), m.index_select(x, -1, i[0])), X, ROWS
    ),
    Sample("index_select_nothing", lambda m, x, i: x.index_select(1, i[:0]), X, ROWS),
    Sample(
        "index_add", lambda m, x, i, s: x.index_add_(1, i, s, alpha=2), X, ROWS, normal(3, 4, 5)
    ),
    Sample("gather", lambda m, x, i: m.gather(x, -2, i), X, INDEX),
    Sample("gather_scalar", lambda m, x, i: x.gather(0, i), normal(), np.array(0)),
    Sample(
        "take_along_dim",
        lambda m, x, i: (m.take_along_dim(x, i[..., :1], 1), x.take_along_dim(i)),
        X,
        INDEX,
    ),
    Sample("scatter", lambda m, x, i, s: m.scatter(x, 1, i, s), X, DISTINCT, normal(3, 2, 5)),
    Sample(
        "scatter_larger_source",
        lambda m, x, i, s: x.scatter(1, i, s),
        X,
        DISTINCT,
        normal(3, 3, 6),
        oracle=lambda m, x, i, s: x.scatter(1, i, s[:, :2, :5]),
    ),
    Sample("scatter_number", lambda m, x, i: x.scatter_(1, i, value=0.5), X, INDEX),
    Sample("scatter_add", lambda m, x, i, s: x.scatter_add_(1, i, s), X, INDEX, normal(3, 6, 2)),
    *(
        sample
        for reduce in ("sum", "prod", "mean", "amax", "amin")
        for include_self in (True, False)
        for sample in scatter_reduce(reduce, include_self)
    ),
    Sample(
        "scatter_amax_ties",
        lambda m, x, i: x.scatter_reduce(0, i, x, "amax"),
        np.ones(4),
        ROWS,
        smooth=False,
    ),
    Sample("one_hot", lambda m, i: one_hot(m, i, 6), INDEX),
    Sample("one_hot_counts_classes", one_hot, ROWS, symbolic=False),
    Sample(
        "nonzero",
        lambda m, x: (x.nonzero(), m.nonzero(x, as_tuple=True), x[0, 0].nonzero()),
        integers(0, 2, 3, 4),
        symbolic=False,
    ),
    Sample(
        "masked_select",
        lambda m, x, mask: m.masked_select(x, mask),
        X,
        booleans(4, 1),
        symbolic=False,
    ),
    Sample(
        "repeat_interleave", lambda m, x: (x.repeat_interleave(2), m.repeat_interleave(x, 3, 1)), X
    ),
    Sample(
        "repeat_interleave_counts",
        lambda m, x, i: x.repeat_interleave(i, 1),
        X,
        ROWS,
        symbolic=False,
    ),
    Sample("sort", lambda m, x: (x.sort(), m.sort(x, 0, descending=True), x.argsort(1)), X),
    Sample(
        "sort_ties",
        lambda m, x: (x.sort(stable=True), x.sort(descending=True, stable=True)),
        TIES,
        smooth=False,
    ),
    Sample(
        "sort_unsigned",
        lambda m, x: x.sort(descending=True, stable=True),
        integers(0, 4, 40, dtype=np.uint8),
    ),
    Sample("sort_scalar", lambda m, x: (x.sort(), x.topk(1)), normal()),
    Sample("topk", lambda m, x: (x.topk(2), m.topk(x, 3, 1, largest=False), x.topk(0).values), X),
    Sample("topk_nan", lambda m, x: x.topk(3).values, TIES, order=0),
    *(
        Sample(name, call, X, ROWS, error=kind, match=text)
        for name, (call, kind, text) in REFUSED.items()
    ),
]
