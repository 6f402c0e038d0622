"""Digests that tell whether samples are the same, wherever their files lie."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from wingrad.errors import FileError


def fingerprint(samples: Iterable[object]) -> str:
    """Of texts, bytes, numbers and tuples of them, in their order."""
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(ascii(sample).encode())
    return digest.hexdigest()


def file_digest(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
