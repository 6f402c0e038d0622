"""Making matrices from their diagonals, and summing or filling a diagonal."""

from __future__ import annotations

from itertools import accumulate

from wingrad.compositions.arranging import atleast_2d, require_dimensions, unpacked
from wingrad.core.dim import deferred, differ
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ShapeError
from wingrad.ops.creation import count_beside, zeros
from wingrad.ops.joining import cat
from wingrad.ops.padding import pad
from wingrad.ops.sizes import as_size

__all__ = ["block_diag", "diag", "diag_embed", "diagflat", "trace"]


@register_method("diag_embed")
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices in `dim1` and `dim2`, with the last dimension on the diagonal `offset`."""
    require_dimensions("diag_embed", input, 1)
    offset = as_size(offset)
    entries = pad(input, (0, abs(offset))) if offset else input
    places = count_beside(input, entries.shape[-1])
    is_diagonal = places[:, None] + offset == places
    # Above the main diagonal an entry's position is its row, and below it is its column.
    matrices = entries.unsqueeze(-1 if offset >= 0 else -2).where(is_diagonal, input.new_zeros(()))
    return matrices.movedim((-2, -1), (dim1, dim2)).contiguous()


@register_method("diag")
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The matrix that has a vector on a diagonal, or a copy of a matrix's diagonal."""
    if input.ndim not in (1, 2):
        raise ShapeError(
            f"diag takes a vector or a matrix, not {input._spec}; for a batch, use diag_embed or "
            "diagonal"
        )
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@register_method("diagflat")
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix that has all the elements of `input` on the diagonal `offset`."""
    return diag_embed(input.flatten(), offset)


@register_method("trace")
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's main diagonal."""
    if input.ndim != 2:
        raise ShapeError(f"trace takes a matrix, not {input._spec}; use .diagonal().sum(-1)")
    return input.diagonal().sum()


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with `tensors` corner to corner along its diagonal. A vector counts as one row."""
    if not tensors:
        return zeros(1, 0)
    blocks = atleast_2d(unpacked("block_diag", tensors))
    for block in blocks:
        if block.ndim > 2:
            raise ShapeError(f"block_diag takes up to 2 dimensions, not {block._spec}")
    edges = list(accumulate((block.shape[1] for block in blocks), initial=0))
    return cat([pad(block, (edges[i], edges[-1] - edges[i + 1])) for i, block in enumerate(blocks)])


@register_method("fill_diagonal_")
def _fill_diagonal(self: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    """Set the entries whose indices are all equal. With `wrap`, a tall matrix repeats them."""
    require_dimensions("fill_diagonal_", self, 2)
    rows, columns, *others = self.shape
    if others and any(differ(size, rows) for size in self.shape):
        raise ShapeError(f"fill_diagonal_ needs a matrix or equal sizes, not {self._spec}")
    if wrap and not others:
        places = count_beside(self, rows)[:, None] % (columns + 1)
        return self.masked_fill_(places == count_beside(self, columns), fill_value)
    self[(count_beside(self, deferred(min, rows, columns)),) * self.ndim] = fill_value
    return self
