"""Reading the planner's text files."""

from __future__ import annotations

from http.client import HTTPException
from typing import IO
from urllib.request import urlopen

from wingrad.errors import FileError

MOST_BYTES = 64 << 20


def read_text(source: str, may_be_url: bool = False) -> str:
    is_url = may_be_url and source.startswith(("http://", "https://"))
    try:
        file: IO[bytes]
        with urlopen(source, timeout=60) if is_url else open(source, "rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise FileError(f"cannot read {source}: it has more than {MOST_BYTES >> 20} MiB")
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise FileError(f"cannot read {source}: it is not text in UTF-8; save it as that") from None
    except (OSError, ValueError, HTTPException) as error:
        raise FileError(
            f"cannot read {source}: {getattr(error, 'strerror', None) or error}"
        ) from None
