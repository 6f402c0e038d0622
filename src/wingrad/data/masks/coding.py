"""Which value in a mask's file stands for which class, to read masks and to write them alike."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from wingrad.core.op import Array
from wingrad.data.masks.files import GREY, NO_PIXELS, TRANSPARENT, Kind, StoredMask, tally
from wingrad.errors import ArgumentError

VOID = -1  # among classes: a pixel that is neither trained on nor judged
MOST_CLASSES = 255
BLACK_AND_WHITE = (0, 255)
_MOST_LISTED = 12


@dataclass(frozen=True)
class MaskCoding:
    kind: Kind
    values: tuple[int, ...]  # of each class: an index, a level or a colour
    void: tuple[int, ...] = ()
    palette: tuple[int, ...] = ()  # the colour of each index

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        kind, lists = fields["kind"], (fields["values"], fields["void"], fields["palette"])
        if kind not in ("palette", "grey", "colour"):
            raise ArgumentError(f"masks have a palette, or are grey or in colour, not {kind!r}")
        values, void, palette = (tuple(parsed(str(x)) for x in each) for each in lists)
        return cls(kind, values, void, palette)

    def as_json(self) -> dict[str, Any]:
        values, void = (
            [self.written(x) if self.kind == "colour" else x for x in each]
            for each in (self.values, self.void)
        )
        palette = list(map(_colour_text, self.palette))
        return {"kind": self.kind, "values": values, "void": void, "palette": palette}

    def written(self, value: int) -> str:
        return _colour_text(value) if self.kind == "colour" else str(value)

    def listing(self, values: Any) -> str:
        shown = [self.written(value) for value in sorted(values)]
        more = f" and {len(shown) - _MOST_LISTED:,} more" * (len(shown) > _MOST_LISTED)
        return ", ".join(shown[:_MOST_LISTED]) + more

    def value_of(self, stored: int, mask: StoredMask) -> int | None:
        """What a file's value is in this coding, as an editor may have saved it in another way."""
        if mask.is_bits:
            stored *= 1 if 1 in self.values else 255
        if mask.kind == self.kind or (mask.kind, self.kind) == ("grey", "palette"):
            return stored
        if mask.kind == "palette":
            colour = mask.palette[stored]
        else:
            colour = stored if mask.kind == "colour" else stored * GREY
        if self.kind == "palette":
            indices = (x for x in (*self.values, *self.void) if 0 <= x < len(self.palette))
            return next((index for index in indices if self.palette[index] == colour), None)
        if self.kind == "colour":
            return colour
        return colour // GREY if colour % GREY == 0 else None

    def value_meant(self, word: str) -> int | None:
        """By a user, who may know a palette's index by its colour, or the colour white as 255."""
        kind: Kind = "grey" if word[-1].isdigit() and word[0] != "#" else "colour"
        return self.value_of(parsed(word), StoredMask(kind, NO_PIXELS))

    def values_meant(self, words: Iterable[str]) -> tuple[int, ...]:
        return tuple(sorted({x for x in map(self.value_meant, words) if x is not None}))

    def classes_of(self, mask: StoredMask) -> Array:
        """The (height, width) class numbers, with `VOID`."""
        classes = {x: n for n, x in enumerate(self.values)} | dict.fromkeys(self.void, VOID)
        meant = {stored: self.value_of(stored, mask) for stored in tally(mask.values)}
        if all(value in classes for value in meant.values()):
            table = np.array([classes[x] for x in meant.values() if x is not None], np.int16)
            return _looked_up(mask.values, list(meant), table)
        if self.kind == "grey" and self.values == BLACK_AND_WHITE and mask.is_two_tone():
            return np.where(mask.values < 128, np.int16(classes[0]), np.int16(classes[255]))
        unknown = [stored for stored, value in meant.items() if value not in classes]
        raise ArgumentError(
            f"it has {MaskCoding(mask.kind, ()).listing(unknown)}, where the model's classes are "
            f"{self.listing(self.values)}; save it as the masks that the model was trained on, "
            "or name a value that does not count with --void"
        )

    def image_of(self, classes: Array) -> Image.Image:
        """To be saved as a PNG."""
        values = np.array(self.values)
        if self.kind == "colour":
            channels = [values >> 16, values >> 8, values, 255 * (values != TRANSPARENT)]
            table = np.stack(channels[: 3 + (TRANSPARENT in self.values)], 1).astype(np.uint8)
            table[values == TRANSPARENT] = 0
            return Image.fromarray(table[classes])
        image = Image.fromarray(values.astype(np.uint8 if values.max() < 256 else "<u2")[classes])
        if self.kind == "palette":
            image.putpalette(b"".join(colour.to_bytes(3) for colour in self.palette))
        return image


def parsed(text: str) -> int:
    """A value as `written` gives it."""
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return int(text[1:], 16)
    if text == "transparent":
        return TRANSPARENT
    if re.fullmatch(r"-?[0-9]{1,9}", text):
        return int(text)
    raise ArgumentError(
        f"a mask's value is a number such as 255 or a colour such as '#e0e0c0', not {text!r}"
    )


def void_words(option: str | None) -> list[str] | None:
    """Of `--void`, which is "none" or values with commas between them."""
    if option is None:
        return None
    if (words := [word.strip() for word in option.lower().split(",")]) == ["none"]:
        return []
    try:
        for word in words:
            parsed(word)
    except ArgumentError as error:
        raise ArgumentError(f"--void is none, or the values that do not count; {error}") from None
    return words


def _colour_text(colour: int) -> str:
    return "transparent" if colour == TRANSPARENT else f"#{colour:06x}"


def _looked_up(values: Array, keys: list[int], table: Array) -> Array:
    """`keys` are sorted, and have all the values."""
    if values.dtype == np.uint8:
        return table[np.searchsorted(keys, range(256)).clip(max=len(keys) - 1)][values]  # type: ignore[no-any-return]
    return table[np.searchsorted(keys, values)]
