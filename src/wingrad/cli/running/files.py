"""The files that `wingrad run` writes. A table or a matrix is written row by row."""

from __future__ import annotations

import csv
import os
import re
import shutil
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wingrad.atomic import FileKind, atomic_write, require_writable
from wingrad.cli.common import say
from wingrad.cli.running.samples import Row, Samples
from wingrad.core.op import Array
from wingrad.data.spreadsheet import SpreadsheetWriter, open_spreadsheet
from wingrad.errors import ArgumentError, FileError, ShapeError, WingradError
from wingrad.models.classifier import likeliest
from wingrad.models.predicting import Predictor
from wingrad.models.predicting.masks import shares
from wingrad.models.predicting.network import Outputs

# NumPy's own header is half as long, which tells its files from ours.
_NPY_HEADER = 256
_NPY_START = b"\x93NUMPY\x01\x00" + struct.pack("<H", _NPY_HEADER - 10)
_NAN = struct.pack("<f", np.nan)
_OUR_LAST_COLUMNS = re.compile(
    r"((?:model_)*)(probability(_\d+)?|embedding_\d+|(?:share|score)_.*),\1error", re.DOTALL
)


class Answered(NamedTuple):
    row: Row
    answer: Array | WingradError
    outputs: Outputs | None  # unless the network never saw it


Add = Callable[[Answered], None]


def _has_our_columns(path: Path) -> bool:
    with path.open(encoding="utf-8", newline="") as file, suppress(UnicodeError, csv.Error):
        has_bom = file.read(1) == "\ufeff"
        header = next(csv.reader(file), []) if has_bom else []
        return _OUR_LAST_COLUMNS.fullmatch(",".join(header[-2:])) is not None
    return False


_TABLE = FileKind("a table as wingrad run wrote it", _has_our_columns)
_MATRIX = FileKind.matching("a matrix that wingrad run wrote", re.escape(_NPY_START))


def suffix_of(output: str | None) -> str:
    return Path(output or "").suffix.lower()


def check_output(output: str, inputs: Iterable[str]) -> None:
    if suffix_of(output) == ".npz":
        from wingrad.onnx.arrays import OUTPUTS

        kind = OUTPUTS
    elif suffix_of(output) in (".csv", ".npy"):
        kind = _TABLE if suffix_of(output) == ".csv" else _MATRIX
    else:
        raise ArgumentError(
            f"-o cannot be {output}; name a .csv for a table, an .npy for a matrix of embeddings, "
            "or an .npz for a model's raw outputs"
        )
    for each in inputs:
        if os.path.exists(each) and os.path.exists(output) and os.path.samefile(each, output):
            raise ArgumentError(f"-o {output} would overwrite an input; choose another name")
    require_writable(output, kind)


def writing(
    output: str, predictor: Predictor, samples: Samples, top: int
) -> AbstractContextManager[Add]:
    if suffix_of(output) == ".npz":
        return _archive(output, "photo" if predictor.takes == "photos" else "sentence")
    if predictor.gives == "arrays":
        raise ArgumentError(
            f"the model gives no single row of scores or features, so -o cannot be {output}; "
            "name an .npz"
        )
    return (
        _matrix(output) if suffix_of(output) == ".npy" else _table(output, predictor, samples, top)
    )


@contextmanager
def _table(output: str, predictor: Predictor, samples: Samples, top: int) -> Iterator[Add]:
    names, columns, early = predictor.class_names, list[str](), list[Answered]()

    def begin(width: int) -> None:
        ranks = ["", *(f"_{rank}" for rank in range(2, min(top, len(names)) + 1))]
        ours = [f"{name}{rank}" for rank in ranks for name in ("prediction", "probability")]
        if predictor.gives == "masks":
            ours = [f"share_{name}" for name in names]
        elif predictor.gives == "scores":
            ours = [f"score_{name.removeprefix('score ')}" for name in names]
        columns.extend(ours if names else (f"embedding_{at}" for at in range(width)))
        writer.write([*samples.header, *_apart_from(samples.header, [*columns, "error"])])

    def add(each: Answered) -> None:
        row, answer, _ = each
        if isinstance(answer, WingradError):
            if columns:
                writer.write([*row.cells, *[""] * len(columns), str(answer)])
            else:  # the first embedding will say how wide the table is
                early.append(each)
            return
        if not columns:
            begin(answer.size)
            for failed in early:
                add(failed)
        if predictor.gives == "masks":
            cells = [f"{share:.6g}" for share in shares(answer, names).values()]
        elif predictor.gives == "classes":
            best = likeliest(answer, names, top)
            cells = [cell for _, name, share in best for cell in (name, f"{share:.6g}")]
        else:
            cells = [f"{value:.9g}" for value in answer.ravel().tolist()]
        writer.write([*row.cells, *cells, ""])

    with _keeping_what_is_done(output, _TABLE) as path, open_spreadsheet(path) as file:
        writer = SpreadsheetWriter(file, [samples.given_at])
        if names:
            begin(0)
        yield add
        if not columns:
            raise FileError(f"no sample gave an embedding, so {output} was not written")


def _apart_from(header: list[str], ours: list[str]) -> list[str]:
    taken = {name.strip().casefold() for name in header}
    while not taken.isdisjoint(ours):
        ours = [f"model_{name}" for name in ours]
    return ours


@contextmanager
def _matrix(output: str) -> Iterator[Add]:
    """A sample that failed gets a row of NaN, so that the later rows stay in step."""
    width = early = 0

    def add(each: Answered) -> None:
        nonlocal width, early
        if isinstance(each.answer, WingradError):
            early += not width
            file.write(_NAN * width)
            return
        if not width:
            width = each.answer.size
            file.write(bytes(_NPY_HEADER))
            file.writelines([_NAN * width] * early)
        file.write(each.answer.astype("<f4").tobytes())

    with _keeping_what_is_done(output, _MATRIX) as path, path.open("wb") as file:
        try:
            yield add
        finally:
            if width:
                shape = (file.tell() - _NPY_HEADER) // (4 * width), width
                fields = repr({"descr": "<f4", "fortran_order": False, "shape": shape})
                file.seek(0)
                file.write((_NPY_START + fields.encode()).ljust(_NPY_HEADER - 1) + b"\n")
        if not width:
            raise FileError(f"no sample gave a row of numbers, so {output} was not written")


@contextmanager
def _keeping_what_is_done(output: str, kind: FileKind) -> Iterator[Path]:
    """If a run is cut off, its rows go to a file whose name says so, and `output` is unchanged."""
    with atomic_write(output, kind) as temporary:
        try:
            yield temporary
        except (KeyboardInterrupt, MemoryError, WingradError):
            if _has_rows(temporary):
                stem, suffix = os.path.splitext(output)
                names = (f"{stem}.partial{f'-{n}' * (n > 1)}{suffix}" for n in count(1))
                partial = next(name for name in names if not os.path.lexists(name))
                shutil.move(temporary, partial)
                say(f"the rows so far are in {partial}", stderr=True)
            raise


def _has_rows(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(file.readline() and file.read(1))  # either header ends with a line break


@contextmanager
def _archive(output: str, noun: str) -> Iterator[Add]:
    """Every output of the network, joined along the batch."""
    from wingrad.onnx.arrays import write_outputs

    runs: list[Outputs] = []

    def add(each: Answered) -> None:
        assert each.outputs is not None
        runs.append(each.outputs)

    yield add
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
    write_outputs(output, joined)
