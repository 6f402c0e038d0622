"""The lines of a text file, and a source with a text on each."""

from __future__ import annotations

import codecs
import gzip
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import TextIOWrapper
from typing import Any

from wingrad.data.formats import UTF16, format_of
from wingrad.data.tables.columns import Columns
from wingrad.data.tables.source import Row, Source
from wingrad.errors import ArgumentError, FileError


@dataclass
class Lines:
    """With their ends, of which U+0085 and U+2028 are none. Each pass reads the file anew."""

    path: str
    encoding: str
    keeps_later_boms: bool = False  # where files were joined, each has brought its own

    def __iter__(self) -> Iterator[str]:
        path, number = self.path, 0
        opener = gzip.open if path.lower().endswith(".gz") else open
        try:
            with opener(path, "rb") as file, _decoded(file, self.encoding) as lines:
                for number, line in enumerate(lines, 1):
                    if "\0" in line:
                        raise self._not_text("it has null bytes")
                    is_kept = self.keeps_later_boms and number > 1
                    yield line if is_kept else line.removeprefix("\ufeff")
        except FileError:
            raise
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise FileError(f"cannot unpack {path}: {error}; get the whole file again") from None
        except OSError as error:
            raise unreadable(path, error) from None
        except LookupError:
            raise ArgumentError(
                f"there is no encoding {self.encoding!r}; give --encoding a name such as cp1252 "
                "or utf-16"
            ) from None
        except UnicodeDecodeError as error:
            number += error.object.count(b"\n", 0, error.start) + 1
            byte = error.object[error.start]
            raise self._not_text(f"line {number} has the byte {byte:#04x}") from None
        except UnicodeError as error:
            raise self._not_text(str(error)) from None

    def _not_text(self, problem: str) -> FileError:
        if format_of(self.path) == UTF16 and codecs.lookup(self.encoding).name != "utf-16":
            return FileError(
                f"{self.path} is UTF-16 text; read it with --encoding utf-16 (in Python, encoding=)"
            )
        return FileError(
            f"{self.path} is not {self.encoding} text: {problem}; save it in UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16 (in Python, encoding=)"
        )


def _decoded(file: Any, encoding: str) -> TextIOWrapper:
    """Without a BOM, UTF-16 and UTF-32 are little-endian, as for `bytes.decode`."""
    name = codecs.lookup(encoding).name
    if big_endian := {"utf-16": codecs.BOM_UTF16_BE, "utf-32": codecs.BOM_UTF32_BE}.get(name):
        encoding = f"{name}-be" if file.peek(4).startswith(big_endian) else f"{name}-le"
    return TextIOWrapper(file, encoding, newline="")


def unreadable(path: str, error: OSError) -> FileError:
    return FileError(f"cannot read the table {path}: {error.strerror}; check the path")


class PlainText(Source):
    """A `.txt` without a header."""

    header, unit = Row(0, ["text"]), "line"

    def __init__(self, path: str, columns: Columns, lines: Iterable[str]) -> None:
        super().__init__(path, columns)
        self._lines = lines

    def rows(self) -> Iterator[Row]:
        return (Row(number, [line.rstrip("\r\n")]) for number, line in enumerate(self._lines, 1))
