"""The DATA of `wingrad quantize`: photos, sentences or arrays, with labels or without."""

from __future__ import annotations

import hashlib
import os
import warnings
import zipfile
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from wingrad.core.op import Array
from wingrad.data import ImageFolder, TextTable
from wingrad.data.fingerprints import file_digest
from wingrad.data.folders import class_folders
from wingrad.data.labels import listing
from wingrad.data.masks.pairs import layout_of
from wingrad.data.scanning import files_under, holds_photos, is_photo, listed
from wingrad.data.splits import named_splits
from wingrad.data.tables import read_texts
from wingrad.errors import ArgumentError, FileError, ShapeError
from wingrad.models.interface import Interface
from wingrad.models.text.inputs import TextInputs, takes_tokens
from wingrad.onnx.arrays import is_array_file, read_inputs
from wingrad.onnx.photos import PhotoInput
from wingrad.onnx.signature import Port
from wingrad.quantization.batches import require_fit
from wingrad.recipes.photos import pixel_digests
from wingrad.recipes.quantizing.options import Options

_FOR_PHOTOS = ("size", "pixels", "bgr")
_FOR_SENTENCES = ("tokenizer", "text_column", "label_column", "encoding")
_LABEL_KEYS = ("labels", "label", "y", "targets", "target")


class Samples(NamedTuple):
    noun: str
    total: int
    load: Callable[[Sequence[int]], list[Array]]  # some samples, as the inputs of one call
    identity: Callable[[int], Hashable]  # which copies share
    targets: Sequence[int] | Array | None = None
    classes: list[str] | None = None  # that the targets count; None if they are the model's own
    length: Callable[[int], int] | None = None  # by which to batch them, for less padding
    go_alone: bool = False  # whether they make no batch
    note: str = ""  # a guess of which the user should know
    check: Callable[[Sequence[int]], object] | None = None  # names the damaged ones, before work


def read(data: str, ports: Sequence[Port], interface: Interface, options: Options) -> Samples:
    if not os.path.exists(data):
        raise FileError(
            f"there is no {data}; give a folder of photos, a table or a .txt of sentences, "
            "or an .npy or .npz file"
        )
    if os.path.isdir(data):
        options.refuse("photos", *_FOR_SENTENCES)
        return _photos(data, ports, interface)
    if is_array_file(data):
        options.refuse("arrays", *_FOR_PHOTOS, *_FOR_SENTENCES[1:])
        return _arrays(data, ports)
    if is_photo(data):
        raise ArgumentError(f"{data} is one photo; give a folder with a few hundred or more")
    options.refuse("sentences", *_FOR_PHOTOS)
    return _sentences(data, ports, interface, options)


def _photos(folder: str, ports: Sequence[Port], interface: Interface) -> Samples:
    if takes_tokens(ports):
        raise ArgumentError(
            f"the model takes tokens, and {folder} is a folder; give a table or a .txt of sentences"
        )
    read, notes = interface.photo_reader(ports), []
    if isinstance(read, PhotoInput):
        notes.append(f"photos are read as {read}; --size, --pixels and --bgr change that")
    if layout := interface.masks and layout_of(folder):
        folder = (layout.validation or layout.training).images
        notes.append(f"the photos are those of {folder}")
    elif splits := named_splits(listed(folder)[0]):
        folder = splits.validation or splits.training
        notes.append(f"the photos are those of {folder}")
    folders, loose = listed(folder)
    targets, classes = None, None
    if sum(map(holds_photos, folders)) > 1 and sum(map(is_photo, loose)) < len(folders):
        photos = ImageFolder(folder, allow_empty=True, classes=class_folders(folder))
        paths, targets, classes = (
            [path for path, _ in photos.samples],
            photos.targets,
            photos.classes,
        )
    elif not (paths := list(filter(is_photo, files_under(folder)))):
        raise FileError(f"{folder} has no photos that Pillow reads; add some, such as JPEG or PNG")
    declared = ports[0].shape or ()
    has_size = (
        interface.preprocessing or interface.size or all(isinstance(x, int) for x in declared[1:])
    )
    return Samples(
        "photos",
        len(paths),
        lambda chosen: [np.concatenate([read(paths[index]) for index in chosen])],
        lambda index: file_digest(paths[index]),
        targets,
        classes,
        go_alone=not has_size,
        note="\n".join(notes),
        check=lambda chosen: pixel_digests(sorted(paths[index] for index in chosen)),
    )


def _sentences(path: str, ports: Sequence[Port], interface: Interface, options: Options) -> Samples:
    if not takes_tokens(ports):
        raise ArgumentError(
            f"the model takes {', '.join(map(str, ports))}, so {path} cannot be its data; give a "
            "folder of photos, or an .npy or .npz file"
        )
    if interface.tokenizer is None:
        raise ArgumentError(
            "sentences need the model's tokenizer, and there is none beside it; give --tokenizer a "
            "tokenizer.json, its folder, or the hub name of the model"
        )
    encode, encoding = TextInputs(interface.tokenizer, ports), options.encoding or "utf-8"
    targets, classes = None, None
    texts = read_texts(path, options.text_column, options.label_column, encoding)
    if texts is None:
        literal = interface.label_names or ()
        table = TextTable(
            path, options.text_column, options.label_column, encoding, literal_labels=literal
        )
        texts, targets, classes = table.texts, table.targets, table.classes
    return Samples(
        "sentences",
        len(texts),
        lambda chosen: list(encode([texts[index] for index in chosen])),
        lambda index: " ".join(texts[index].casefold().split()),
        targets,
        classes,
        length=lambda index: encode([texts[index]])[0].size,
        go_alone=not encode.has_mask,
    )


def _arrays(path: str, ports: Sequence[Port]) -> Samples:
    keys = list[str]()
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
    names = [port.name for port in ports]
    extra = [Port(key, None, None) for key in _LABEL_KEYS if key in keys and key not in names][:1]
    others = [key for key in keys if key not in (each.name for each in extra)]
    # A lone array needs no name.
    wanted = [ports[0]._replace(name=others[0])] if len(others) == len(ports) == 1 else ports
    if len(others) > len(ports):
        raise ArgumentError(
            f"{path} has the arrays {listing(keys)}, but the model takes {listing(names)}; save "
            "just those, by name, and any class numbers as 'labels'"
        )
    arrays = read_inputs([path], [*wanted, *extra])
    require_fit(ports, inputs := arrays[: len(ports)])
    if len({array.shape[:1] for array in arrays if array.ndim}) != 1:
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise ShapeError(
            f"the arrays in {path} have the shapes {shapes}; give each a row for each sample"
        )
    for port, array in zip(ports, inputs, strict=True):
        if array.dtype == np.uint8 and port.dtype and port.dtype.is_floating_point:
            message = f"{path} has bytes for the input {port}; they are taken as they are, unscaled"
            warnings.warn(message, stacklevel=2)
    rows = [array for array in inputs if array.ndim]

    def load(chosen: Sequence[int]) -> list[Array]:
        taken = (array[list(chosen)] if array.ndim else array for array in inputs)
        return [
            x.astype(port.dtype.numpy) for x, port in zip(taken, ports, strict=True) if port.dtype
        ]

    def identity(index: int) -> bytes:
        return hashlib.blake2b(b"".join(array[index].tobytes() for array in rows)).digest()

    return Samples("samples", len(rows[0]), load, identity, _classes(path, *arrays[len(ports) :]))


def _classes(path: str, labels: Array | None = None) -> Array | None:
    if labels is None:
        return None
    are_whole = np.isfinite(labels).all() and (labels == labels.round()).all()
    if labels.ndim == 0 or labels.size != len(labels) or not are_whole:
        warnings.warn(
            f"the labels in {path} are not one class number for each sample, and are left out",
            stacklevel=2,
        )
        return None
    return labels.astype(np.int64).ravel()
