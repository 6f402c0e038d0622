"""Sequences, which are Python lists, and optionals, which are their content or None."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from wingrad.core.dtype import bool_, int64
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from wingrad.onnx.numbers import integers, number
from wingrad.onnx.registry import importer
from wingrad.ops.creation import full
from wingrad.ops.joining import cat, stack
from wingrad.ops.sizes import as_size


def _items(sequence: object) -> list[Tensor]:
    if not isinstance(sequence, list):
        raise DTypeError(f"the input must be a list of tensors, not a {type(sequence).__name__}")
    return sequence


def _index(sequence: list[Tensor], position: Tensor | int, *, may_be_end: bool = False) -> int:
    """`position` counted from the front."""
    index: int = position if isinstance(position, int) else as_size(number(position))
    length = len(_items(sequence))
    if not -length <= index < length + may_be_end:
        raise IndexingError(f"position {index} is out of range for a sequence of {length} tensors")
    return index + length if index < 0 else index


@importer("SequenceEmpty")
def empty(*, dtype: int | None = None) -> list[Tensor]:
    return []


@importer("SequenceConstruct")
def construct(*tensors: Tensor) -> list[Tensor]:
    return list(tensors)


@importer("SequenceLength")
def length(sequence: list[Tensor]) -> Tensor:
    return full((), len(_items(sequence)), dtype=int64)


@importer("SequenceAt")
def at(sequence: list[Tensor], position: Tensor) -> Tensor:
    return sequence[_index(sequence, position)]


@importer("SequenceInsert")
def insert(sequence: list[Tensor], tensor: Tensor, position: Tensor | None = None) -> list[Tensor]:
    if position is None:
        return [*_items(sequence), tensor]
    index = _index(sequence, position, may_be_end=True)
    return [*sequence[:index], tensor, *sequence[index:]]


@importer("SequenceErase")
def erase(sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    index = _index(sequence, -1 if position is None else position)
    return sequence[:index] + sequence[index + 1 :]


@importer("SequenceMap")
def map_over(
    sequence: list[Tensor],
    *others: Tensor | list[Tensor],
    body: Callable[..., list[Tensor]],
    outputs: int,
) -> tuple[list[Tensor], ...]:
    count = len(_items(sequence))
    columns = [each if isinstance(each, list) else [each] * count for each in (sequence, *others)]
    if any(len(column) != count for column in columns):
        raise ShapeError(f"the sequences must have one length, not {list(map(len, columns))}")
    results = [body(*items) for items in zip(*columns, strict=True)]
    return tuple(map(list, zip(*results, strict=True))) or ([],) * outputs


@importer("SplitToSequence")
def split_to_sequence(
    x: Tensor, lengths: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    if lengths is None:
        return [piece.unsqueeze(axis) if keepdims else piece for piece in x.unbind(axis)]
    return list(x.split(integers(lengths) if lengths.ndim else number(lengths), axis))


@importer("ConcatFromSequence")
def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return (stack if new_axis else cat)(sequence, axis)


@importer("Optional")
def optional(content: Any = None, *, type: object = None) -> Any:
    return content


@importer("OptionalHasElement")
def has_element(content: Any = None) -> Tensor:
    return full((), content is not None, dtype=bool_)


@importer("OptionalGetElement")
def get_element(content: Any) -> Any:
    if content is None:
        raise ArgumentError("the optional is empty; test it with OptionalHasElement first")
    return content
