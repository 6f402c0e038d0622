"""What a file is, for the message about one that cannot be read."""

from __future__ import annotations

import os
import re

PHOTO, HEIC, RAW, UTF16 = "a photo", "a HEIC photo", "a camera's RAW file", "UTF-16 text"

HEAD = 4096
# Most RAW files are TIFF files to look at, with a thumbnail as their first page.
_RAW_SUFFIXES = (".3fr", ".arw", ".cr2", ".dng", ".erf", ".nef", ".nrw", ".pef", ".sr2", ".srw")
_TEXT = rb"(\xef\xbb\xbf)?\s*"
# The first that matches the start of the file counts.
_SIGNATURES = {
    HEIC: rb".{4}ftyp(hei[cmsx]|hev[cx]|m[is]f1(?!.{0,24}avif))",
    "an AVIF photo": rb".{4}ftyp(avi[fs]|m[is]f1)",
    RAW: rb".{4}ftypcrx |II\*\0.{4}CR|IIR[OS]|IIU\0|FUJIFILMCCD-RAW",
    "a JPEG XL photo": rb"\xff\x0a|\0\0\0\x0cJXL ",
    PHOTO: rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF.{4}WEBP|II\*\0|MM\0\*",
    "a video": rb".{4}(ftyp|moov|mdat)|RIFF.{4}AVI |\x1a\x45\xdf\xa3|\0\0\x01[\xb3\xba]",
    "a DICOM scan": rb".{128}DICM",
    "a PDF document": rb"%PDF-",
    "a PostScript drawing": rb"%!PS|\xc5\xd0\xd3\xc6",
    "an OpenDocument spreadsheet": rb"PK\x03\x04.*opendocument\.spreadsheet",
    "an Excel workbook": rb"PK\x03\x04.*xl/",
    "a Word document": rb"PK\x03\x04.*word/",
    "a ZIP archive": rb"PK\x03\x04",
    "an old Excel or Word file": rb"\xd0\xcf\x11\xe0",
    "a Parquet table": rb"PAR1\x15",
    "an Arrow table": rb"ARROW1",
    "an SQLite database": rb"SQLite format 3\0",
    "a NumPy array": rb"\x93NUMPY",
    "a gzip archive": rb"\x1f\x8b",
    "a compressed archive": rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a",
    "a tar archive": rb".{257}ustar",
    "a Git LFS pointer": rb"version https://git-lfs",
    "an RTF document": rb"\{\\rtf",
    "a web page": _TEXT + rb"(?i:<!doctype html|<html)",
    "an SVG drawing": _TEXT + rb"(<[?!].*)?<svg",
    "JSON": _TEXT + rb'(\[\s*)?\{\s*"',
    UTF16: rb"\xff\xfe(?!\0\0)|\xfe\xff",
}
# Where a container's first bytes do not tell what it holds.
_BY_SUFFIX = {
    PHOTO: dict.fromkeys(_RAW_SUFFIXES, RAW),
    "a ZIP archive": {".xlsx": "an Excel workbook", ".numbers": "a Numbers spreadsheet"},
    "an old Excel or Word file": {".xls": "an Excel workbook", ".xlsx": "a locked Excel workbook"},
}


def format_of(path: str | os.PathLike[str]) -> str | None:
    """Such as "a PDF document", to follow "it is"."""
    if not os.path.isfile(path):  # opening a pipe would wait
        return None
    try:
        with open(path, "rb") as file:
            head = file.read(HEAD)
    except OSError:
        return None
    return format_of_bytes(head, os.path.splitext(path)[1])


def format_of_bytes(content: bytes, suffix: str = "") -> str | None:
    for name, signature in _SIGNATURES.items():
        if re.match(signature, content[:HEAD], re.DOTALL):
            return _BY_SUFFIX.get(name, {}).get(suffix.lower(), name)
    return None
