"""`wingrad bench` for ONNX files, and for folders of them."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from wingrad.bench import Options, Result, measure
from wingrad.bench.options import FILE_GROUP
from wingrad.cli.common import is_onnx, print_error, with_progress
from wingrad.errors import ArgumentError, FileError

if TYPE_CHECKING:
    from wingrad.bench.isolation import Failure


def files_in(target: str) -> list[str]:
    """The ONNX files in a folder, or the one that `target` names."""
    if not os.path.isdir(target):
        if not os.path.exists(target):
            raise FileError(f"cannot time {target}: there is no such file")
        return [target]
    try:
        files = onnx_files_in(target)
    except OSError as error:
        raise FileError(f"cannot read the folder {target}: {error.strerror}") from None
    if not files:
        raise ArgumentError(f"there is no .onnx file in {target}; folders in it are not searched")
    return files


def onnx_files_in(folder: str) -> list[str]:
    """Without hidden ones, such as the `._model.onnx` that macOS leaves beside a copy."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    return list(filter(is_onnx, (os.path.join(folder, name) for name in names)))


def measure_files(
    paths: Sequence[str], options: Options, apart: bool
) -> tuple[list[Result], list["Failure"]]:
    """apart: give each file a process of its own, and go on after one that fails."""
    from wingrad.bench.files import file_case
    from wingrad.bench.isolation import Failure, measure_apart

    results, failures = [], []
    namesakes = Counter(map(os.path.basename, paths))
    for path in with_progress(paths, str):
        outcome = (
            measure_apart(path, options) if apart else measure(file_case(path, options), options)
        )
        if isinstance(outcome, Failure):
            print_error(f"{path}: {outcome.error}")
            failures.append(outcome)
        elif namesakes[os.path.basename(path)] > 1:
            results.append(replace(outcome, name=os.path.join(os.path.dirname(path), outcome.name)))
        else:
            results.append(outcome)
    return results, failures


def title_of(path: str) -> str:
    return f"{FILE_GROUP}: {os.path.basename(path)}"
