"""`wingrad run` for an ONNX file."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import typer

import wingrad as wg
from wingrad.atomic import require_writable
from wingrad.cli.common import (
    BAD_INPUT,
    console,
    print_error,
    print_json,
    print_predictions,
    read_lines,
)
from wingrad.core.op import Array
from wingrad.errors import ArgumentError, FileError, ShapeError
from wingrad.models.classifier import likeliest
from wingrad.models.interface import Interface
from wingrad.models.text.inputs import TextInputs
from wingrad.onnx.arrays import OUTPUTS, read_inputs, write_outputs
from wingrad.onnx.photos import PhotoInput

Outputs = dict[str, Array]


@dataclass
class OnnxRun:
    model: str
    output: str | None
    labels: str | None
    top: int
    as_json: bool
    device: str

    def __post_init__(self) -> None:
        self._module = wg.onnx.load(self.model).to(self.device)
        self._traced = wg.function(self._module)
        self._class_names = None if self.labels is None else _read_labels(self.labels)

    @cached_property
    def interface(self) -> Interface:
        return Interface.of_file(self.model)

    def on_arrays(self, paths: list[str]) -> None:
        outputs = self._compute(*read_inputs(paths, self._module.inputs))
        self._save([outputs])
        if self.as_json:
            print_json(model=self.model, file=self.output, outputs=_described(outputs))
        else:
            _print_outputs(outputs, "")
            self._print_saved()

    def on_photos(
        self, photos: list[str], pixels: str | None, bgr: bool, size: tuple[int, int] | None
    ) -> None:
        known = self.interface
        read = known.overridden(pixels, bgr, size).photo_reader(self._module.inputs)
        if isinstance(read, PhotoInput) and not (pixels or known.pixels):
            console(stderr=True).print(f"photos are read as {read}; --pixels and --bgr change that")
        results: list[dict[str, Any]] = []
        kept: list[Outputs] = []
        for photo in photos:
            try:
                outputs = self._compute(read(photo))
            except FileError as error:
                if self.output is not None:  # a gap would put the later rows out of step
                    raise
                print_error(error)
                results.append({"file": photo, "error": str(error)})
                continue
            except ShapeError as error:
                raise ShapeError(f"{photo} does not fit the model; try --size ({error})") from None
            results.append({"file": photo, **self._report(photo, outputs)})
            kept += [outputs] if self.output else []
        self._save(kept)
        if self.as_json:
            print_json(model=self.model, file=self.output, photos=results)
        else:
            self._print_saved()
        if any("error" in result for result in results):
            raise typer.Exit(BAD_INPUT)

    def on_sentences(self, sentences: list[str], tokenizer: str) -> None:
        encode, results, kept = TextInputs(tokenizer, self._module.inputs), [], list[Outputs]()
        for sentence in sentences:
            outputs = self._compute(*encode([sentence]))
            results.append({"text": sentence, **self._report(sentence, outputs)})
            kept += [outputs] if self.output else []
        self._save(kept, "sentence")
        if self.as_json:
            print_json(model=self.model, file=self.output, sentences=results)
        else:
            self._print_saved()

    def _compute(self, *inputs: Array) -> Outputs:
        with wg.no_grad():
            results = self._traced(*(wg.as_tensor(x, device=self.device) for x in inputs))
        ports = self._module.outputs
        results = results if len(ports) > 1 else [results]
        if not all(isinstance(result, wg.Tensor) for result in results):
            raise ArgumentError("the model returns a sequence; run it from Python, by wg.onnx.load")
        return {port.name: y.cpu().numpy() for port, y in zip(ports, results, strict=True)}

    def _report(self, photo: str, outputs: Outputs) -> dict[str, Any]:
        """One row of scores is taken for a classifier's."""
        scores, *others = outputs.values()
        is_row = scores.dtype.kind == "f" and scores.ndim > 1 and 1 < scores.shape[1] == scores.size
        if self.labels is not None and (others or not is_row):
            raise ArgumentError(
                "--labels is for a classifier, with one row of scores, but the model gives "
                + ", ".join(f"{name!r}: {array.shape}" for name, array in outputs.items())
            )
        if others or not is_row or not np.isfinite(scores).all():
            if not self.as_json:
                console().print(photo, style="bold")
                _print_outputs(outputs, "  ")
            return {"outputs": _described(outputs)}
        names = self._class_names or self.interface.label_names
        names = names or [f"class {label}" for label in range(scores.size)]
        if len(names) != scores.size:
            raise ArgumentError(
                f"{self.labels or self.model} has {len(names)} names, but the model has "
                f"{scores.size} classes"
            )
        row = wg.tensor(scores.ravel()).float()
        are_probabilities = row.min() >= 0 and abs(row.sum() - 1) < 0.01
        predictions = likeliest(row if are_probabilities else row.softmax(0), names, self.top)
        if not self.as_json:
            print_predictions(photo, predictions)
        return {"predictions": [each._asdict() for each in predictions]}

    def _save(self, runs: list[Outputs], noun: str = "photo") -> None:
        if self.output is None:
            return
        joined = {}
        for name, first in runs[0].items():
            parts = [run[name] for run in runs]
            if any(part.shape != first.shape for part in parts):
                raise ShapeError(
                    f"the {noun}s give {name!r} different shapes, which one array cannot hold; "
                    f"{'give --size, or ' * (noun == 'photo')}run one {noun} at a time"
                )
            join = np.concatenate if first.shape[:1] == (1,) else np.stack
            joined[name] = join(parts) if parts[1:] else first
        write_outputs(self.output, joined)

    def _print_saved(self) -> None:
        if self.output is not None:
            console().print(f"wrote {self.output}")


def check_output(output: str, inputs: list[str]) -> None:
    if Path(output).suffix.lower() != ".npz":
        raise ArgumentError(f"the outputs are written as .npz, so -o cannot be {output}")
    if os.path.realpath(output) in map(os.path.realpath, inputs):
        raise ArgumentError(f"-o {output} would overwrite an input; choose another name")
    require_writable(output, OUTPUTS)


def _read_labels(path: str) -> list[str]:
    lines = read_lines(path)
    if not lines[1:]:
        raise FileError(f"{path} holds no list of classes; write one name on each line")
    return lines


def _described(outputs: Outputs) -> list[dict[str, Any]]:
    return [
        {"name": name, "dtype": array.dtype.name, "shape": array.shape}
        for name, array in outputs.items()
    ]


def _print_outputs(outputs: Outputs, indent: str) -> None:
    for name, array in outputs.items():
        values = np.array2string(array.ravel(), 200, 4, threshold=10)
        console().print(f"{indent}{name}: {array.dtype}{array.shape} {values}")
