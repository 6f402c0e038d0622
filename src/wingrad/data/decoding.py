"""Pillow's decoders, under a limit on size that a phone's photo stays within."""

from __future__ import annotations

import os
import struct
from threading import Lock
from typing import IO, TYPE_CHECKING

from wingrad.data.formats import RAW, format_of_bytes
from wingrad.errors import ArgumentError

if TYPE_CHECKING:
    from PIL import Image
    from PIL.ImageFile import ImageFile

MOST_PIXELS = 500_000_000
_PILLOWS_DEFAULT = 89_478_485  # it warns above this, and refuses twice as many
# Pillow knows these, but has no decoder for them or hands them to Ghostscript.
_NO_PHOTOS = ("BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF")
_limit_lock = Lock()


def opened(file: IO[bytes], path: str | os.PathLike[str]) -> ImageFile | None:
    """The image, with only its header read. It is `Image.open` without the limit on size."""
    from PIL import Image

    Image.preinit()  # which puts the usual formats first
    Image.init()
    head = file.read(16)
    for name in Image.ID:
        factory, accepts = Image.OPEN[name]
        try:
            verdict = accepts is None or accepts(head)
            if name in _NO_PHOTOS or not verdict or isinstance(verdict, str):  # a text says why not
                continue
            if name == "TIFF" and format_of_bytes(head, os.path.splitext(path)[1]) == RAW:
                return None  # Pillow would give its thumbnail
            file.seek(0)
            return factory(file, "")
        except (SyntaxError, IndexError, TypeError, struct.error):  # how a format declines
            continue
    return None


def decode(stored: Image.Image) -> None:
    from PIL import Image, TiffImagePlugin

    with _limit_lock:
        pixels, theirs = stored.width * stored.height, Image.MAX_IMAGE_PIXELS
        most = MOST_PIXELS if theirs == _PILLOWS_DEFAULT else theirs and 2 * theirs
        if most and pixels > most:
            raise ArgumentError(
                f"its {stored.width}x{stored.height} pixels are more than the limit of {most:,}; "
                "scale it down, or set PIL.Image.MAX_IMAGE_PIXELS = None"
            )
        if isinstance(stored, TiffImagePlugin.TiffImageFile) and theirs and pixels > theirs:
            # This decoder asks Pillow's limit again, at the moment when it allocates.
            Image.MAX_IMAGE_PIXELS = None
            try:
                stored.load_prepare()
            finally:
                Image.MAX_IMAGE_PIXELS = theirs
    stored.load()


# A worker must not be forked while another thread holds the lock.
os.register_at_fork(
    before=_limit_lock.acquire,
    after_in_parent=_limit_lock.release,
    after_in_child=_limit_lock.release,
)
