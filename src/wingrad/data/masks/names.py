"""The names of the classes of masks, from a labels.txt or a classes.txt."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from wingrad.data.labels import canonical, listing
from wingrad.data.masks.coding import VOID, MaskCoding
from wingrad.data.masks.files import TRANSPARENT
from wingrad.data.scanning import listed
from wingrad.errors import FileError

_FILES = ("labels.txt", "classes.txt", "class_names.txt")
_GAP = r"\s*[\s,;:=]\s*"
_BY_VALUE = re.compile(rf"(#[0-9a-fA-F]{{6}}|transparent|-?[0-9]{{1,9}}){_GAP}(.+)")
_BY_CHANNELS = re.compile(rf"([0-9]{{1,3}}){_GAP}" * 3 + "(.+)")


def class_names(coding: MaskCoding, folders: Iterable[str | os.PathLike[str]]) -> list[str]:
    """From the first such file in these folders, or else from the values."""
    files = (path for folder in folders for path in listed(folder)[1])
    path = next((each for each in files if os.path.basename(each).lower() in _FILES), None)
    if path is None:
        if len(coding.values) == 2 and coding.values[0] <= 0:
            return ["background", "object"]
        return [f"class {coding.written(value)}" for value in coding.values]
    lines = _lines(path)
    named = _by_value(lines, coding) or _under_a_header(lines, coding) or _by_place(lines, coding)
    if coding.values[0] <= 0:
        named.setdefault(coding.values[0], "background")
    if not named.keys() >= set(coding.values):
        example = f"{coding.written(coding.values[-1])} {lines[-1] if lines else 'cat'}"
        raise FileError(
            f"{path} does not say which name goes with each of the masks' values "
            f"{coding.listing(coding.values)}; write a line for each, such as {example!r}"
        )
    names = [named[value] for value in coding.values]
    if twice := {name for name in names if names.count(name) > 1}:
        raise FileError(f"{path} gives {listing(sorted(twice))} to several values; name each apart")
    return names


def _lines(path: str) -> list[str]:
    try:
        text = Path(path).read_text("utf-8-sig")
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise FileError(f"cannot read {path}: it is not UTF-8 text; save it as that")
    lines = (canonical(line.strip()) for line in text.splitlines())
    return [line for line in lines if line not in ("", "__ignore__")]  # labelme's line for void


def _by_value(lines: list[str], coding: MaskCoding) -> dict[int, str]:
    """Lines such as `3 cat`, `#ff0000 cat` or `255 0 0 cat`."""
    triples = [match for line in lines if (match := _BY_CHANNELS.fullmatch(line))]
    if len(triples) == len(lines):
        lines = [f"#{int(x[1]):02x}{int(x[2]):02x}{int(x[3]):02x} {x[4]}" for x in triples]
    singles = [match for line in lines if (match := _BY_VALUE.fullmatch(line))]
    if len(singles) < len(lines):
        return {}
    # A colour that no class has gets a key too, so that the lines are not then read by place.
    return {VOID if (x := coding.value_meant(m[1])) is None else x: m[2] for m in singles}


def _under_a_header(lines: list[str], coding: MaskCoding) -> dict[int, str]:
    return _by_value(lines[1:], coding) if len(lines) > 2 else {}


def _by_place(lines: list[str], coding: MaskCoding) -> dict[int, str]:
    values = coding.values
    if coding.kind == "colour" and not (len(values) == 2 and values[0] in (TRANSPARENT, 0)):
        return {}  # colours have no order that a user would know
    if values[-1] < len(lines):
        return dict(enumerate(lines))
    with_void = sorted({*values, *coding.void})
    for named in (values, with_void, [value for value in values if value > 0]):
        if len(named) == len(lines):
            return dict(zip(named, lines, strict=True))
    return {}
