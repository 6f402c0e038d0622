"""Samples as the quantiser takes them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from wingrad.core.op import Array
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.onnx.signature import Port


class Batch(NamedTuple):
    inputs: list[Array]  # one for each input of the model
    labels: Array | None = None  # the number of each sample's class

    @property
    def size(self) -> int:
        return next((len(each) for each in self.inputs if each.ndim), 1)

    def split(self, size: int) -> Iterator[Batch]:
        """Samples that do not fill a last batch are left out."""
        for start in range(0, self.size - size + 1, size):
            rows = slice(start, start + size)
            inputs = [
                each[rows] if each.shape[:1] == (self.size,) else each for each in self.inputs
            ]
            yield Batch(inputs, None if self.labels is None else self.labels[rows])


class Progress(Protocol):
    def __call__(self, batches: Sequence[Batch], title: str, /) -> Iterable[Batch]: ...


def silently(batches: Sequence[Batch], title: str) -> Iterable[Batch]:
    return batches


def fixed_batch(ports: Sequence[Port]) -> int | None:
    sizes = (port.shape[0] for port in ports if port.shape)
    return next((size for size in sizes if isinstance(size, int)), None)


def require_fit(ports: Sequence[Port], inputs: Sequence[Array]) -> None:
    """The first size is not judged."""
    for port, array in zip(ports, inputs, strict=True):
        if port.dtype is None:
            raise ArgumentError(f"the input {port} is no tensor; export the model with tensors")
        if array.dtype.kind == "f" and not port.dtype.is_floating_point:
            raise DTypeError(f"the input {port} cannot take {array.dtype}; give it integers")
        if port.shape is not None and (
            array.ndim != len(port.shape)
            or any(
                isinstance(declared, int) and declared != size
                for declared, size in zip(port.shape[1:], array.shape[1:], strict=True)
            )
        ):
            raise ShapeError(
                f"the data has the shape {array.shape}, but the model takes {port}; give it that "
                "shape, with the samples along the first axis"
            )


def require_labels(batches: Iterable[Batch], classes: int) -> None:
    for batch in batches:
        labels = batch.labels
        if labels is None or labels.shape != (batch.size,):
            raise ArgumentError("some samples have a label and some have none; give each one")
        if labels.min() < 0 or labels.max() >= classes:
            raise ArgumentError(
                f"the labels go from {labels.min()} to {labels.max()}, but the model has {classes} "
                "classes; number them from 0"
            )
