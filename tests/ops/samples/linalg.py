from ops.samples import Sample, integers, normal

import wingrad as wg


def named(name, *arguments):
    return lambda m, *tensors: getattr(m, name)(*tensors, *arguments)


def einsum(equation):
    return lambda m, *tensors: m.einsum(equation, *tensors)


SAMPLES = [
    Sample(f"matmul_{a}_{b}".replace(" ", ""), named("matmul"), normal(*a), normal(*b))
    for a, b in [
        ((3, 4), (4, 5)),
        ((13, 37), (37, 70)),
        ((1, 4), (4, 1)),
        ((4,), (4,)),
        ((4,), (4, 5)),
        ((3, 4), (4,)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4,)),
        ((2, 3, 4), (4, 5)),
        ((3, 4), (2, 4, 5)),
        ((2, 3, 4), (2, 4, 5)),
        ((2, 1, 3, 4), (3, 4, 5)),
        ((0, 4), (4, 5)),
        ((3, 0), (0, 5)),
        ((2, 0, 4), (4, 5)),
    ]
]

for equation, *shapes in [
    ("ij,jk->ik", (3, 4), (4, 5)),
    ("bhqd, bhkd -> bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    ("kj,ji", (3, 4), (4, 5)),
    ("aB", (3, 4)),
    ("ij->", (3, 4)),
    ("ii", (3, 3)),
    ("iji->ji", (3, 2, 3)),
    ("iii,ij->j", (3, 3, 3), (3, 2)),
    ("i,j->ij", (3,), (4,)),
    ("i,i->i", (3,), (3,)),
    (",i", (), (3,)),
    ("ab,cd->ac", (2, 3), (4, 5)),
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    ("a...b,b->...a", (2, 3, 4, 5), (5,)),
    ("...i->i", (2, 3, 4)),
    ("ij,ij->i", (3, 4), (3, 1)),
    ("ij,jk->ki", (3, 0), (0, 2)),
    ("bi,oij,bj->bo", (2, 3), (5, 3, 4), (2, 4)),
]:
    name = f"einsum_{equation}".replace(" ", "")
    SAMPLES.append(Sample(name, einsum(equation), *(normal(*shape) for shape in shapes)))

A, B, INTEGERS = normal(3, 4), normal(4, 5), integers(-9, 9, 3, 3, dtype="i4")
SAMPLES += [
    Sample("transposed", lambda m, a, b: (a @ b.T, a.T @ a, b.T.T @ a.T), A, normal(5, 4)),
    Sample("matmul_integers", named("matmul"), INTEGERS, INTEGERS),
    Sample("matmul_half", named("matmul"), A.astype("f2"), B.astype("f2")),
    Sample("mm", named("mm"), A, B),
    Sample("bmm", named("bmm"), normal(2, 3, 4), normal(2, 4, 5)),
    Sample("dot", named("dot"), normal(4), normal(4)),
    Sample("outer", named("outer"), normal(3), normal(4)),
    Sample("einsum_list", lambda m, a, b: m.einsum("ij,jk", [a, b]), A, B),
    Sample("tril", lambda m, x: (x.tril(), x.tril(-1), m.tril(x, 9)), A),
    Sample("triu", lambda m, x: (x.triu(), x.triu(1), m.triu(x, -1)), normal(2, 4, 3)),
    Sample("triu_bool", named("triu", 1), A > 0),
]

for name, call, inputs, error, match in [
    ("inner", named("matmul"), (A, A), wg.ShapeError, "4 columns .* 3 rows"),
    ("folded", named("matmul"), (normal(2, 3, 4), A), wg.ShapeError, r"\(2, 3, 4\)"),
    ("vector", named("matmul"), (A, normal(3)), wg.ShapeError, r"\(3,\)"),
    ("batch", named("matmul"), (normal(2, 3, 3), normal(3, 3, 3)), wg.ShapeError, "broadcast"),
    ("scalar", named("matmul"), (A, normal()), wg.ShapeError, "scalar"),
    ("dtypes", named("matmul"), (INTEGERS, A), wg.DTypeError, "one dtype"),
    ("mm", named("mm"), (A, normal(4)), wg.ShapeError, "2 dimensions"),
    ("bmm", named("bmm"), (normal(1, 3, 3), normal(2, 3, 3)), wg.ShapeError, "batches"),
    ("tril", named("tril"), (normal(3),), wg.ShapeError, "matrix"),
    ("einsum_count", einsum("ij,jk"), (A,), wg.ArgumentError, "2 operands"),
    ("einsum_rank", einsum("ijk..."), (A,), wg.ShapeError, "label"),
    ("einsum_sizes", einsum("ij,jk"), (A, A), wg.ShapeError, "'j' labels sizes 4 and 3"),
    ("einsum_diagonal", einsum("ii"), (A,), wg.ShapeError, "sizes 3 and 4"),
    ("einsum_output", einsum("ij->k"), (A,), wg.ArgumentError, "output"),
    ("einsum_symbol", einsum("i1"), (A,), wg.ArgumentError, "letters"),
]:
    SAMPLES.append(Sample(f"bad_{name}", call, *inputs, error=error, match=match))
