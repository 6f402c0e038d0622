"""Batches of sequences of different lengths."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from wingrad import pytorch
from wingrad.core.dim import differ, known
from wingrad.core.dtype import Kind
from wingrad.core.mode import Symbol
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, GraphError, ShapeError
from wingrad.ops.creation import arange, graph_of, tensor
from wingrad.ops.joining import cat, stack
from wingrad.ops.promotion import require_tensor
from wingrad.ops.sizes import as_sizes

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class PackedSequence(NamedTuple):
    """What `pack_padded_sequence` returns, and recurrent layers take and give.

    It keeps its padding, so that no shape depends on the lengths and one trace serves them all.
    """

    padded: Tensor  # (steps, batch, ...), zero past the end of each sequence
    lengths: Tensor
    is_trimmed: bool  # whether the longest sequence is known to have all the steps

    @property
    def data(self) -> Tensor:
        """The entries without the padding: step by step, and the longest sequence first."""
        order = self.lengths.argsort(descending=True, stable=True)
        return self.padded[:, order][self._present()[:, order]]

    @property
    def batch_sizes(self) -> Tensor:
        """How many sequences reach each step."""
        return self._present().sum(1)

    def _present(self) -> Tensor:
        """(steps, batch), and False for padding."""
        with graph_of(self.lengths):
            steps = arange(self.padded.shape[0], device=self.lengths.device)
        return steps.unsqueeze(1) < self.lengths

    def _filled(self, value: float) -> Tensor:
        present = self._present()
        return self.padded.where(
            present.reshape(*present.shape, *[1] * (self.padded.ndim - 2)), value
        )


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack tensors (length, ...) into (longest, batch, ...), or (batch, longest, ...)."""
    if padding_side not in ("left", "right"):
        raise ArgumentError(f"padding_side must be 'left' or 'right', not {padding_side!r}")
    listed = [require_tensor(sequence, "pad_sequence") for sequence in sequences]
    shapes = [sequence.shape for sequence in listed]
    if not all(shapes) or len({shape[1:] for shape in shapes}) != 1:
        raise ShapeError(
            "pad_sequence takes one or more tensors (length, ...) that differ only in length, "
            f"not the shapes {list(dict.fromkeys(shapes))}"
        )
    longest = max(shape[0] for shape in shapes)
    padded = [_extended(sequence, longest, padding_value, padding_side) for sequence in listed]
    return stack(padded, 0 if batch_first else 1)


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Mark where each sequence of (steps, batch, ...) ends. What lies beyond has no effect."""
    require_tensor(input, "pack_padded_sequence")
    values: list[int] | None = None
    if not isinstance(lengths, Tensor):
        values = list(as_sizes(list(lengths)))
        lengths = tensor(values)
    batch_axis = 0 if batch_first else 1
    if input.ndim < 2 or lengths.ndim != 1 or differ(lengths.shape[0], input.shape[batch_axis]):
        raise ShapeError(
            f"pack_padded_sequence of {input._spec} with batch_first={batch_first} needs one "
            f"length for each sequence of the batch, not {lengths._spec}"
        )
    if lengths.dtype.kind is not Kind.INTEGER:
        raise DTypeError(f"the lengths must be integers, not {lengths._spec}; use .long()")
    if values is None and not isinstance(lengths._current()._data, Symbol):
        values = lengths.tolist()
    padded = input.transpose(0, 1) if batch_first else input
    lengths = lengths.long().to(input.device).clone()
    if values is None:
        # A graph cannot branch on a length, but a look-up raises for one that is out of range.
        with graph_of(lengths):
            allowed = arange(padded.shape[0], device=input.device) + 1
        lengths = allowed.index_select(0, lengths - 1)
    else:
        _check_lengths(values, padded.shape[0], enforce_sorted)
        padded = padded[: max(values, default=0)]
    packed = PackedSequence(padded, lengths, is_trimmed=values is not None)
    return packed._replace(padded=packed._filled(0))


def pack_sequence(sequences: Iterable[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack tensors (length, ...) that differ only in length."""
    listed = list(sequences)
    padded = pad_sequence(listed)
    return pack_padded_sequence(padded, [each.shape[0] for each in listed], False, enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The batch, padded to its longest sequence or to `total_length`, and the lengths."""
    if not isinstance(sequence, PackedSequence):
        raise DTypeError(
            f"pad_packed_sequence takes a PackedSequence, not {type(sequence).__name__}; "
            "make one with pack_padded_sequence"
        )
    steps = sequence.padded.shape[0]
    if total_length is None and not sequence.is_trimmed:
        raise GraphError(
            "the longest sequence is not known until the graph runs; "
            f"give pad_packed_sequence total_length={steps}, the number of padded steps"
        )
    padded = sequence._filled(padding_value) if padding_value else sequence.padded.clone()
    if total_length is not None and total_length != steps:
        if total_length < steps:
            raise ArgumentError(f"total_length must be at least {steps}, not {total_length}")
        padded = _extended(padded, total_length, padding_value, "right")
    return padded.transpose(0, 1) if batch_first else padded, sequence.lengths.clone()


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    """Undo `pad_sequence`, in views. The lengths are read in Python, so they cannot be traced."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    if len(rows) != len(lengths):
        raise ShapeError(f"there are {len(rows)} sequences, but {len(lengths)} lengths")
    counts = lengths.tolist() if isinstance(lengths, Tensor) else lengths
    return [row[:count] for row, count in zip(rows, counts, strict=True)]


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undo `pack_sequence`: each sequence as a tensor (length, ...), in the order of the batch."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))


def _check_lengths(lengths: list[int], steps: int, enforce_sorted: bool) -> None:
    for position, length in enumerate(lengths):
        if length < 1 or (known(steps) and length > steps):
            raise ArgumentError(
                f"a length must be between 1 and the input's {steps} steps, "
                f"but sequence {position} has {length}"
            )
    if enforce_sorted and lengths != sorted(lengths, reverse=True):
        raise ArgumentError("the lengths are not in decreasing order; pass enforce_sorted=False")


def _extended(sequence: Tensor, length: int, value: float, side: str) -> Tensor:
    padding = sequence.new_full((length - sequence.shape[0], *sequence.shape[1:]), value)
    return cat([sequence, padding] if side == "right" else [padding, sequence])


pytorch.mirror(__name__)
