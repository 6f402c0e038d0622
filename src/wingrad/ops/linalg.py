"""Matrix products and triangular parts."""

from __future__ import annotations

from math import prod

from wingrad.core.complexes import Complex, complex_form
from wingrad.core.dim import differ
from wingrad.core.dispatch import apply, dispatch
from wingrad.core.dtype import bool_
from wingrad.core.methods.arithmetic import Operand
from wingrad.core.op import Array, Call, Gradients, Op, other_factor
from wingrad.core.precision import current_conv_algorithm
from wingrad.core.spec import Spec, broadcast_shapes, require_same_dtype
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import DTypeError, ShapeError
from wingrad.ops.creation import arange, graph_of
from wingrad.ops.pointwise import widened
from wingrad.ops.promotion import array_as_tensor, require_tensor


def _infer_matmul(a: Spec, b: Spec, is_plain: bool = False) -> Spec:
    require_same_dtype(a, b)
    if a.dtype is bool_:
        raise DTypeError("bool matrices have no product; cast them with .float() or .long()")
    if a.ndim < 2 or b.ndim < 2:
        raise ShapeError("both inputs need at least two dimensions")
    if differ(a.shape[-1], b.shape[-2]):
        raise ShapeError(
            f"the first has {a.shape[-1]} columns and the second {b.shape[-2]} rows, "
            "which must be as many"
        )
    return a.with_shape((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


def _transposed(matrices: Tensor) -> Tensor:
    return matrices.transpose(-1, -2)


def _product_for(operand: Tensor, left: Tensor, right: Tensor, **attrs: bool) -> Tensor:
    """`left @ right`, laid out in memory as the gradient of `operand` should be.

    In `x @ weight.T` the gradient is transposed on its way to the weight. Computing its transpose
    costs the same, and then it arrives in the weight's memory order.
    """
    step = operand.grad_fn
    if step and step.op.name == "permute" and step.attrs["axes"][-2] == operand.ndim - 1:
        return _transposed(_product(_transposed(right), _transposed(left), attrs))
    return _product(left, right, attrs)


def _matmul_gradient(call: Call, grad: Tensor, **attrs: bool) -> Gradients:
    a, b = call.inputs
    return (
        _product_for(a, grad, _transposed(b), **attrs) if call.needs[0] else None,
        _product_for(b, _transposed(a), grad, **attrs) if call.needs[1] else None,
    )


@widened
def _matmul_reference(a: Array, b: Array, is_plain: bool = False) -> Array:
    product: Array = a @ b
    return product


# With `is_plain`, it must not use Winograd's inner product.
MATMUL = Op("matmul", _infer_matmul, _matmul_reference, _matmul_gradient, keeps=other_factor)


def _product(a: Tensor, b: Tensor, attrs: dict[str, bool]) -> Tensor:
    if a.ndim > 2 and b.ndim == 2 and not differ(a.shape[-1], b.shape[0]):
        # As one tall matrix, the batch gives `b` its gradient in one product and with no sum.
        rows = a.reshape(prod(a.shape[:-1]), a.shape[-1])
        return apply(MATMUL, rows, b, **attrs).reshape(*a.shape[:-1], b.shape[1])
    return apply(MATMUL, a, b, **attrs)


@register_method("matmul", "__matmul__")
def matmul(input: Operand, other: Operand) -> Tensor:
    """The product of matrices or batches of them. A vector is a row, or on the right a column."""
    attrs = {"is_plain": True} if current_conv_algorithm() == "direct" else {}
    if (
        isinstance(input, Tensor)
        and isinstance(other, Tensor)
        and len(input._spec.shape) == len(other._spec.shape) > 1
    ):
        return dispatch(MATMUL, (input, other), attrs)[0]
    if isinstance(input, Complex) or isinstance(other, Complex):
        return complex_form("matmul", input, other)  # type: ignore[no-any-return]
    a = require_tensor(array_as_tensor(input), "matmul")
    b = require_tensor(array_as_tensor(other), "matmul")
    if not (a.ndim and b.ndim):
        raise ShapeError(f"matmul of {a._spec}, {b._spec}: a scalar is no matrix; use *")
    if a.ndim == 1 or b.ndim == 1:
        if differ(a.shape[-1], b.shape[-min(b.ndim, 2)]):
            raise ShapeError(f"matmul of {a._spec}, {b._spec}: the inner sizes must be equal")
        if b.ndim == 1:
            return matmul(a, b.unsqueeze(1)).squeeze(-1)
        return matmul(a.unsqueeze(0), b).squeeze(-2)
    return _product(a, b, attrs)


register_method("__rmatmul__")(lambda self, other: matmul(other, self))


def _require_rank(function: str, rank: int, *inputs: Tensor) -> None:
    for input in inputs:
        if require_tensor(input, function).ndim != rank:
            raise ShapeError(f"{function} takes tensors with {rank} dimensions, not {input._spec}")


@register_method("mm")
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices. Unlike `matmul`, it takes no vectors and no batches."""
    _require_rank("mm", 2, input, mat2)
    return matmul(input, mat2)


@register_method("bmm")
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices, (b, n, k) and (b, k, m)."""
    _require_rank("bmm", 3, input, mat2)
    if differ(input.shape[0], mat2.shape[0]):
        raise ShapeError(
            f"bmm of {input._spec}, {mat2._spec}: the batches must be as long; matmul broadcasts"
        )
    return matmul(input, mat2)


@register_method("dot")
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The sum of the products of two vectors' entries, as a tensor without dimensions."""
    _require_rank("dot", 1, input, tensor)
    return matmul(input, tensor)


@register_method("outer")
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix whose entry `[i, j]` is `input[i] * vec2[j]`."""
    _require_rank("outer", 1, input, vec2)
    return input.unsqueeze(1) * vec2


def _offsets(function: str, input: Tensor) -> Tensor:
    """For each entry of the matrices in `input`, how far above the main diagonal it lies."""
    if require_tensor(input, function).ndim < 2:
        raise ShapeError(f"{function} takes a matrix or a batch of them, not {input._spec}")
    with graph_of(input):
        rows, columns = (arange(size, device=input.device) for size in input.shape[-2:])
    return columns - rows.unsqueeze(1)


@register_method("tril")
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies above the `diagonal`th diagonal."""
    is_above = _offsets("tril", input) > diagonal
    return input.masked_fill(is_above, 0)


@register_method("triu")
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies below the `diagonal`th diagonal. 0 is the main one, and 1 the next above."""
    is_below = _offsets("triu", input) < diagonal
    return input.masked_fill(is_below, 0)
