"""The PNG files that `wingrad run` writes for a model of masks."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from pathlib import Path

import typer
from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo

from wingrad.atomic import FileKind, atomic_write, require_writable
from wingrad.cli.common import BAD_INPUT, print_json, say
from wingrad.cli.running import printing, samples
from wingrad.cli.running.files import suffix_of
from wingrad.cli.running.loop import print_failure, run_on_samples
from wingrad.data.masks.pairs import layout_of
from wingrad.data.scanning import is_photo, listed
from wingrad.errors import ArgumentError, FileError, WingradError
from wingrad.models.predicting.masks import MaskPredictor

_MARK = "wingrad.prediction"


def _digest(mask: Image.Image) -> str:
    return hashlib.sha256(mask.tobytes()).hexdigest()


def _is_prediction(path: Path) -> bool:
    """An editor may keep the mark of a mask that someone corrects, so the mark is its digest."""
    try:
        with PngImageFile(path) as mask:
            return _MARK in mask.info and mask.info[_MARK] == _digest(mask)
    except SyntaxError:  # how Pillow says that it is no PNG
        return False


_PREDICTION = FileKind("a mask as wingrad run predicted it", _is_prediction)


def run_on_photos(
    predictor: MaskPredictor,
    model: str,
    inputs: list[str],
    output: str | None,
    batch_size: int | None,
    as_json: bool,
) -> None:
    """Without `output`, or with a table for it, each class's share of the pixels is all."""
    inputs = [part for each in inputs for part in _without_masks(each)]
    photos = samples.photos_in(inputs)
    if output is None or suffix_of(output) in (".csv", ".npz"):
        found = samples.of_photos(photos)
        return run_on_samples(predictor, model, found, output, None, batch_size, as_json)

    targets, failed = _targets(inputs, photos, output), list[dict[str, str]]()
    with printing.progress_bar(len(targets), True) as advance:
        masks = predictor.stream(targets, batch_size)
        for (photo, target), mask in zip(targets.items(), masks, strict=True):
            if isinstance(mask, WingradError):
                print_failure(photo, mask)
                failed.append({"file": photo, "error": str(mask)})
            else:
                _write(predictor.coding.image_of(mask), target)
            advance()
    written = len(targets) - len(failed)
    if as_json:
        print_json(model=model, output=output, masks=written, failed=failed)
    elif written:
        rest = f", and {len(failed):,} failed" * bool(failed)
        say(f"wrote {output}: {written:,} mask{'s' * (written > 1)}{rest}")
    if failed:
        raise typer.Exit(BAD_INPUT)
    return None


def _without_masks(given: str) -> list[str]:
    """Of a folder that was trained on, only the images are photos."""
    layout = layout_of(given) if os.path.isdir(given) else None
    if layout is None:
        return [given]
    unused = (part for each in layout.unused for part in _without_masks(each))
    return [*(each.images for each in (layout.training, layout.validation) if each), *unused]


def _targets(inputs: list[str], photos: list[str], output: str) -> dict[str, Path]:
    """The mask's file for each photo. All are checked here, before any work."""
    if suffix_of(output) == ".png" and len(photos) == 1 and not os.path.isdir(output):
        if os.path.realpath(output) == os.path.realpath(photos[0]):
            raise ArgumentError(f"-o {output} would overwrite an input; choose another name")
        require_writable(output, _PREDICTION)
        return {photos[0]: Path(output)}
    if not os.path.isdir(output) and (
        os.path.lexists(output) or suffix_of(output) in (".png", ".npy")
    ):
        raise ArgumentError(
            f"-o cannot be {output}; name a folder for the masks, a .png for that of one photo, or "
            "a .csv for each class's share of the pixels"
        )
    folder = Path(output).resolve()
    photos = [  # an earlier run may have written inside the folder of the photos
        each
        for each in dict.fromkeys(photos)
        if not (
            Path(each).resolve().is_relative_to(folder)
            and os.path.isfile(each)
            and _PREDICTION.may_replace(each)
        )
    ]
    if not photos:
        raise ArgumentError(f"-o {output} would overwrite the inputs; choose another folder")
    parents = (each if os.path.isdir(each) else os.path.dirname(each) for each in inputs)
    root = os.path.commonpath([os.path.abspath(each) for each in parents])
    names = [Path(output, os.path.relpath(each, root)) for each in photos]
    stems = Counter(str(name.with_suffix("")).casefold() for name in names)
    targets = [
        name.with_suffix(".png")
        if stems[str(name.with_suffix("")).casefold()] == 1
        else Path(f"{name}.png")
        for name in names
    ]
    if twice := [name for name, count in Counter(targets).items() if count > 1]:
        raise ArgumentError(f"two photos would both have the mask {twice[0]}; rename one")
    for parent in {target.parent for target in targets if target.parent.is_dir()}:
        others = (x for x in listed(parent)[1] if is_photo(x) and not _PREDICTION.may_replace(x))
        if other := next(others, None):
            raise FileError(
                f"will not write masks beside or over {other}, which is not {_PREDICTION.name}; "
                "choose a new folder for -o"
            )
    return dict(zip(photos, targets, strict=True))


def _write(mask: Image.Image, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot write to {path.parent}: {error.strerror}") from None
    notes = PngInfo()
    notes.add_text(_MARK, _digest(mask))
    with atomic_write(path, _PREDICTION) as temporary:
        mask.save(temporary, "PNG", pnginfo=notes)
