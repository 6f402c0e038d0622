"""Writing a picture with a mark, by which a later one knows that it may take its place."""

from __future__ import annotations

import io
import os
import zlib
from pathlib import Path
from typing import Any

from wingrad.atomic import FileKind, atomic_write

_MARK = b"wingrad.format=1"
_PNG_HEADER = 33  # bytes of the signature and the IHDR chunk, which must come first

PICTURE = FileKind.matching(
    "a picture that Wingrad drew", rb"(\x89PNG|<\?xml|%PDF).*wingrad\.format=\d"
)


def save_figure(figure: Any, path: str | os.PathLike[str]) -> None:
    """A figure of matplotlib's, as the PNG, SVG or PDF file that `path` names."""
    picture = io.BytesIO()
    figure.savefig(picture, format=Path(path).suffix.lower()[1:])
    save_picture(picture.getvalue(), path)


def save_picture(picture: bytes, path: str | os.PathLike[str]) -> None:
    with atomic_write(path, PICTURE) as temporary:
        temporary.write_bytes(_marked(picture))


def _marked(picture: bytes) -> bytes:
    if picture.startswith(b"\x89PNG"):
        text = b"tEXtDescription\0" + _MARK
        chunk = (len(text) - 4).to_bytes(4) + text + zlib.crc32(text).to_bytes(4)
        return picture[:_PNG_HEADER] + chunk + picture[_PNG_HEADER:]
    if picture.startswith(b"%PDF"):  # after all that the file's offsets point to
        body, last, trailer = picture.rpartition(b"startxref")
        return b"%s%%%s\n%s%s" % (body, _MARK, last, trailer)
    return b"%s<!-- %s -->\n" % (picture, _MARK)
