"""Telling a sentence from the mistyped name of a file."""

import os
import re
from contextlib import suppress
from difflib import get_close_matches

_TABLES = "txt|csv|tsv|tab|jsonl?|ndjson|xls[xm]?|ods|parquet"
_OTHER_FILES = "text|dat|log|md|xml|html?|pdf|docx?|rtf|gz|zip|np[yz]|onnx|jpe?g|png|webp|heic"
_MOST_WORDS_IN_A_NAME = 3


def is_meant_as_path(given: str) -> bool:
    """Unlike "10/10", "amazon.com", "/r/movies is awful" and "I could not open the report.pdf"."""
    folder, name = os.path.split(given)
    is_one_word = len(given.split()) == 1
    if "://" in given:
        return is_one_word and _ends_in(_TABLES, name)
    if re.match(r"(\.\.?|~)/|[A-Za-z]:\\", given):
        return True
    is_in_folder = bool(folder.strip("/")) and os.path.isdir(folder)
    if (is_in_folder or _ends_in(r"\w{1,7}", name)) and _resembles_a_file(folder, name):
        return True
    is_file_name = _ends_in(f"{_TABLES}|{_OTHER_FILES}", name)
    if is_in_folder:
        return is_file_name or len(name.split()) <= 1
    if is_one_word:
        return is_file_name or _is_folder_and_name(given)
    is_short = len(given.split()) <= _MOST_WORDS_IN_A_NAME
    return _ends_in(_TABLES, name) and (is_short or _starts_with_folder(given))


def _is_folder_and_name(word: str) -> bool:
    """Nothing tells "good/bad" from "data/reviews", and refusing it is the lesser harm."""
    parts = re.split(r"[/\\]", word)
    is_spelt_so = all(re.fullmatch(r"[\w.*-]*", part) for part in parts) and word[-1] != "."
    is_rating = word[0].isdigit() and parts[-1][:1].isdigit()
    return len(parts) > 1 and is_spelt_so and not is_rating and max(map(len, parts)) > 2


def _ends_in(suffixes: str, name: str) -> bool:
    return re.search(rf"\.({suffixes})$", name, re.IGNORECASE) is not None


def _starts_with_folder(given: str) -> bool:
    return re.match(r"/?[\w.-]+/", given) is not None


def _resembles_a_file(folder: str, name: str) -> bool:
    with suppress(OSError):
        return bool(get_close_matches(name, os.listdir(folder or "."), 1, 0.85))
    return False
