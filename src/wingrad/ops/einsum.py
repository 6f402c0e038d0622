"""Einstein summation, as a chain of batched matrix products from left to right."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Sequence
from math import prod
from typing import NamedTuple

from wingrad.core.dim import differ
from wingrad.core.spec import require_same_dtype
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.movement import diagonal
from wingrad.ops.promotion import promote, require_tensor

# A letter, or for a dimension under an ellipsis its position counted from the ellipsis's end.
Label = str | int

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[Label]

    def sizes(self, labels: Sequence[Label]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: Sequence[Label]) -> Tensor:
        return self.tensor.permute([self.labels.index(label) for label in labels])

    def grouped(self, *groups: Sequence[Label]) -> Tensor:
        """The tensor with one dimension for each group of labels."""
        tensor = self.ordered([label for group in groups for label in group])
        return tensor.reshape([prod(self.sizes(group)) for group in groups])

    def summed(self, axes: Sequence[int]) -> _Term:
        if not axes:
            return self
        labels = [label for axis, label in enumerate(self.labels) if axis not in axes]
        return _Term(self.tensor.sum(list(axes)), labels)

    def squeezed(self, labels: Container[Label]) -> _Term:
        """Without those of `labels` that have the size 1. Unlike a sum, this keeps the dtype."""
        sizes = dict(zip(self.labels, self.tensor.shape, strict=True))
        kept = [label for label in self.labels if sizes[label] != 1 or label not in labels]
        if kept == self.labels:
            return self
        return _Term(self.tensor.reshape(self.sizes(kept)), kept)

    def keeping(self, needed: Container[Label]) -> _Term:
        return self.summed([axis for axis, label in enumerate(self.labels) if label not in needed])


def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Multiply `operands` and sum over the labels that the output lacks, as in "bij,bjk->bik"."""
    listed = operands[0] if operands and isinstance(operands[0], Sequence) else operands
    tensors = [require_tensor(operand, "einsum") for operand in listed]
    try:
        terms, output = _parse(equation, tensors)
        require_same_dtype(*(tensor._spec for tensor in tensors))
        terms = _without_broadcasts(list(map(_diagonal, terms)))
    except (ArgumentError, ShapeError) as error:
        specs = ", ".join(str(tensor._spec) for tensor in tensors)
        raise type(error)(f"einsum {equation!r} of {specs}: {error}") from None
    if len(terms) > 1:
        terms = [term.squeezed({*term.labels} - {*output}) for term in terms]
    result, *pending = terms
    while pending:
        term = pending.pop(0)
        needed = {*output, *(label for later in pending for label in later.labels)}
        result = _contract(result, term, needed)
    return result.keeping(output).ordered(output)


def _parse(equation: str, tensors: Sequence[Tensor]) -> tuple[list[_Term], list[Label]]:
    inputs, arrow, written_output = equation.replace(" ", "").partition("->")
    subscripts = inputs.split(",")
    if len(subscripts) != len(tensors):
        raise ArgumentError(f"the equation has {len(subscripts)} operands, not {len(tensors)}")
    terms = []
    for written, tensor in zip(subscripts, tensors, strict=True):
        labels = _labels(written, tensor.ndim - len(written.replace("...", "")))
        if len(labels) != tensor.ndim:
            raise ShapeError(f"{written!r} does not label the dimensions of {tensor._spec}")
        terms.append(_Term(tensor, labels))
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        lone = (label for label in counts if isinstance(label, str) and counts[label] == 1)
        written_output = "..." + "".join(sorted(lone))
    output = _labels(written_output, sum(isinstance(label, int) for label in counts))
    if len(set(output)) != len(output) or not all(label in counts for label in output):
        raise ArgumentError("each label of the output must occur once there, and in some operand")
    return terms, output


def _labels(written: str, ellipsis_rank: int) -> list[Label]:
    match = _SUBSCRIPTS.fullmatch(written)
    if match is None:
        raise ArgumentError(f"{written!r} may hold only letters and one ellipsis")
    before, ellipsis, after = match.groups()
    return [*before, *(range(-ellipsis_rank, 0) if ellipsis else ()), *after]


def _diagonal(term: _Term) -> _Term:
    """`term` with each label once: a repeated one picks a diagonal."""
    for axis, label in enumerate(term.labels):
        first = term.labels.index(label)
        if first != axis:
            shape = term.tensor.shape
            if differ(shape[first], shape[axis]):
                raise ShapeError(f"{label!r} labels sizes {shape[first]} and {shape[axis]}")
            others = [other for i, other in enumerate(term.labels) if i not in (first, axis)]
            return _diagonal(_Term(diagonal(term.tensor, 0, first, axis), [*others, label]))
    return term


def _without_broadcasts(terms: list[_Term]) -> list[_Term]:
    """`terms` without those dimensions of size 1 that stretch to match another operand."""
    sizes: dict[Label, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.tensor.shape, strict=True):
            if size != 1 and differ(sizes.setdefault(label, size), size):
                name = repr(label) if isinstance(label, str) else "the ellipsis"
                raise ShapeError(f"{name} labels sizes {sizes[label]} and {size}")
    return [term.squeezed(sizes) for term in terms]


def _contract(a: _Term, b: _Term, needed: set[Label]) -> _Term:
    """The product of two terms, summed over the labels that are not `needed` later."""
    a, b = a.keeping({*needed, *b.labels}), b.keeping({*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    # A sum has made int64 of narrower integers, perhaps on one side only.
    left, right = promote(a.grouped(batch, rows, inner), b.grouped(batch, inner, columns))
    product = left @ right if inner else left * right
    return _Term(product.reshape(a.sizes(batch + rows) + b.sizes(columns)), batch + rows + columns)
