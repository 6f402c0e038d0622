"""Choosing the scale, the network and the schedule for a set of photos and masks."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wingrad import onnx
from wingrad.backends.cpu.runtime import available_cores
from wingrad.core.op import Array
from wingrad.data import Subset
from wingrad.data.labels import listing
from wingrad.data.masks.coding import VOID, MaskCoding
from wingrad.data.masks.files import read_header
from wingrad.data.masks.folder import Masks, on_threads
from wingrad.data.masks.scaling import resampled, shrunk_size
from wingrad.data.preprocessing import Preprocessing
from wingrad.models.predicting.masks import MaskPredictor
from wingrad.models.predicting.network import Network
from wingrad.models.pretrained import Tuning
from wingrad.models.trained.unet import TrainedUNet, mask_fields, unet_config
from wingrad.nn import Module
from wingrad.ops.creation import zeros
from wingrad.recipes.masks.loss import cross_entropy_and_dice
from wingrad.recipes.masks.muon import Muon
from wingrad.recipes.masks.picture import draw_predictions, varied
from wingrad.recipes.masks.reading import SurveyedMasks, earlier_model
from wingrad.recipes.masks.starting import expect_shares, new_unet
from wingrad.recipes.masks.windows import (
    RandomWindows,
    Scene,
    Scenes,
    Shape,
    TiledWindows,
    typical_shape,
)
from wingrad.recipes.splitting import Split
from wingrad.recipes.task import Samples, Settings, Task, picked
from wingrad.text import printable
from wingrad.train.class_counts import ClassCounts

_SIZES = (128, 192, 256, 384, 512, 768, 1024, 1536, 2048)  # short sides to work at
_FAITHFUL = 0.93  # the IoU that each class must keep when masks are shrunk and enlarged again
_PROBES = 24  # masks on which that is measured
_WINDOW, _VALIDATION_WINDOW = 160, 384  # the longest sides
_WIDTHS = (16, 32, 64, 128, 256)
_FROM_SCRATCH = Tuning(lr=0.012, weight_decay=0.05)
_WINDOWS_IN_A_RUN, _FEWEST_EPOCHS, _MOST_EPOCHS = 10_000, 10, 150
_MOST_WINDOWS = 16  # of one photo in an epoch
_COMMON = 0.25  # a class in a smaller share of the photos has them repeated


def prepare(samples: Samples[SurveyedMasks], split: Split, settings: Settings) -> Task:
    data, earlier = samples.data, earlier_model(settings)
    coding, classes, source = data.coding, data.classes, samples.validation or data
    own, held = split.training(data), split.validation(data, samples.validation)
    trained, contents = Masks(picked(own, data.pairs), coding), picked(own, data.pixels)
    judged = held and Masks(picked(held, source.pairs), coding)

    shorts = [min(read_header(x, "photo").size) for each in samples.sets for x in each.photos]
    size = settings.size or _size_for(trained, contents, max(shorts), earlier)
    steps = earlier.preprocessing if earlier else Preprocessing(crop_pct=1.0)
    steps = replace(steps, size=min(size, max(shorts)))
    fields = mask_fields(coding, shrinks=size < max(shorts))
    scenes = Scenes(trained, steps)
    window = typical_shape(scenes.scenes, _WINDOW)
    training = Subset(
        RandomWindows(scenes, window, bool(settings.flip)),
        _epoch(scenes.scenes, window, contents, not settings.no_balance),
    )
    tiles = judged and TiledWindows(Scenes(judged, steps), _VALIDATION_WINDOW)

    # Four levels see about 100 pixels across, and five see 200.
    widths = earlier.widths if earlier else _WIDTHS[: 4 + (max(window) > 112)]
    model = _model(earlier, widths, coding, training, sum(contents, Counter[int]()))

    def draw(path: Path) -> None:
        pairs, pixels = (judged or trained).pairs, picked(held, source.pixels) if held else contents
        shown = Masks([pairs[index] for index in varied(pixels)], coding)
        predictor = MaskPredictor(Network(model.eval(), "cpu"), classes, steps, fields)
        draw_predictions(path, predictor, shown, "held-out photos" if held else "training photos")

    epochs = min(max(round(_WINDOWS_IN_A_RUN / len(training)), _FEWEST_EPOCHS), _MOST_EPOCHS)
    scale = f", shrunk to a short side of {size}" * fields["shrinks"]
    action = f"fine-tuning {settings.model}" if earlier else "training a U-Net"
    return Task(
        summary=f"{action} on {len(trained):,} photos{scale}",
        classes=classes,
        training=training,
        validation=Subset(tiles, range(len(tiles))) if tiles else None,
        model=model,
        epochs=settings.epochs or epochs,
        batch_size=settings.batch_size or min(8, max(4, len(training) // 8)),
        tuning=settings.tuning(earlier.tuning if earlier else _FROM_SCRATCH),
        files={"config.json": unet_config(widths, steps, fields, classes)},
        export=lambda path: export(model, window, path),
        judged=(judged.photos, judged) if judged else None,
        targets=None,
        loss=cross_entropy_and_dice,
        optimizer=Muon,
        metrics=("accuracy", "iou"),
        pictures={"predictions.png": draw},
        notes=_understood(data, contents),
        workers=min(available_cores() // 4, 8),
    )


def export(model: Module, shape: Shape, path: Path) -> None:
    onnx.export(
        model,
        (zeros(2, 3, *shape),),
        path,
        dynamic_batch=True,
        dynamic_axes={"images": {2: "height", 3: "width"}},
        input_names=["images"],
        output_names=["logits"],
    )


def _size_for(
    masks: Masks, contents: Sequence[Counter[int]], largest: int, earlier: TrainedUNet | None
) -> int:
    """The smallest that keeps thin and small regions, as the time grows with the pixels."""
    if earlier is not None:
        return earlier.preprocessing.size if earlier.masks["shrinks"] else _SIZES[-1]
    sizes = [size for size in _SIZES if 1.25 * size < largest]  # less would not be worth the blur
    count = len(masks.coding.values)

    def confusions(index: int) -> Array:
        true = masks[index]
        shape, counts = true.shape[::-1], true != VOID
        found = np.zeros((len(sizes), count, count), np.int64)
        for confusion, size in zip(found, sizes, strict=True):
            back = resampled(resampled(true, shrunk_size(shape, size)), shape)
            differs = counts & (back != true) & (back != VOID)
            np.add.at(confusion, (true[differs], back[differs]), 1)
            right = [contents[index][x] for x in masks.coding.values] - confusion.sum(1)
            np.fill_diagonal(confusion, right)
        return found

    if sizes:
        probes = sorted({*range(0, len(masks), -(-len(masks) // _PROBES)), *varied(contents)})
        for size, confusion in zip(
            sizes, np.sum(list(on_threads(confusions, probes)), 0), strict=True
        ):
            if not (ClassCounts.of_confusion(confusion).iou < _FAITHFUL).any():
                return size
    return min(largest, _SIZES[-1])


def _epoch(
    scenes: Sequence[Scene], window: Shape, contents: Sequence[Counter[int]], balance: bool
) -> list[int]:
    """Each photo comes about as often as it has room for a window, and more with a rare class."""
    photos = Counter(value for own in contents for value in own)
    indices = []
    for index, (scene, own) in enumerate(zip(scenes, contents, strict=True)):
        room = min(max(math.prod(scene.shape) / math.prod(window), 1), _MOST_WINDOWS)
        rarity = max(_COMMON * len(contents) / min(photos[value] for value in own), 1)
        indices += [index] * round(room * math.sqrt(rarity if balance else 1))
    return indices


def _model(
    earlier: TrainedUNet | None,
    widths: Sequence[int],
    coding: MaskCoding,
    training: Subset[Any],
    pixels: Counter[int],
) -> Module:
    if earlier is not None and MaskCoding.from_json(earlier.masks).values == coding.values:
        return earlier.model()
    count = len(coding.values)
    model = earlier.model(num_classes=count) if earlier else new_unet(count, widths, training)
    expect_shares(model, [pixels[value] for value in coding.values])
    return model


def _understood(data: SurveyedMasks, contents: Sequence[Counter[int]]) -> list[str]:
    coding, pixels = data.coding, sum(contents, Counter[int]())
    photos = Counter(value for own in contents for value in own)
    how = {"palette": "by their palette's indices", "grey": "by grey level", "colour": "by colour"}
    blurred = "; as their edges are blurred, 128 and up count as 255" * data.is_thresholded
    names = dict(zip(coding.values, map(printable, data.classes), strict=True))
    names |= {value: "(void)" for value in coding.void if pixels[value]}
    values = {value: coding.written(value) for value in names}
    left, right = (max(map(len, each.values())) for each in (values, names))
    rows = [
        f"  {values[value]:>{left}}  {name:<{right}}  {pixels[value] / pixels.total():7.2%} of "
        f"the pixels, in {photos[value]:,} of the photos"
        for value, name in names.items()
    ]
    if len(names) > len(coding.values):
        void = "void is neither trained on nor judged; --void none makes it a class"
    else:
        void = "no value is void; --void N leaves one out"
    if absent := [names[value] for value in coding.values if not pixels[value]]:
        message = f"no photo to train on has {listing(absent)}, so that cannot be learnt"
        warnings.warn(message, stacklevel=2)
    return [f"the masks are read {how[coding.kind]}{blurred}:", *rows, void]
