"""Reading a model's file and its external data, with the cause of any failure."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from math import prod
from mmap import ACCESS_READ, mmap
from pathlib import Path
from threading import Thread
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from wingrad.backends.cpu.runtime import get_num_threads
from wingrad.core.op import Array
from wingrad.errors import FileError
from wingrad.onnx.initializers import without_weights

_LFS_POINTER = b"version https://git-lfs"
_LFS_REMEDY = "is a Git LFS pointer, not the data; fetch that with `git lfs pull`"
_MOST_FILE_BYTES = 2 << 30  # protobuf's own limit
_PIECE_BYTES = 8 << 20


def read_model(path: Path) -> ModelProto:
    with _opened(path) as file:
        return _parsed(file.read())


def read_model_and_weights(path: Path) -> tuple[ModelProto, dict[int, Array]]:
    """The model without the data of its large float32 initialisers, and those by their position."""
    with _opened(path) as file:
        if not os.fstat(file.fileno()).st_size:  # as a pipe says too
            return _parsed(file.read()), {}
        with mmap(file.fileno(), 0, access=ACCESS_READ) as pages, memoryview(pages) as view:
            rest, places = view[: len(_LFS_POINTER)].tobytes(), dict[int, range]()
            with suppress(ValueError):  # which leaves no model to parse
                rest, places = without_weights(view)
        model, weights = _parsed(rest), {}
        for position, place in places.items():
            tensor = model.graph.initializer[position]
            is_plain = tensor.data_type == TensorProto.FLOAT and not tensor.data_location
            if is_plain and min(tensor.dims, default=1) > 0 and 4 * prod(tensor.dims) == len(place):
                weights[position] = np.empty(tensor.dims, "<f4")
            else:
                file.seek(place.start)
                tensor.raw_data = file.read(len(place))
        _fill(file, [(array, places[position].start) for position, array in weights.items()])
        return model, weights


def _fill(file: BinaryIO, arrays: Sequence[tuple[Array, int]]) -> None:
    """Each from its offset. Most of the time goes to page faults, which threads can share."""
    pieces = [
        (array.data.cast("B")[start : start + _PIECE_BYTES], offset + start)
        for array, offset in arrays
        for start in range(0, array.nbytes, _PIECE_BYTES)
    ]

    pending, counts = iter(pieces), list[int]()

    def read() -> None:
        for piece, offset in pending:
            counts.append(os.preadv(file.fileno(), [piece], offset))

    with ExitStack() as helpers:
        with suppress(RuntimeError):  # no thread starts once the interpreter is ending
            for _ in range(1, min(get_num_threads(), len(pieces))):
                (helper := Thread(target=read)).start()
                helpers.callback(helper.join)
        read()
    if sum(counts) < sum(array.nbytes for array, _ in arrays):
        raise FileError("the file could not be read to its end; try again")


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > _MOST_FILE_BYTES:
                raise FileError("an ONNX file cannot exceed 2 GiB; larger models use external data")
            yield file
    except OSError as error:
        raise FileError(f"{error.strerror}; give the path of an .onnx file") from None


def _parsed(content: bytes) -> ModelProto:
    if content.startswith(_LFS_POINTER):
        raise FileError(f"the file {_LFS_REMEDY}")
    try:
        model = ModelProto.FromString(content)
    except DecodeError:
        model = ModelProto()
    if not model.graph.output:
        raise FileError("the file is cut off, or is not an ONNX model; download or export it again")
    return model


def read_external(
    tensor: TensorProto, dtype: np.dtype[Any], shape: Sequence[int], folder: str | None
) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = entries.get("location", ""), entries.get("offset", "0")
    what = f"the external data {location!r} of the tensor {tensor.name!r}"
    if folder is None:
        raise FileError(f"{what} has no folder to be found in; load the model by its path")
    count = prod(shape)
    size = count * dtype.itemsize
    if not offset.isdecimal() or entries.get("length", str(size)) != str(size):
        raise FileError(f"{what} has an offset or a length that does not fit the tensor")
    try:
        path = Path(folder, location)
        if not _is_inside(path, Path(folder)):
            raise FileError(f"{what} lies outside the model's folder; put it beside the model")
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise FileError(f"{what} {_LFS_REMEDY}")
            if int(offset) + size > path.stat().st_size:
                raise FileError(f"{what} is cut off; download or export it again")
            file.seek(int(offset))
            return np.fromfile(file, dtype, count).reshape(shape)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise FileError(f"{what} cannot be read: {cause}; put it beside the model") from None


def _is_inside(path: Path, folder: Path) -> bool:
    """Links count by their target.

    The hub's cache links a snapshot's files to blobs: its repository's, or those that all its
    repositories share. A model may name such a link in its own snapshot, but no blob.
    """
    folder, target = folder.resolve(), path.resolve()
    if target.is_relative_to(folder):
        return True
    repositories = (each.parent for each in folder.parents if each.name == "snapshots")
    return path.parent.resolve().is_relative_to(folder) and any(
        target.is_relative_to((home / "blobs").resolve())
        for repository in repositories
        for home in (repository, repository.parent)
    )
