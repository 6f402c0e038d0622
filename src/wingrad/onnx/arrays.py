"""A model's inputs and outputs as NumPy files, and inputs made up where none are given."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wingrad.atomic import FileKind, atomic_write
from wingrad.core.op import Array
from wingrad.data.formats import format_of
from wingrad.errors import ArgumentError, FileError, WingradError
from wingrad.onnx.photos import PhotoInput
from wingrad.onnx.signature import Port
from wingrad.onnx.tensors import require_size

_IMAGE_SIDE, _SEQUENCE_LENGTH = 224, 128
_COMMENT = b"wingrad.format=1"


def _has_comment(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == _COMMENT
    except (OSError, zipfile.BadZipFile):
        return False


OUTPUTS = FileKind("a file of outputs that wingrad run wrote", _has_comment)


def is_array_file(path: str) -> bool:
    return Path(path).suffix.lower() in (".npy", ".npz")


class Examples(NamedTuple):
    """The inputs on which a model's file is timed or shown."""

    model: str
    arrays: list[Array]
    files: tuple[str, ...]  # that they come from; none if they are made up

    @contextmanager
    def advising(self) -> Iterator[None]:
        """Say where the inputs came from, if the model refuses them."""
        try:
            yield
        except WingradError as error:
            beside = Path(self.model).with_suffix(".npz")
            origin = f"from {', '.join(self.files)}" if self.files else "made up"
            advice = "" if self.files else f"; real ones can be put in {beside}"
            raise type(error)(f"{error} (the inputs are {origin}{advice})") from None


def examples_for(
    model: str,
    ports: Sequence[Port],
    paths: Sequence[str],
    batch: int | None = None,
    size: tuple[int, int] | None = None,
) -> Examples:
    """Unless others are asked for, those in the `.npz` beside the model, if there is one."""
    files = tuple(paths) if paths or batch or size else _arrays_beside(Path(model))
    arrays = inputs_for(ports, files, batch, size)
    return Examples(model, list(map(_as_declared, arrays, ports)), files)


def _arrays_beside(model: Path) -> tuple[str, ...]:
    """`wingrad run` may have left outputs under that name, which are passed over."""
    for path in (model.with_suffix(".npz"), model.with_suffix(".NPZ")):
        if os.path.lexists(path) and not _has_comment(path):
            return (str(path),)
    return ()


def _as_declared(array: Array, port: Port) -> Array:
    """So that no run is timed with a cast. One that would lose data is the model's to refuse."""
    kinds = {"b": 0, "i": 1, "u": 1, "f": 2}
    fits = port.dtype and kinds[array.dtype.kind] <= kinds[port.dtype.numpy.kind]
    return np.asarray(array, port.dtype.numpy if port.dtype and fits else None, order="C")


def inputs_for(
    ports: Sequence[Port],
    paths: Sequence[str],
    batch: int | None = None,
    size: tuple[int, int] | None = None,
    seed: int = 0,
) -> list[Array]:
    """From arrays, from photos, which make one batch, or else made up."""
    if not paths:
        return example_inputs(ports, batch, size, seed)
    if any(map(is_array_file, paths)):
        return read_inputs(paths, ports)
    photos = list(map(PhotoInput(ports, None, False, size), paths))
    if len({photo.shape for photo in photos}) > 1:
        raise ArgumentError("photos of different sizes make no batch; give one of them")
    return [np.concatenate(photos)]


def read_inputs(paths: Sequence[str], ports: Sequence[Port]) -> list[Array]:
    """An `.npz` gives inputs by name. The other arrays fill the remaining inputs in order."""
    if photos := [path for path in paths if not is_array_file(path)]:
        raise ArgumentError(f"{photos[0]} is no .npy or .npz; give either arrays or photos")
    names = [port.name for port in ports]
    named, unnamed = dict[str, Array](), list[Array]()
    for path in paths:
        arrays = _read(path)
        # `np.savez(file, a, b)` calls its arrays arr_0 and arr_1, and a lone array needs no name.
        for position, (name, array) in enumerate(arrays.items()):
            if name in names and name not in named:
                named[name] = array
            elif name == f"arr_{position}" or len(arrays) == len(names) == 1:
                unnamed.append(array)
            else:
                problem = "is given twice" if name in names else "is no input of the model"
                raise ArgumentError(f"{name!r} in {path} {problem}; it takes {_listed(ports)}")
    rest = [name for name in names if name not in named]
    if len(rest) != len(unnamed):
        count = len(named) + len(unnamed)
        raise ArgumentError(
            f"the model takes {_listed(ports)}, but the files hold {count} of them; "
            "give an .npy for each input in that order, or an .npz with those names"
        )
    named.update(zip(rest, unnamed, strict=True))
    for port in ports:
        _require_range(named[port.name], port)
    return [named[name] for name in names]


def _require_range(array: Array, port: Port) -> None:
    """The cast to the input's type would wrap around."""
    if port.dtype and port.dtype.numpy.kind in "iu" and array.dtype.kind in "iu" and array.size:
        limits = np.iinfo(port.dtype.numpy)
        for value in (int(array.min()), int(array.max())):
            if not limits.min <= value <= limits.max:
                raise ArgumentError(f"the input {port} cannot hold the value {value}")


def _listed(ports: Sequence[Port]) -> str:
    return ", ".join(map(str, ports)) or "no input"


def _read(path: str) -> dict[str, Array]:
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None
    except (EOFError, MemoryError, ValueError, zipfile.BadZipFile, zlib.error):
        if (found := format_of(path)) not in (None, "a NumPy array", "a ZIP archive"):
            raise FileError(f"cannot read {path}: it is {found}, not a NumPy file") from None
        raise FileError(
            f"cannot read {path}: it is cut off, or holds no plain array of numbers; "
            "save it again with numpy.save or numpy.savez"
        ) from None
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise FileError(f"cannot read {path}: {name} is not an array of real numbers")
    return arrays


def write_outputs(path: str | os.PathLike[str], arrays: Mapping[str, Array]) -> None:
    """An `.npz`. Not by `np.savez`, whose own arguments an output's name could collide with."""
    with atomic_write(path, OUTPUTS) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.comment = _COMMENT
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


def example_inputs(
    ports: Sequence[Port],
    batch: int | None = None,
    size: tuple[int, int] | None = None,
    seed: int = 0,
) -> list[Array]:
    """Seeded noise for floats; ones for the rest, which suit token numbers and masks alike.

    `batch` and `size` fill the sizes that the model leaves open.
    """
    if size and all(isinstance(side, int) for port in ports for side in (port.shape or ())[1:]):
        raise ArgumentError(f"the model fixes the sizes of {_listed(ports)}; leave out --size")
    random, arrays = np.random.default_rng(seed), []
    for port in ports:
        if port.dtype is None or port.shape is None:
            raise ArgumentError(f"the input {port} has no shape to go by; give it in an .npz file")
        usual = _IMAGE_SIDE if len(port.shape) == 4 else _SEQUENCE_LENGTH
        sides = cycle(size or (usual,))
        shape = [
            declared if isinstance(declared, int) else next(sides) if axis else batch or 1
            for axis, declared in enumerate(port.shape)
        ]
        if batch and shape:
            shape[0] = batch
        require_size(shape, port.dtype, f"the input {port.name!r}")
        values = (
            random.random(shape, np.float32) if port.dtype.is_floating_point else np.ones(shape)
        )
        arrays.append(np.asarray(values, port.dtype.numpy))
    return arrays
