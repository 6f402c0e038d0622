"""Products of vectors, matrices and tensors, and the distances between points."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

from wingrad import linalg
from wingrad.core.dim import differ, known
from wingrad.core.dtype import Kind, bool_, float64, kind_of_number
from wingrad.core.spec import broadcast_shapes, require_float, require_same_dtype
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.linalg.factorizations import as_matrices, require_choice
from wingrad.ops.inplace import register_in_place
from wingrad.ops.joining import cat
from wingrad.ops.linalg import bmm, dot, mm, outer
from wingrad.ops.promotion import promote, require_tensor
from wingrad.ops.sizes import Sizes, distinct_axes, require_stretches

__all__ = [
    "addbmm",
    "addmm",
    "addmv",
    "addr",
    "baddbmm",
    "cdist",
    "cross",
    "ger",
    "inner",
    "kron",
    "mv",
    "tensordot",
    "vdot",
]

_DIFFERENCES_AT_ONCE = 2**22
_FEW_POINTS = 25  # up to which PyTorch takes differences too


def _scaled(x: Tensor, factor: float) -> Tensor:
    """With the factor 0 even NaN counts as zero, so that `wg.empty` may stand for no addend."""
    if factor == 0:
        return x.masked_fill(x.new_ones((), dtype=bool_), 0)
    if factor == 1 or x.dtype is bool_:
        return x
    if x.dtype.kind is Kind.INTEGER and kind_of_number(factor) is Kind.FLOAT:
        if factor % 1:
            raise DTypeError(f"{factor} cannot scale {x.dtype.name} operands; cast them first")
        factor = int(factor)
    return x * factor


def _added(function: str, input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    try:
        require_same_dtype(require_tensor(input, function)._spec, product._spec)
        require_stretches(input.shape, product.shape)
    except (DTypeError, ShapeError) as error:
        raise type(error)(
            f"{function} cannot add to a product of {product._spec}: {error}"
        ) from None
    return _scaled(product, alpha) + _scaled(input, beta)


@register_method("mv")
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """A matrix times a vector, without broadcasting."""
    if (require_tensor(input, "mv").ndim, require_tensor(vec, "mv").ndim) != (2, 1):
        raise ShapeError(f"mv takes a matrix and a vector, not {input._spec} and {vec._spec}")
    return input @ vec


@register_method("addmm")
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`. With `beta=0`, even NaN in `input` is ignored."""
    return _added("addmm", input, mm(mat1, mat2), beta, alpha)


@register_method("addmv")
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * (mat @ vec)`."""
    return _added("addmv", input, mv(mat, vec), beta, alpha)


@register_method("baddbmm")
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`: an `addmm` for each matrix of a batch."""
    return _added("baddbmm", input, bmm(batch1, batch2), beta, alpha)


@register_method("addbmm")
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`, computed as one product."""
    if {require_tensor(batch, "addbmm").ndim for batch in (batch1, batch2)} != {3}:
        raise ShapeError(f"addbmm takes batches of matrices, not {batch1._spec}, {batch2._spec}")
    return _added("addbmm", input, _contracted(batch1, batch2, (0, 2), (0, 1)), beta, alpha)


@register_method("addr")
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`: an update of rank one."""
    input, product = promote(require_tensor(input, "addr"), outer(vec1, vec2))
    return _added("addr", input, product, beta, alpha)


for _function in (addmm, addmv, baddbmm, addbmm, addr):
    register_in_place(f"{_function.__name__}_", _function)


@register_method("vdot")
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot` with the first vector conjugated, which changes nothing for real ones."""
    return dot(input, other)


@register_method("ger")
def ger(input: Tensor, vec2: Tensor) -> Tensor:
    """The name that BLAS has for `outer`."""
    return outer(input, vec2)


def _contracted(a: Tensor, b: Tensor, of_a: Sequence[int], of_b: Sequence[int]) -> Tensor:
    if any(differ(a.shape[i], b.shape[j]) for i, j in zip(of_a, of_b, strict=True)):
        raise ShapeError(
            f"dimensions {list(of_a)} of {a._spec} and {list(of_b)} of {b._spec} are summed over "
            "together, so their sizes must be equal"
        )
    rows = [axis for axis in range(a.ndim) if axis not in of_a]
    columns = [axis for axis in range(b.ndim) if axis not in of_b]
    heights, widths = [a.shape[axis] for axis in rows], [b.shape[axis] for axis in columns]
    depth = prod(a.shape[axis] for axis in of_a)
    left = a.permute([*rows, *of_a]).reshape(prod(heights), depth)
    right = b.permute([*of_b, *columns]).reshape(depth, prod(widths))
    return (left @ right).reshape(heights + widths)


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sizes] | Tensor = 2) -> Tensor:
    """Sum products over the last `dims` dimensions of `a` and the first of `b`.

    `dims` may also be two lists, which pair dimensions of `a` with those of `b`.
    """
    a, b = (require_tensor(x, "tensordot") for x in (a, b))
    pairs = (
        (dims.item() if dims.numel() == 1 else dims.tolist()) if isinstance(dims, Tensor) else dims
    )
    if isinstance(pairs, int):
        if not 0 <= pairs <= min(a.ndim, b.ndim):
            raise ArgumentError(f"tensordot of {a._spec}, {b._spec}: dims={pairs} is out of range")
        pairs = range(-pairs, 0), range(pairs)
    lists = [distinct_axes(axes, x.ndim) for axes, x in zip(pairs, (a, b), strict=False)]
    if len(pairs) != 2 or len(lists[0]) != len(lists[1]):
        raise ArgumentError(f"tensordot: dims must be two equally long lists, not {dims}")
    shapes = list(a.shape), list(b.shape)
    for i, j in zip(*lists, strict=True):  # a size of 1 stretches
        if 1 in (a.shape[i], b.shape[j]):
            shapes[0][i] = shapes[1][j] = a.shape[i] * b.shape[j]
    return _contracted(a.expand(shapes[0]), b.expand(shapes[1]), *lists)


@register_method("inner")
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The dot product of each vector along the last dimension of `input` with each of `other`."""
    a, b = (require_tensor(x, "inner") for x in (input, other))
    return _contracted(a, b, [a.ndim - 1], [b.ndim - 1]) if a.ndim and b.ndim else a * b


@register_method("kron")
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block for each entry of `input`, which is that times `other`."""
    ndim = max(require_tensor(x, "kron").ndim for x in (input, other))
    outer_sizes, inner_sizes = ((1,) * (ndim - x.ndim) + x.shape for x in (input, other))
    blocks = input.reshape([n for size in outer_sizes for n in (size, 1)])
    blocks = blocks * other.reshape([n for size in inner_sizes for n in (1, size)])
    return blocks.reshape([m * n for m, n in zip(outer_sizes, inner_sizes, strict=True)])


@register_method("cross")
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """`linalg.cross`, but by default along the first dimension of size 3, even a batch of 3."""
    if dim is None:
        shape = require_tensor(input, "cross").shape
        dim = shape.index(3) if 3 in shape else -1
    return linalg.cross(input, other, dim=dim)


def _from_differences(x: Tensor, y: Tensor, reduce: Callable[[Tensor], Tensor]) -> Tensor:
    """`reduce` of each pair's difference, for a few rows of `x` at a time."""
    each_row = prod(broadcast_shapes(x.shape[:-2], y.shape[:-2])) * prod(y.shape[-2:])
    parts: Sequence[Tensor] = [x]
    if known(each_row, x.shape[-2]):
        parts = x.split(_DIFFERENCES_AT_ONCE // (each_row + 1) + 1, -2)
    return cat([reduce(part.unsqueeze(-2) - y.unsqueeze(-3)) for part in parts], -2)


def _euclidean(x1: Tensor, x2: Tensor) -> Tensor:
    """From |x|^2 + |y|^2 - 2 x.y, whose cancellation in float64 is below float32's resolution."""
    x, y = x1.double(), x2.double()
    lengths = x.square().sum(-1).unsqueeze(-1) + y.square().sum(-1).unsqueeze(-2)
    squares = lengths - (x * 2) @ y.mT
    if x1.dtype is float64:  # nothing is wider, so the product only gives the gradient
        exact = _from_differences(x.detach(), y.detach(), lambda each: each.square().sum(-1))
        squares = exact + (squares - squares.detach()).nan_to_num()
        is_zero = exact == 0
    else:
        is_zero = squares <= lengths.nan_to_num(posinf=0) * 2.0**-50  # what rounding leaves of 0
    return squares.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0).to(x1.dtype)


def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The `p`-distance from each row of `x1`, (..., n, d), to each of `x2`, (..., m, d).

    Near points keep their accuracy in each `compute_mode`. At `p=2` memory grows as n * m; at other
    orders the backward pass keeps all the differences.
    """
    modes = [f"{how}_mm_for_euclid_dist" for how in ("use", "donot_use")]
    require_choice("cdist", "compute_mode", compute_mode, *modes, f"{modes[0]}_if_necessary")
    require_float(*(as_matrices(x, "cdist")._spec for x in (x1, x2)))
    if differ(x1.shape[-1], x2.shape[-1]):
        raise ShapeError(f"cdist of {x1._spec}, {x2._spec}: the rows must be equally long")
    if not p >= 0:
        raise ArgumentError(f"cdist: p cannot be negative, as {p} is")
    counts = x1.shape[-2], x2.shape[-2]
    are_few = known(*counts) and max(counts) <= _FEW_POINTS
    if p == 2 and compute_mode != modes[1] and not are_few:
        return _euclidean(x1, x2)
    order = 1 if x1.shape[-1] == 0 else p  # no entries have no largest one
    return _from_differences(x1, x2, lambda each: linalg.vector_norm(each, order, -1))
