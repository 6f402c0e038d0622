"""The class of each pixel of a photo, at the photo's own size. A large one goes in tiles."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from wingrad.core.op import Array
from wingrad.data.images import Photo, read_image
from wingrad.data.masks.coding import MaskCoding
from wingrad.data.masks.files import tally
from wingrad.data.masks.scaling import normalised, shrunk
from wingrad.data.preprocessing import Preprocessing
from wingrad.errors import ArgumentError, WingradError
from wingrad.models.predicting.network import Network
from wingrad.models.predicting.photos import prefetched
from wingrad.models.predicting.predictor import Predictor, Result

# Five levels see 107 pixels to each side, and pool on a grid of 16. So with these multiples of 16,
# tiles give what the whole photo would.
_TILE, _MARGIN = 1024, 112
_BATCH_PIXELS = 2**18
_STRIP_PIXELS = 2**21  # of scores that are enlarged at once
_FAMILIAR = 4  # times the side that a model learnt at


class _Prepared(NamedTuple):
    pixels: Array  # (height, width, 3) bytes, at the working scale
    shape: tuple[int, int]  # the photo's own


class _Span(NamedTuple):
    """A tile along one axis."""

    seen: slice  # by the network, at the working scale
    decided: slice  # at the photo's own
    scale: float  # working pixels for each of the photo's

    def place(self, pixel: int) -> float:
        """Where in the tile an edge between the photo's pixels lies."""
        return float(
            min(max(pixel * self.scale, self.seen.start), self.seen.stop) - self.seen.start
        )


class MaskPredictor(Predictor):
    """`masks` is that entry of a config.json. Photos are shrunk to a short side of `short`."""

    takes = "photos"
    preprocessing: Preprocessing

    def __init__(
        self, network: Network, names: list[str], steps: Preprocessing, masks: Mapping[str, Any]
    ) -> None:
        super().__init__(network, "masks", names)
        self.preprocessing, self.coding = steps, MaskCoding.from_json(masks)
        self.short = steps.size if masks["shrinks"] else None

    def shrink_to(self, short: int) -> None:
        if not isinstance(short, int) or short < 1:
            raise ArgumentError(f"the size must be a positive integer, not {short!r}")
        self.short = short

    def _results(
        self, inputs: Iterator[Any], batch_size: int | None
    ) -> Iterator[Result | WingradError]:
        batch: list[_Prepared] = []
        for each in prefetched(self._prepared, inputs, ahead=2):
            is_error = isinstance(each, WingradError)
            if batch and (is_error or not _joins(each, batch, batch_size)):
                yield from self._segmented(batch)
                batch = []
            if isinstance(each, WingradError):
                yield each
            else:
                batch.append(each)
        if batch:
            yield from self._segmented(batch)

    def _prepared(self, photo: Photo) -> _Prepared:
        image, learnt = read_image(photo), self.preprocessing.size
        if self.short is None and min(image.size) > _FAMILIAR * learnt:
            warnings.warn(
                f"the model learnt from photos with a short side of up to {learnt}, and takes much "
                f"larger ones at their own scale; if they show things larger, add --size {learnt} "
                f"(in Python, size={learnt})",
                stacklevel=1,
            )
        working = image if self.short is None else shrunk(image, self.short)
        return _Prepared(np.asarray(working), (image.height, image.width))

    def _segmented(self, batch: list[_Prepared]) -> list[Result]:
        """These photos have one size."""
        shape, working = batch[0].shape, batch[0].pixels.shape
        masks = [np.empty(shape, np.uint8) for _ in batch]
        for rows, columns in product(*map(_spans, working[:2], shape)):
            tiles = [
                normalised(x.pixels[rows.seen, columns.seen], self.preprocessing) for x in batch
            ]
            results = self.network.each(np.stack(tiles))
            for mask, outputs in zip(masks, results, strict=True):
                (logits,) = outputs.values()
                if not np.isfinite(logits).all():
                    return [Result(outputs)] * len(batch)  # which `answer` refuses
                _decide(mask, logits[0], rows, columns)
        return [Result({"classes": mask[None]}) for mask in masks]


def shares(classes: Array, names: list[str]) -> dict[str, float]:
    """Of the pixels of a mask, for each class."""
    counts = tally(classes)
    return {name: counts.get(label, 0) / classes.size for label, name in enumerate(names)}


def _joins(photo: Any, batch: list[_Prepared], batch_size: int | None) -> bool:
    most = batch_size or _BATCH_PIXELS // (photo.shape[0] * photo.shape[1])
    return photo.shape == batch[0].shape and len(batch) < most


def _spans(working: int, own: int) -> list[_Span]:
    step = working if working <= _TILE else _TILE - 2 * _MARGIN
    return [
        _Span(
            slice(max(start - _MARGIN, 0), min(start + step + _MARGIN, working)),
            slice(start * own // working, min(start + step, working) * own // working),
            working / own,
        )
        for start in range(0, working, step)
    ]


def _decide(mask: Array, logits: Array, rows: _Span, columns: _Span) -> None:
    """Fill in a tile's part of the mask. Enlarging scores, not classes, keeps edges smooth."""
    winners = logits.argmax(0)
    left, right = columns.decided.start, columns.decided.stop
    if rows.scale == columns.scale == 1:
        inner = (
            slice(int(x.place(x.decided.start)), int(x.place(x.decided.stop)))
            for x in (rows, columns)
        )
        mask[rows.decided, columns.decided] = winners[tuple(inner)]
        return
    labels = np.flatnonzero(np.bincount(winners.ravel())).tolist()
    planes = {label: Image.fromarray(np.ascontiguousarray(logits[label])) for label in labels}
    height = max(1, _STRIP_PIXELS // (right - left))
    for top in range(rows.decided.start, rows.decided.stop, height):
        bottom = min(top + height, rows.decided.stop)
        box = columns.place(left), rows.place(top), columns.place(right), rows.place(bottom)
        strip = mask[top:bottom, left:right]
        best = np.full(strip.shape, -np.inf, np.float32)
        for label, plane in planes.items():
            scores = np.asarray(plane.resize(strip.shape[::-1], Image.Resampling.BILINEAR, box))
            strip[scores > best] = label
            np.maximum(best, scores, out=best)
