"""`save` and `load`, on safetensors files.

A dict of tensors is stored under its own keys, so any safetensors reader can load it. The metadata
holds the format version, and the structure that gives back order and nesting.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from io import TextIOBase
from itertools import count
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np

from wingrad.atomic import FileKind, atomic_write
from wingrad.core.device import CPU, Device, as_device
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import DeviceError, DTypeError, FileError
from wingrad.io.tree import flatten, is_extended, unflatten

# The second adds kinds of values. A file that has none of them stays readable to older releases.
FIRST_VERSION, EXTENDED_VERSION = "1", "1.1"
_VERSION_KEY = "wingrad.format"
_STRUCTURE_KEY = "wingrad.structure"

# The format is little-endian. NumPy has no bfloat16, so its bits are read as integers.
_STORAGE = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}"
    for kind, widths in (("F", (16, 32, 64)), ("I", (8, 16, 32, 64)), ("U", (8, 16, 32, 64)))
    for bits in widths
}

_PICKLE_STARTS = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")

Path = str | os.PathLike[str]

# The metadata is the first thing in the header, and is sorted.
_SAVED = rb'.{8}\{"__metadata__":\{"format":"pt","wingrad\.format"'
_OF_TRAINER = rb'.{0,64}\\"wingrad\.checkpoint\\"'
CHECKPOINT_KEY = "wingrad.checkpoint"  # the first entry of a Trainer's
CHECKPOINT = FileKind.matching("a checkpoint of a Trainer", _SAVED + _OF_TRAINER)
WEIGHTS = FileKind.matching("a file that wg.save wrote", rb"%s(?!%s)" % (_SAVED, _OF_TRAINER))


def save(obj: object, f: Path | IO[bytes], *, _use_new_zipfile_serialization: bool = True) -> None:
    """Write a state dict, or any dicts, lists and tuples of tensors, numbers, strings and None.

    NumPy's arrays, paths, devices and an `argparse.Namespace` may be among them too.

    `f` is a path or a binary file. If this fails, a file that was at the path is still whole. One
    that `save` did not write is never replaced: `obj` is then saved beside it, and the error says
    where.

    ```python
    model = nn.Linear(4, 2)
    optimizer = optim.Adam(model.parameters())
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}
    wg.save(state, "run.safetensors")
    assert wg.load("run.safetensors")["epoch"] == 3
    ```
    """
    kind = CHECKPOINT if isinstance(obj, dict) and CHECKPOINT_KEY in obj else WEIGHTS
    if not isinstance(f, str | os.PathLike):
        _require_binary_file(f, "write")
        with TemporaryDirectory() as folder:
            write(obj, path := os.path.join(folder, "state"), kind)
            with open(path, "rb") as written:
                copyfileobj(written, f)
        f.flush()
        return
    if not kind.may_replace(f):
        # A script that ends here would otherwise lose all that it has trained.
        stem, suffix = os.path.splitext(f)
        names = (f"{stem}.{number}{suffix}" for number in count(1))
        write(obj, beside := next(name for name in names if not os.path.lexists(name)), kind)
        raise FileError(
            f"will not replace {f}: it is not {kind.name}. The new content is in {beside}; "
            "choose another name, or remove the old file"
        )
    write(obj, f, kind)


def write(obj: object, f: Path, kind: FileKind) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    structure, tensors = flatten(obj)
    # The library writes an array's memory as it lies, whatever the strides.
    arrays = {
        name: np.asarray(tensor.cpu()._array(), order="C") for name, tensor in tensors.items()
    }
    metadata = {
        "format": "pt",  # PyTorch's layouts, which Hugging Face's loaders ask for
        _VERSION_KEY: EXTENDED_VERSION if is_extended(structure) else FIRST_VERSION,
        _STRUCTURE_KEY: json.dumps(structure, separators=(",", ":")),
    }
    with atomic_write(f, kind) as temporary:
        try:
            save_file(arrays, temporary, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        _sort_metadata(temporary)


def _sort_metadata(path: Path) -> None:
    """The library writes it in a random order, and equal weights should have equal checksums."""
    with open(path, "rb+") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
        header["__metadata__"] = dict(sorted(header["__metadata__"].items()))
        text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
        assert len(text) <= size
        file.seek(8)
        file.write(text.ljust(size))


def load(
    f: Path | IO[bytes],
    map_location: Any = None,
    *,
    weights_only: bool | None = True,
    mmap: bool | None = None,
) -> Any:
    """Read what `save` wrote, or any safetensors file as a dict. bfloat16 becomes float32.

    Files name no device, so tensors come to the CPU, or where `map_location` sends the CPU's: it is
    a device, a dict of devices or a function of a tensor and "cpu". Nothing is ever unpickled or
    mapped, whatever `weights_only` and `mmap` say.

    ```python
    trained, fresh = nn.Linear(4, 2), nn.Linear(4, 2)
    wg.save(trained.state_dict(), "model.safetensors")
    fresh.load_state_dict(wg.load("model.safetensors"))
    assert wg.equal(fresh.weight, trained.weight)
    ```
    """
    from safetensors import SafetensorError, deserialize

    device = _destination(map_location)
    # One read, in place of a mapping, so that no tensor depends on the file afterwards.
    if isinstance(f, str | os.PathLike):
        content = _read(f)
    else:
        _require_binary_file(f, "read")
        content, f = f.read(), str(getattr(f, "name", f"the {type(f).__name__}"))
    try:
        entries = dict(deserialize(content))  # type: ignore[no-untyped-call]
    except SafetensorError as error:
        raise FileError(f"cannot load {f}: {_diagnosis(content, error)}") from None
    header = json.loads(content[8 : _header_end(content)])
    del content
    metadata = header.pop("__metadata__", None) or {}

    version = metadata.get(_VERSION_KEY, FIRST_VERSION)
    if version not in (FIRST_VERSION, EXTENDED_VERSION):
        raise FileError(
            f"cannot load {f}: it has format version {version}, and this Wingrad reads up to "
            f"{EXTENDED_VERSION}; upgrade Wingrad"
        )
    tensors = {name: _tensor(f, name, entries.pop(name)).to(device) for name in header}
    if _STRUCTURE_KEY not in metadata:
        return tensors
    try:
        value = unflatten(json.loads(metadata[_STRUCTURE_KEY]), tensors)
        if tensors:
            raise KeyError(*tensors)
    except (KeyError, TypeError, ValueError, DeviceError) as error:
        raise FileError(
            f"cannot load {f}: its metadata does not describe its tensors ({error!r}); "
            "save it again"
        ) from None
    return value


def _destination(map_location: Any) -> Device:
    if isinstance(map_location, Mapping):
        return as_device(map_location.get("cpu"))
    if callable(map_location):
        moved = map_location(from_array(np.zeros(0, np.uint8)), "cpu")
        return CPU if moved is None else as_device(moved.device)
    return as_device(map_location)


def _require_binary_file(file: object, method: str) -> None:
    if isinstance(file, TextIOBase) or not hasattr(file, method):
        raise DTypeError(
            f"expected a path or a binary file, not {type(file).__name__}: "
            "the calls are wg.save(state, path) and wg.load(path)"
        )


def _read(path: Path) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        problem = "there is no such file; check the path"
    except IsADirectoryError:
        problem = "it is a folder; give the path of the .safetensors file in it"
    except OSError as error:
        problem = f"{error.strerror}; check the path and the file's permissions"
    raise FileError(f"cannot load {path}: {problem}")


def _header_end(content: bytes) -> int:
    """A file starts with the length of its JSON header, in 8 bytes, and then the header."""
    return 8 + int.from_bytes(content[:8], "little")


def _diagnosis(content: bytes, error: Exception) -> str:
    """What a file that safetensors refuses is, and the remedy."""
    if len(content) <= 8 or content[8:9] == b"{":
        return (
            f"the file is cut off or damaged ({len(content):,} bytes; {error}); "
            "download or save it again"
        )
    if content.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the weights; fetch them with `git lfs pull`"
    if content.startswith(_PICKLE_STARTS):
        return (
            "it is a pickle or zip checkpoint, such as torch.save writes. Loading one can run "
            "code, so Wingrad does not. Use the model's .safetensors file, or convert this one: "
            "safetensors.torch.save_file(torch.load(path, weights_only=True), new_path)"
        )
    return (
        f"it is not a safetensors file (it starts with {content[:16]!r}); "
        "use one that wg.save or the safetensors library wrote"
    )


def _tensor(path: Path, name: str, entry: dict[str, Any]) -> Tensor:
    if entry["dtype"] not in _STORAGE:
        raise FileError(
            f"cannot load {path}: {name!r} has the element type {entry['dtype']}, which Wingrad "
            "lacks; save the weights as float32, float16 or bfloat16"
        )
    array = np.frombuffer(entry["data"], _STORAGE[entry["dtype"]])
    if entry["dtype"] == "BF16":  # the upper half of a float32
        array = (array.astype(np.uint32) << 16).view(np.float32)
    # The copy is aligned, in the machine's byte order, and owns its memory.
    return from_array(array.reshape(entry["shape"]).astype(array.dtype.newbyteorder("=")))
