"""Faults that users of frameworks have reported in the reading of data."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

import wingrad as wg
from wingrad import data
from wingrad.check.scenarios.registry import expect_values
from wingrad.check.scenarios.semantics import pitfall

_GREEN, _WHITE = (0, 255, 0), (255, 255, 255)


class _Draws(data.Dataset[float]):
    def __len__(self) -> int:
        return 6

    def __getitem__(self, index: int) -> float:
        return np.random.random()


@pitfall
def workers_draw_different_numbers(backend: Any) -> None:
    def two_epochs() -> list[float]:
        wg.manual_seed(5)
        loader: data.DataLoader[Any] = data.DataLoader(_Draws(), num_workers=2)
        return [x.item() for _ in range(2) for x in loader]

    drawn = two_epochs()
    expect_values("the count of different numbers", len(set(drawn)), 12)
    expect_values("the numbers for the same seed", two_epochs(), drawn)


@pitfall
def a_photo_stands_upright(backend: Any) -> None:
    stored, tags = Image.new("RGB", (48, 16), _WHITE), Image.Exif()
    stored.paste(_GREEN, (0, 0, 16, 16))
    tags[ExifTags.Base.Orientation] = 8  # to be turned anticlockwise
    stored.save("turned.jpg", exif=tags)
    photo = data.read_image("turned.jpg")
    expect_values("the size", photo.size, (16, 48))
    expect_values("the bottom's colour", np.asarray(photo)[-1, 0] / 255, (0, 1, 0), 0.05)


@pitfall
def a_palette_gives_colours(backend: Any) -> None:
    stored = Image.frombytes("P", (2, 1), bytes([1, 0]))
    stored.putpalette([*_WHITE, *_GREEN])
    stored.save("palette.png")
    expect_values("the colours", data.read_image("palette.png"), [[_GREEN, _WHITE]])


@pitfall
def an_ellipsis_ends_no_line(backend: Any) -> None:
    Path("table.csv").write_bytes(b"text,label\nwell\x85 maybe,a\nno,b\n")
    for encoding in ("cp1252", "latin-1"):
        rows = len(data.TextTable("table.csv", encoding=encoding))
        expect_values(f"the rows in {encoding}", rows, 2)
