"""Reading a photo as a viewer shows it."""

from __future__ import annotations

import os
import struct
import warnings
from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np

from wingrad.data.decoding import decode, opened
from wingrad.data.formats import PHOTO, format_of
from wingrad.errors import ArgumentError, DTypeError, FileError

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def read_image(path: str | os.PathLike[str]) -> Image:
    """The photo as a viewer shows it: upright, in 8-bit RGB, and white where it is transparent."""
    from PIL.Image import DecompressionBombError

    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"expected the path of a photo, not {type(path).__name__}")
    try:
        with open(path, "rb") as file:
            stored = opened(file if file.seekable() else BytesIO(file.read()), path)
            if stored is None:
                raise ArgumentError(_why_no_photo(path))
            image, has_more = _upright(stored), _has_more_frames(stored)
    except FileNotFoundError:
        problem = "there is no such file; check the path"
        if os.path.islink(path):
            problem = f"it is a link to {os.readlink(path)}, which is not there"
    except IsADirectoryError:
        problem = f"it is a folder; name the photos in it, as in {os.path.join(path, '*.jpg')}"
    except PermissionError:
        problem = "reading it is not permitted; check the file's permissions"
    except ArgumentError as error:
        problem = str(error)
    except DecompressionBombError:
        problem = "it has more pixels than Pillow reads in this format; save it as JPEG or PNG"
    except MemoryError:
        problem = "its pixels do not fit in memory; scale it down"
    except Exception as error:  # Pillow's decoders raise half a dozen kinds on damaged data
        problem = f"{error}; copy it again from its source, or save it anew as JPEG or PNG"
    else:
        if has_more:
            message = f"{os.fspath(path)} has several frames or pages, and only the first is read"
            warnings.warn(message, stacklevel=2)
        return image
    raise FileError(f"cannot read the photo {os.fspath(path)}: {problem}")


def is_image(path: str) -> bool:
    """By its header, whatever its name."""
    try:
        with open(path, "rb") as file:
            return opened(file, path) is not None
    except Exception:
        return False


def _why_no_photo(path: str | os.PathLike[str]) -> str:
    found = format_of(path)
    if found == PHOTO:
        return "it is damaged or cut off; copy it again from its source"
    if found is None and not os.path.getsize(path):
        found = "an empty file"
    what = f"{found}, not an image that Pillow reads" if found else "not an image in a known format"
    return f"it is {what}; give a JPEG or PNG in its place"


def _upright(stored: ImageFile) -> Image:
    from PIL.Image import Transpose

    decode(stored)
    image, turn = to_rgb(stored), _turn(stored)
    image.info.pop("exif", None)  # or saving the result would have it turned again
    return image if turn is None else image.transpose(Transpose[turn])


def _has_more_frames(stored: ImageFile) -> bool:
    """The further frames of a camera's JPEG are previews, and those of a PSD are its layers."""
    try:
        return stored.format not in ("MPO", "PSD") and getattr(stored, "is_animated", False)
    except Exception:  # the second frame is damaged, which does the first no harm
        return True


def _turn(stored: Image) -> str | None:
    """What sets the photo upright. Pillow's `exif_transpose` fails on a fault in any other tag."""
    try:
        return _TURNS.get(stored.getexif().get(_ORIENTATION_TAG, 1))
    except (SyntaxError, ValueError, struct.error):  # viewers show such a photo as it is stored
        return None


def to_rgb(image: Image) -> Image:
    from PIL import Image

    # Of the formats that Pillow reads as 32-bit integers, only these two fix the range at 16 bits.
    if image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM")):
        kind = "floating-point" if image.mode == "F" else "signed or 32-bit"
        raise ArgumentError(
            f"the image's {kind} pixels do not say which value is white; "
            "scale them to 8 or 16 unsigned bits"
        )
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey at 255, which turns nearly all of it white.
        levels = np.asarray(image).clip(0, 65535) / 257
        image = Image.fromarray(levels.round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def cropped(image: Image, box: tuple[int, int, int, int]) -> Image:
    """`image.crop(box)`, which would refuse a large part of a phone's photo."""
    from PIL import Image

    size, most = (box[2] - box[0], box[3] - box[1]), Image.MAX_IMAGE_PIXELS
    if most is None or size[0] * size[1] <= most:
        return image.crop(box)
    return image.transform(size, Image.Transform.EXTENT, box)
