"""Finding entries: in sorted sequences, in sets, and those that are not zero or not the same."""

from __future__ import annotations

from wingrad.compositions.arranging import require_dimensions
from wingrad.compositions.grids import unravel_index
from wingrad.core.dim import differ, known
from wingrad.core.dtype import bool_, int32, int64
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.creation import count_beside
from wingrad.ops.joining import cat, stack
from wingrad.ops.padding import pad
from wingrad.ops.promotion import Promotion, promote
from wingrad.ops.sizes import as_size, below, existing_axis
from wingrad.ops.slicing import Span, along, sliced

__all__ = ["argwhere", "bucketize", "diff", "isin", "msort", "nonzero_static", "searchsorted"]

_MOST_BITS = 40  # in a length that is not known until a graph runs
_FEW = 8  # so few values are quicker to compare with one by one than to search


def _count_before(sequence: Tensor, values: Tensor, right: bool) -> Tensor:
    """A binary search for all `values` at once, which settles one bit of each answer at a time."""
    length = sequence.shape[-1]
    if not known(length):  # it may be empty, and then the entry at -1 is read and changes nothing
        sequence = pad(sequence, (0, 1))
    last = values.new_full(values.shape, -1, dtype=int64)  # of the entries known to come before
    for bit in reversed(range(length.bit_length() if known(length) else _MOST_BITS)):
        tried = (last + 2**bit).clamp(max=length - 1)
        entries = sequence[tried] if sequence.ndim == 1 else sequence.take_along_dim(tried, -1)
        last = tried.where(entries <= values if right else entries < values, last)
    counts = last + 1
    return counts.masked_fill(values.isnan(), length) if values.is_floating_point() else counts


def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each of `input` would go to keep the last dimension of `sorted_sequence` in order.

    That is before the entries that equal it, or with `right` after them. A vector serves all
    values; otherwise each row serves its own. `sorter` is the `argsort` of an unsorted sequence.
    """
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ArgumentError(f"searchsorted cannot take side={side!r} with right={right}")
    require_dimensions("searchsorted", sorted_sequence, 1)
    sequence, values = (x.detach() for x in promote(sorted_sequence, input, rule=Promotion.WIDEN))
    if sequence.ndim > 1 and (
        values.ndim != sequence.ndim or any(map(differ, values.shape[:-1], sequence.shape[:-1]))
    ):
        raise ShapeError(
            f"searchsorted: the values {values.shape} and the sequences {sequence.shape} may "
            "differ only in their last size"
        )
    if sorter is not None:
        if sorter.ndim != sequence.ndim or any(map(differ, sorter.shape, sequence.shape)):
            raise ShapeError(f"searchsorted: the sorter {sorter.shape} must be {sequence.shape}")
        sequence = sequence.gather(-1, sorter)
    counts = _count_before(sequence, values, right or side == "right")
    return counts.to(int32 if out_int32 else int64)


def bucketize(
    input: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """How many of the rising `boundaries` lie below each element, or with `right` not above it."""
    if boundaries.ndim != 1:
        raise ShapeError(f"bucketize takes a vector of boundaries, not {boundaries._spec}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


def isin(
    elements: Tensor | float,
    test_elements: Tensor | float,
    *,
    assume_unique: bool = False,
    invert: bool = False,
) -> Tensor:
    """Whether each of `elements` is among `test_elements`. `assume_unique` changes nothing."""
    elements, wanted = promote(elements, test_elements, rule=Promotion.WIDEN)
    wanted = wanted.detach().flatten()
    if below(wanted.shape[0], _FEW + 1):
        found = (wanted.view(wanted.shape[0], *[1] * elements.ndim) == elements).any(0)
    else:
        table = wanted.sort().values
        places = _count_before(table, elements, right=False)
        found = (pad(table, (0, 1))[places] == elements) & (places < table.shape[0])
    return ~found if invert else found


@register_method("msort")
def msort(input: Tensor) -> Tensor:
    """The values of `input`, sorted along dimension 0."""
    return input.sort(0).values


@register_method("argwhere")
def argwhere(input: Tensor) -> Tensor:
    """NumPy's name for `nonzero`: a row of coordinates for each entry that is not zero."""
    return input.nonzero()


@register_method("nonzero_static")
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """`nonzero`, cut or filled up to `size` rows, so that no shape depends on the values."""
    if below(size := as_size(size), 0):
        raise ArgumentError(f"nonzero_static: the size cannot be negative, as {size} is")
    if not input.ndim or 0 in input.shape:
        return input.new_full((size, input.ndim), fill_value, dtype=int64)
    counts = input.to(bool_).flatten().cumsum(0)
    places = _count_before(counts, count_beside(input, size), right=True)
    rows = stack(unravel_index(places, input.shape), 1)
    return rows.masked_fill((places == input.numel())[:, None], fill_value)


@register_method("diff")
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Each entry along `dim` minus the one before, `n` times over. Booleans tell where they change.

    `prepend` and `append` are joined to `input` first.
    """
    axis = existing_axis("diff", dim, input.ndim)
    if n < 0:
        raise ArgumentError(f"diff: the order cannot be negative, as {n} is")
    if n == 0:
        return input.clone()
    if prepend is not None or append is not None:
        input = cat([each for each in (prepend, input, append) if each is not None], axis)
    for _ in range(n):
        later, earlier = (sliced(input, along(axis, span)) for span in (Span(1), Span(stop=-1)))
        input = later != earlier if input.dtype is bool_ else later - earlier
    return input
