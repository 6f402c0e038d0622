"""A mask's file, as it is stored: a palette's indices, grey levels or colours."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image
from PIL.ImageFile import ImageFile

from wingrad.core.op import Array
from wingrad.data.decoding import decode, opened
from wingrad.data.images import turn_of
from wingrad.errors import ArgumentError, FileError

Kind = Literal["palette", "grey", "colour"]

TRANSPARENT = -1  # any other colour is 0xRRGGBB
GREY = 0x010101  # times a level, its colour
SMALL = 40  # class numbers up to this may have any gaps; above it, values are spread to be seen
NO_PIXELS = np.zeros((0, 0), np.uint8)
_DARK, _LIGHT = 32, 224  # the noise of a JPEG stays this near to black and to white
_PLATEAU = 5  # pixels; a blurred edge is narrower


class StoredMask(NamedTuple):
    kind: Kind
    values: Array  # (height, width) integers
    palette: tuple[int, ...] = ()  # the colour of each index
    is_bits: bool = False  # then its levels are 0 and 1
    is_lossy: bool = False

    def is_two_tone(self) -> bool:
        """Whether it is white on black, with other greys only where an edge was blurred."""
        levels = self.values
        if self.kind != "grey" or levels.min() < 0 or not _LIGHT <= levels.max() <= 255:
            return False
        if not (self.is_lossy or ((levels > SMALL) & (levels < 255)).any()):
            return False  # class numbers, with 255 for void
        inner = between = (levels >= _DARK) & (levels < _LIGHT)
        for _ in range(_PLATEAU - 1):
            inner = inner[1:, 1:] & inner[:-1, 1:] & inner[1:, :-1] & inner[:-1, :-1]
        return bool(20 * np.count_nonzero(inner) <= np.count_nonzero(between))


class Header(NamedTuple):
    size: tuple[int, int]  # the width and the height, once it is upright
    turn: str | None  # what sets it upright

    @property
    def stored_size(self) -> tuple[int, int]:
        return _turned(self.size, self.turn)


def read_header(path: str, role: str) -> Header:
    with _opened(path, role) as image:
        # Pillow turns a TIFF itself, and gives its size as it will then be.
        turn = turn_of(image)
        return Header(image.size if image.format == "TIFF" else _turned(image.size, turn), turn)


def read_mask(path: str, turn: str | None = None) -> StoredMask:
    """Upright, as its own tag says, or else by `turn`."""
    with _opened(path, "mask") as file:
        decode(file)
        turn = turn_of(file) or turn
        image = file if turn is None else file.transpose(Image.Transpose[turn])
        return _stored(image)._replace(is_lossy=file.format in ("JPEG", "MPO"))


def tally(values: Array) -> dict[int, int]:
    """How often each value occurs. Only the runs of equal values are sorted, which are few."""
    flat = values.ravel()
    if not flat.size:
        return {}
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
    distinct, places = np.unique(flat[starts], return_inverse=True)
    counts = np.bincount(places, np.diff(starts, append=flat.size)).astype(np.int64)
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))


def _turned(size: tuple[int, int], turn: str | None) -> tuple[int, int]:
    return size[::-1] if turn in ("ROTATE_90", "ROTATE_270", "TRANSPOSE", "TRANSVERSE") else size


@contextmanager
def _opened(path: str, role: str) -> Iterator[ImageFile]:
    try:
        with open(path, "rb") as file:
            if (image := opened(file, path)) is None:
                raise ArgumentError("it is damaged, or no image; copy it again from its source")
            yield image
        return
    except ArgumentError as error:
        problem = str(error)
    except Exception as error:  # Pillow's decoders raise half a dozen kinds on damaged data
        problem = getattr(error, "strerror", None) or f"{error}; copy it again from its source"
    raise FileError(f"cannot read the {role} {path}: {problem}")


def _stored(image: Image.Image) -> StoredMask:
    if image.mode == "P":
        colours = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
        palette = np.resize(_packed(colours), 256)
        palette[len(colours) :] = 0
        if np.array_equal(palette, np.arange(256) * GREY):  # levels that were saved as a palette
            return StoredMask("grey", np.asarray(image))
        return StoredMask("palette", np.asarray(image), tuple(palette.tolist()))
    if image.mode == "1":
        return StoredMask("grey", np.asarray(image.convert("L")) // 255, is_bits=True)
    if image.mode == "F":
        levels = np.asarray(image)
        if not (abs(levels) < 2**31).all() or (levels % 1).any():
            raise ArgumentError("its pixels are fractions, not classes; save whole numbers")
        return StoredMask("grey", levels.astype(np.int32))
    if image.mode == "L" or image.mode.startswith("I"):
        return StoredMask("grey", np.asarray(image, None if image.mode == "L" else np.int32))
    pixels = np.asarray(image.convert("RGBA"))
    if (is_clear := pixels[..., 3] < 128).any():  # as where the classes were painted on a layer
        return StoredMask("colour", np.where(is_clear, TRANSPARENT, _packed(pixels)))
    red, green, blue = (pixels[..., channel] for channel in range(3))
    if np.array_equal(red, green) and np.array_equal(red, blue):
        return StoredMask("grey", red.copy())
    return StoredMask("colour", _packed(pixels))


def _packed(pixels: Array) -> Array:
    colours = pixels[..., 0].astype(np.int32)
    for channel in (1, 2):
        colours <<= 8
        colours |= pixels[..., channel]
    return colours
