"""Working out from all the masks of a dataset what their values mean."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from wingrad.data.masks.coding import BLACK_AND_WHITE, MOST_CLASSES, MaskCoding
from wingrad.data.masks.files import GREY, NO_PIXELS, SMALL, Kind, StoredMask, read_mask, tally
from wingrad.data.scanning import some_of
from wingrad.errors import ArgumentError, FileError

_USUAL_VOID = (-100, -1, 255, 65535)
_VOID_COLOUR = 0xE0E0C0  # that of index 255 in Pascal VOC's palette, which most tools write
_SHARP = "save masks as PNG, drawn and resized without smoothing (nearest neighbour)"


class Survey(NamedTuple):
    """What one mask holds."""

    path: str
    mask: StoredMask  # without its pixels
    counts: dict[int, int]  # of each stored value
    solid: dict[int, int]  # of those pixels that are the corner of a square of four
    is_two_tone: bool

    def counted(self, coding: MaskCoding, solid: bool = False) -> Counter[int]:
        """By the values of this coding."""
        found = Counter[int]()
        for stored, count in (self.solid if solid else self.counts).items():
            if (value := coding.value_of(stored, self.mask)) is not None:
                found[value] += count
        return found


class Understood(NamedTuple):
    coding: MaskCoding
    pixels: list[Counter[int]]  # in each mask, by value
    is_thresholded: bool = False


def survey(path: str) -> Survey:
    mask = read_mask(path)
    counts, x = tally(mask.values), mask.values
    if len(counts) > MOST_CLASSES + 1:
        raise FileError(
            f"{path} has {len(counts):,} different values, so it is no mask of at most "
            f"{MOST_CLASSES} classes; {_SHARP}"
        )
    corners = x[1:, 1:]
    is_solid = (corners == x[1:, :-1]) & (corners == x[:-1, 1:]) & (corners == x[:-1, :-1])
    is_two_tone = (len(counts) > 2 or mask.is_lossy) and mask.is_two_tone()
    rest = mask._replace(values=NO_PIXELS)
    return Survey(path, rest, counts, tally(corners[is_solid]), is_two_tone)


def understand(surveys: Sequence[Survey], words: Sequence[str] | None) -> Understood:
    """`words` are those of `--void`; None leaves it to the values."""
    coding = _without_values(surveys)
    pixels = [each.counted(coding) for each in surveys]
    total = sum(pixels, Counter[int]())
    if _is_smoothed(surveys, coding, total):
        return _thresholded(surveys, pixels, coding, bool(words))
    if words is not None:
        void = _given_void(replace(coding, values=tuple(sorted(total))), words)
    else:
        void = _usual_void(coding.kind, total.keys())
        if total.keys() == {0, 1, 255}:
            _refuse_two_spellings(surveys, pixels)
    values = tuple(sorted(total.keys() - set(void)))
    if len(values) > MOST_CLASSES:
        raise FileError(
            f"the masks, such as {surveys[0].path}, have {len(values):,} different values, and at "
            f"most {MOST_CLASSES} can be classes; give all objects of a class one value, "
            f"and {_SHARP}"
        )
    if coding.kind == "grey" and (odd := {x for x in values if not 0 <= x < 2**16}):
        raise FileError(
            f"{_named(surveys, pixels, lambda own: not odd.isdisjoint(own))} hold "
            f"{coding.listing(odd)}, and a class is from 0 to 65535; name what does not count "
            "with --void"
        )
    last = max((x for x in (*values, *void) if x < 256), default=0)
    palette = coding.palette[: last + 1]
    return Understood(MaskCoding(coding.kind, values, void, palette), pixels)


def _without_values(surveys: Sequence[Survey]) -> MaskCoding:
    """The kind that all the files can be read as. An optimiser may have changed some of them."""
    palettes = [each for each in surveys if each.mask.kind == "palette"]
    others = [each for each in surveys if each.mask.kind != "palette"]
    levels = {x for each in others if not each.mask.is_bits for x in each.counts}
    entries = {(x, each.mask.palette[x]) for each in palettes for x in each.counts}
    has_colours = any(each.mask.kind == "colour" for each in others)
    # Where each file numbers just the colours that it has, an index means nothing.
    are_own = len(dict(entries)) < len(entries) and all(
        max(each.counts) == len(each.counts) - 1 for each in palettes
    )
    if palettes and not (has_colours or are_own) and levels <= dict(entries).keys():
        palette = list(palettes[0].mask.palette)
        for index, colour in sorted(entries):
            palette[index] = colour
        return MaskCoding("palette", (1,), palette=tuple(palette))
    if has_colours or any(colour % GREY for _, colour in entries):
        return MaskCoding("colour", ())
    return MaskCoding("grey", (1,) if 1 in levels and 255 not in levels else ())


def _is_smoothed(surveys: Sequence[Survey], coding: MaskCoding, total: Counter[int]) -> bool:
    """Smoothing leaves many values that lie only along edges."""
    if any(each.mask.is_lossy for each in surveys):
        return True
    if coding.kind == "palette" or _are_class_numbers(total.keys() - set(_USUAL_VOID), SMALL):
        return False
    solid = sum((each.counted(coding, solid=True) for each in surveys), Counter[int]())
    thin = sum(10 * solid[value] < count for value, count in total.items())
    are_ramps = len(total) > 16 and all(x.is_two_tone for x in surveys if len(x.counts) > 1)
    return are_ramps or thin > max(2, len(total) - thin)


def _thresholded(
    surveys: Sequence[Survey],
    pixels: Sequence[Counter[int]],
    coding: MaskCoding,
    wants_void: bool,
) -> Understood:
    """Only with two classes does a blurred edge still tell which of them a pixel has."""
    unclear = [
        each
        for each, own in zip(surveys, pixels, strict=True)
        if not (each.is_two_tone or own.keys() <= set(BLACK_AND_WHITE))
    ]
    if unclear or coding.kind != "grey":
        lossy = [each for each in surveys if each.mask.is_lossy]
        worst = lossy or sorted(unclear or surveys, key=lambda each: -len(each.counts))
        raise FileError(
            f"the classes of {some_of([each.path for each in worst])} cannot be told, as "
            f"{'JPEG' if lossy else 'smoothing'} has blended their values; {_SHARP}"
        )
    if wants_void:
        raise ArgumentError(f"--void needs exact values, which these masks have lost; {_SHARP}")
    halves = [Counter[int]() for _ in pixels]
    for half, own in zip(halves, pixels, strict=True):
        for value, count in own.items():
            half[255 * (value >= 128)] += count
    return Understood(replace(coding, values=BLACK_AND_WHITE), halves, is_thresholded=True)


def _given_void(found: MaskCoding, words: Sequence[str]) -> tuple[int, ...]:
    if absent := [word for word in words if found.value_meant(word) not in found.values]:
        warnings.warn(
            f"no mask has the {', '.join(absent)} of --void; they have "
            f"{found.listing(found.values)}",
            stacklevel=2,
        )
    return found.values_meant(words)


def _usual_void(kind: Kind, values: Collection[int]) -> tuple[int, ...]:
    """255 is void beside class numbers, but the object in 0/255 and a class in 0/128/255."""
    if kind == "colour":
        return (_VOID_COLOUR,) if _VOID_COLOUR in values and len(values) > 2 else ()
    others = [value for value in values if value not in _USUAL_VOID]
    are_numbers = kind == "palette" or _are_class_numbers(others, max(SMALL, 2 * len(others)))
    has_void = len(others) > 1 and are_numbers
    return tuple(x for x in _USUAL_VOID if x in values and (has_void or x < 0))


def _are_class_numbers(values: Collection[int], most: int) -> bool:
    return max(values, default=0) <= most


def _refuse_two_spellings(surveys: Sequence[Survey], pixels: Sequence[Counter[int]]) -> None:
    if not any(1 in own and 255 in own for own in pixels):
        raise FileError(
            f"some masks have 1 ({_named(surveys, pixels, lambda own: 1 in own)}) and others 255 "
            f"({_named(surveys, pixels, lambda own: 255 in own)}), but none has both; if both "
            "are the object, save all masks alike, and if 255 does not count, add --void 255"
        )


def _named(
    surveys: Sequence[Survey], pixels: Sequence[Counter[int]], test: Callable[[Counter[int]], bool]
) -> str:
    return some_of([each.path for each, own in zip(surveys, pixels, strict=True) if test(own)])
