"""The photos and masks that a run is given, and what their values are taken to mean."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

from wingrad.data.fingerprints import file_digest, fingerprint
from wingrad.data.masks.coding import MaskCoding, void_words
from wingrad.data.masks.folder import Masks, on_threads
from wingrad.data.masks.names import class_names
from wingrad.data.masks.pairs import Folders, Layout, Pair, layout_of, pairs_in
from wingrad.data.masks.survey import survey, understand
from wingrad.data.scanning import some_of
from wingrad.errors import ArgumentError, FileError
from wingrad.models.hub import is_onnx_file
from wingrad.models.pretrained import Pretrained
from wingrad.models.trained.unet import TrainedUNet
from wingrad.recipes.photos import pixel_digests
from wingrad.recipes.task import FOR_TEXTS, Samples, Settings

_LEAST_STRATUM = 5  # photos, of which a tenth is about one


class SurveyedMasks(Masks):
    def __init__(
        self,
        pairs: Sequence[Pair],
        coding: MaskCoding,
        classes: list[str],
        pixels: Sequence[Counter[int]],
        is_thresholded: bool,
    ) -> None:
        super().__init__(pairs, coding)
        self.classes, self.is_thresholded = classes, is_thresholded
        self.pixels = pixels  # in each mask, by value

    def labelled(self) -> SurveyedMasks:
        """A mask that is void throughout teaches nothing, and may be all that is held out."""
        is_blank = [own.keys().isdisjoint(self.coding.values) for own in self.pixels]
        kept = [index for index in range(len(self)) if not is_blank[index]]
        if blank := [pair.mask for pair in compress(self.pairs, is_blank)]:
            message = f"these masks are void throughout: {some_of(blank)}"
            if not kept:
                raise FileError(f"{message}; give some that mark a class, or check --void")
            warnings.warn(f"{message}; they are left out", stacklevel=2)
        pairs, pixels = [self.pairs[at] for at in kept], [self.pixels[at] for at in kept]
        return SurveyedMasks(pairs, self.coding, self.classes, pixels, self.is_thresholded)

    @property
    def targets(self) -> list[int]:
        """The rarest value in each mask, so that validation gets its share of each class."""
        photos = Counter(value for own in self.pixels for value in own)
        rarest = [min(own, key=photos.__getitem__) for own in self.pixels]
        return rarest if max(Counter(rarest).values()) > _LEAST_STRATUM else [0] * len(self)


def is_for(data: Path, settings: Settings) -> bool:
    return data.is_dir() and not settings.nested and layout_of(data) is not None


def read(folder: Path, settings: Settings) -> Samples[SurveyedMasks]:
    settings.refuse("masks", "pixels", "bgr", *FOR_TEXTS)
    void = void_words(settings.void)
    earlier_model(settings)  # a wrong one shows before all masks are read
    training, validation = _splits(folder, settings)
    try:
        own, given = pairs_in(training), pairs_in(validation) if validation else []
        surveys = list(on_threads(survey, [pair.mask for pair in own + given]))
        coding, pixels, is_thresholded = understand(surveys, void)
    except FileError as error:
        names = " and ".join(os.path.basename(each) for each in training)
        raise FileError(f"{error}\nIf {names} are two classes of photos, add --nested") from None
    if len(coding.values) < 2:
        found = f"only the value {coding.listing(coding.values)}" if coding.values else "no value"
        voided = f" besides the void {coding.listing(coding.void)}" * bool(coding.void)
        remedy = "add --void none" if coding.void else "give masks that mark something"
        raise ArgumentError(
            f"the masks in {training.masks} have {found}{voided}, and it takes two classes; "
            f"{remedy}"
        )
    classes = class_names(coding, [folder, os.path.dirname(training.masks), training.masks])
    data = SurveyedMasks(own, coding, classes, pixels[: len(own)], is_thresholded).labelled()
    held_out = SurveyedMasks(given, coding, classes, pixels[len(own) :], is_thresholded).labelled()
    digests = (file_digest(path) for pair in own + given for path in (pair.photo, pair.mask))
    return Samples(data, held_out or None, fingerprint([len(own), *digests]))


def identify(samples: Samples[SurveyedMasks]) -> list[bytes]:
    return pixel_digests([photo for each in samples.sets for photo in each.photos])


def judged(folder: str | os.PathLike[str], coding: MaskCoding, void: str | None = None) -> Masks:
    """Those to judge a model on, read as it learnt them. Of splits, that is the test set."""
    if (words := void_words(void)) is not None:  # what was void in training can be no class
        coding = replace(coding, void=(*coding.void, *coding.values_meant(words)) if words else ())
    layout = _layout(folder, prefers_test=True)
    return Masks(pairs_in(layout.validation or layout.training, keeps_damaged=True), coding)


def earlier_model(settings: Settings) -> TrainedUNet | None:
    if settings.model is None:
        return None
    remedy = "leave --model out, or give a folder that wingrad train has trained on masks"
    if is_onnx_file(settings.model):
        raise ArgumentError(f"masks are learnt by a U-Net, not from an ONNX file; {remedy}")
    if not isinstance(pretrained := Pretrained(settings.model), TrainedUNet):
        raise ArgumentError(
            f"{settings.model} is a {pretrained.architecture}, which gives one answer for a whole "
            f"input, and masks need a U-Net; {remedy}"
        )
    return pretrained


def _layout(folder: str | os.PathLike[str], prefers_test: bool = False) -> Layout:
    if (layout := layout_of(folder, prefers_test) if os.path.isdir(folder) else None) is None:
        raise FileError(
            f"{folder} has no folders `images` and `masks`; give one that has, with files such as "
            "images/1.jpg and masks/1.png"
        )
    return layout


def _splits(folder: Path, settings: Settings) -> tuple[Folders, Folders | None]:
    training, validation, unused = _layout(folder)
    if validation and (settings.validation is not None or settings.validation_split is not None):
        unused, validation = [validation.images, *unused], None
    if settings.validation is not None:
        given = _layout(settings.validation)
        validation = given.validation or given.training
    if unused := [x for x in unused if not (validation and _lies_in(validation.images, x))]:
        message = f"training on {training.images}; these photos are left out: {some_of(unused)}"
        warnings.warn(message, stacklevel=2)
    return training, validation


def _lies_in(path: str, folder: str) -> bool:
    return Path(path).resolve().is_relative_to(Path(folder).resolve())
