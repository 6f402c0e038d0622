"""What a quantised file carries beside its graph: class names, and how its inputs are made."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from onnx import ModelProto, helper

from wingrad.atomic import FileKind
from wingrad.core.op import Array
from wingrad.data.images import read_image
from wingrad.data.preprocessing import Preprocessing
from wingrad.errors import ArgumentError, FileError
from wingrad.models.hub import Source, trained_folder_of
from wingrad.models.pretrained import Pretrained
from wingrad.onnx.files import read_model
from wingrad.onnx.photos import PhotoInput
from wingrad.onnx.signature import Port

FORMAT_VERSION = 1
PRODUCER = "wingrad.quantize"
_KEY, _TOKENIZER_KEY = "wingrad.interface", "wingrad.tokenizer"

# Protobuf writes fields in the order of their numbers: the IR's version, then the producer's name.
QUANTIZED = FileKind.matching(
    "a model that wingrad quantize wrote", rb"\x08.\x12\x10wingrad\.quantize"
)


@dataclass(frozen=True)
class Interface:
    label_names: list[str] | None = None
    preprocessing: Preprocessing | None = None
    # Without a `preprocessing`, photos are read as by these options of `wingrad run`.
    pixels: str | None = None
    bgr: bool = False
    size: tuple[int, int] | None = None
    tokenizer: str | None = None  # the text of a tokenizer.json
    masks: dict[str, Any] | None = None  # that entry of a U-Net's config.json
    scores: bool = False  # whether its outputs stand each for itself, so that no softmax fits

    @classmethod
    def of_model(cls, pretrained: Pretrained) -> Interface:
        names = None
        try:
            with suppress(ArgumentError):  # it gives features, or takes pairs of texts
                names = pretrained.class_names()
        except FileError as error:
            warnings.warn(f"the classes get numbers in place of names: {error}", stacklevel=2)
        scores = pretrained.gives == "scores"
        if pretrained.takes == "texts":
            return cls(names, tokenizer=pretrained.tokenizer().specification, scores=scores)
        return cls(names, pretrained.preprocessing, masks=pretrained.masks, scores=scores)

    @classmethod
    def of_file(cls, path: Source) -> Interface:
        """That in a quantised file, or of the trained folder around an export. Else it is empty."""
        if os.path.isfile(path) and os.path.getsize(path) and QUANTIZED.may_replace(path):
            return cls._parsed(path)
        folder = trained_folder_of(path)
        return cls() if folder is None else cls.of_model(Pretrained(folder))

    @classmethod
    def _parsed(cls, path: Source) -> Interface:
        notes = {each.key: each.value for each in read_model(Path(path)).metadata_props}
        try:
            fields: dict[str, Any] = json.loads(notes.get(_KEY, '{"format": 1}'))
            if (version := fields.pop("format")) != FORMAT_VERSION:
                raise FileError(f"{path} has the format {version}; upgrade Wingrad to read it")
            if steps := fields.get("preprocessing"):
                fields["preprocessing"] = Preprocessing.of(steps)
            fields["size"] = tuple(fields.get("size") or ()) or None
            return cls(**fields, tokenizer=notes.get(_TOKENIZER_KEY))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise FileError(
                f"the {_KEY} of {path} is damaged ({error!r}); quantise again"
            ) from None

    def write_into(self, model: ModelProto) -> None:
        fields = {name: value for name, value in asdict(self).items() if value}
        notes = {each.key: each.value for each in model.metadata_props}
        if tokenizer := fields.pop("tokenizer", None):
            notes[_TOKENIZER_KEY] = tokenizer
        notes[_KEY] = json.dumps({"format": FORMAT_VERSION, **fields})
        helper.set_model_props(model, notes)

    def overridden(self, pixels: str | None, bgr: bool, size: tuple[int, int] | None) -> Interface:
        """With those of the options for photos that the user has given."""
        steps = None if pixels or bgr else self.preprocessing
        if steps and size and size[0] != size[1]:
            raise ArgumentError(
                f"the model takes squares, so --size is one side, like {steps.size}"
            )
        return replace(
            self,
            preprocessing=replace(steps, size=size[0]) if steps and size else steps,
            pixels=pixels or self.pixels,
            bgr=bgr or self.bgr,
            size=None if steps else size or self.size,
        )

    def photo_reader(self, ports: Sequence[Port]) -> Callable[[str], Array]:
        """It gives a batch of one."""
        steps = self.preprocessing
        size = (steps.size, steps.size) if steps else self.size
        plain = PhotoInput(ports, self.pixels, self.bgr, size)  # which checks the ports
        if steps is None:
            return plain
        return lambda photo: steps(read_image(photo))[None].numpy()
