"""An INPUT of `wingrad run` for a model of sentences: a sentence, or a file of them."""

import os
import re
from contextlib import suppress
from difflib import get_close_matches

from wingrad.cli.common import read_lines
from wingrad.errors import ArgumentError, FileError

_TABLES = "txt|csv|tsv|tab|jsonl?|ndjson|xls[xm]?|ods|parquet"
_OTHER_FILES = "text|dat|log|md|xml|html?|pdf|docx?|rtf|gz|zip|np[yz]|onnx|jpe?g|png|webp|heic"
_MOST_WORDS_IN_A_NAME = 3
_WANTED = "give sentences, or a .txt with one on each line"


def sentences_of(given: str) -> list[str]:
    """The sentence itself, or the lines of the text file that it names."""
    if os.path.isdir(given):
        raise ArgumentError(f"{given} is a folder; {_WANTED}")
    if not os.path.exists(given):
        if _is_meant_as_path(given):
            raise FileError(
                f"cannot read {given}: there is no such file; check the path, or if that is "
                "the sentence, put it in a .txt"
            )
        return [given]
    if os.path.isfile(given) and not given.lower().endswith(".txt"):  # a pipe has no such name
        raise ArgumentError(f"{given} is a file; {_WANTED}")
    if not (sentences := [line for line in read_lines(given) if line]):
        raise FileError(f"{given} is empty; {_WANTED}")
    return sentences


def _is_meant_as_path(given: str) -> bool:
    """Unlike "10/10", "amazon.com" and "I could not open the report.pdf"."""
    folder, name = os.path.split(given)
    words = len(given.split())
    if "://" in given:
        return words == 1 and _ends_in(_TABLES, name)
    return bool(
        (folder.strip("/") and os.path.isdir(folder))
        or re.match(r"(\.\.?|~|/[\w.-]+)/|[A-Za-z]:\\", given)
        or (words == 1 and (given.endswith("/") or _ends_in(_OTHER_FILES, name)))
        or (_ends_in(_TABLES, name) and (words <= _MOST_WORDS_IN_A_NAME or _has_folder(given)))
        or (_ends_in(r"\w{1,7}", name) and _resembles_a_file(given))
    )


def _ends_in(suffixes: str, name: str) -> bool:
    return re.search(rf"\.({suffixes})$", name, re.IGNORECASE) is not None


def _has_folder(given: str) -> bool:
    return re.match(r"[\w.-]+/", given) is not None


def _resembles_a_file(given: str) -> bool:
    with suppress(OSError):
        return bool(get_close_matches(given, os.listdir(), 1, 0.85))
    return False
