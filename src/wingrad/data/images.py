"""Reading a photo as a viewer shows it."""

from __future__ import annotations

import os
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO, TextIOBase
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np

from wingrad.core.locks import ForkSafeLock
from wingrad.data.decoding import decode, opened
from wingrad.data.formats import HEAD, PHOTO, format_of_bytes
from wingrad.errors import ArgumentError, DTypeError, FileError, ShapeError, type_name

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

Photo: TypeAlias = Any  # whatever `read_image` takes
_PATH = (str, os.PathLike)
_BYTES = (bytes, bytearray, memoryview)

_CHANNELS = (1, 3, 4)
_ORIENTED_BY = ("exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif")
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
# A caller's file, and a Pillow image that has yet to read its own, may be in two threads at once.
_shared = ForkSafeLock()


def read_image(path: Photo) -> Image:
    """The photo as a viewer shows it: upright, in 8-bit RGB, and white where it is transparent.

    In place of a path it takes a file's bytes, an open binary file, a Pillow image, or an array or
    a tensor of uint8 pixels: height x width, with 1, 3 (RGB) or 4 (RGBA) channels or none.
    """
    from PIL.Image import DecompressionBombError, Image

    if not isinstance(path, (Image, *_PATH, *_BYTES)) and not hasattr(path, "read"):
        return to_rgb(_of_pixels(path))
    try:
        if isinstance(path, Image):
            with _shared.lock:
                return _upright(path)
        with _file_of(path) as file:
            stored = opened(file, path if isinstance(path, _PATH) else "")
            if stored is None:
                raise ArgumentError(_why_no_photo(path, file))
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
            message = f"{_name_of(path)} has several frames or pages, and only the first is read"
            warnings.warn(message, stacklevel=2)
        return image
    raise FileError(f"cannot read {_name_of(path)}: {problem}")


def is_one_photo(given: object) -> bool:
    """As opposed to a list of them, a generator, or a column of paths."""
    if isinstance(given, (*_PATH, *_BYTES)) or hasattr(given, "read"):
        return True
    if hasattr(given, "dtype"):
        return getattr(given.dtype, "kind", None) not in ("O", "U")
    return not isinstance(given, Iterable)


def _name_of(photo: Photo) -> str:
    return f"the photo {os.fspath(photo)}" if isinstance(photo, _PATH) else "the photo"


def is_image(path: str) -> bool:
    """By its header, whatever its name."""
    try:
        with open(path, "rb") as file:
            return opened(file, path) is not None
    except Exception:
        return False


@contextmanager
def _file_of(photo: Photo) -> Iterator[IO[bytes]]:
    """One that can be read from any place, and in this thread alone."""
    if isinstance(photo, _PATH):
        with open(photo, "rb") as file:
            yield file if file.seekable() else BytesIO(file.read())
    elif isinstance(photo, _BYTES):
        yield BytesIO(photo)
    elif isinstance(photo, TextIOBase):
        raise ArgumentError("its file is open as text; open it with the mode 'rb'")
    elif getattr(photo, "closed", False):
        raise ArgumentError("its file is closed; give its path or its bytes")
    elif hasattr(photo, "seekable") and photo.seekable():
        with _shared.lock:
            photo.seek(0)  # as Pillow does, for a photo that was just saved into it
            content = photo.read()
        yield BytesIO(content)
    else:
        yield BytesIO(photo.read())


def _of_pixels(given: Any) -> Image:
    from PIL import Image

    if not hasattr(given, "__array__"):
        raise DTypeError(
            "a photo is a path, bytes, an open file, a Pillow image or an array of pixels, "
            f"not {type_name(given)}"
        )
    pixels = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    if pixels.dtype != np.uint8:
        raise DTypeError(
            f"{pixels.dtype} pixels do not say which value is white; give uint8 from 0 to 255, "
            "before any normalising, as (pixels * 255).round().astype('uint8') does for 0 to 1"
        )
    shape = pixels.shape
    if len(shape) == 3 and (shape[0] in _CHANNELS) == (shape[2] in _CHANNELS):
        either = "either end" if shape[0] in _CHANNELS else "neither end"
        raise ShapeError(
            f"{either} of the shape {shape} can be a photo's 1, 3 or 4 channels; give height x "
            "width x channels, or a Pillow image"
        )
    if len(shape) not in (2, 3) or not pixels.size:
        advice = "; give several photos as a list, as in list(array)" * (len(shape) == 4)
        raise ShapeError(f"a photo is height x width x channels, not {shape}{advice}")
    if len(shape) == 3:
        pixels = pixels if shape[2] in _CHANNELS else pixels.transpose(1, 2, 0)
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    return Image.fromarray(np.ascontiguousarray(pixels))


def _why_no_photo(photo: Photo, file: IO[bytes]) -> str:
    file.seek(0)
    head = file.read(HEAD)
    found = format_of_bytes(head, os.path.splitext(photo)[1] if isinstance(photo, _PATH) else "")
    if found == PHOTO:
        return "it is damaged or cut off; copy it again from its source"
    found = found if head else "an empty file"
    what = f"{found}, not an image that Pillow reads" if found else "not an image in a known format"
    return f"it is {what}; give a JPEG or PNG in its place"


def _upright(stored: Image) -> Image:
    from PIL.Image import Transpose

    if not all(stored.size):
        raise ArgumentError("it has no pixels")
    decode(stored)
    image, turn = to_rgb(stored), turn_of(stored)
    for key in _ORIENTED_BY:  # or saving or reading the result would have it turned again
        image.info.pop(key, None)
    return image if turn is None else image.transpose(Transpose[turn])


def _has_more_frames(stored: ImageFile) -> bool:
    """The further frames of a camera's JPEG are previews, and those of a PSD are its layers."""
    try:
        return stored.format not in ("MPO", "PSD") and getattr(stored, "is_animated", False)
    except Exception:  # the second frame is damaged, which does the first no harm
        return True


def turn_of(stored: Image) -> str | None:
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
        image = image.convert("LA") if image.mode == "La" else image  # it converts to no other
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
