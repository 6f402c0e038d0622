"""The user's own ONNX files, beside the peers that can run them."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from textwrap import shorten
from time import perf_counter, sleep
from typing import Any

import numpy as np

from wingrad.bench import quantized, runtimes
from wingrad.bench.method import Case, Contender, Trial
from wingrad.bench.options import FILE_GROUP, WINGRAD, Options
from wingrad.core.dtype import float16
from wingrad.core.mode import no_grad
from wingrad.core.op import Array
from wingrad.graph import function
from wingrad.graph.nested import flatten
from wingrad.onnx import load
from wingrad.onnx.arrays import Examples, examples_for

_FLOAT16_TOLERANCE = 1e-2
_LONGEST_CAUSE = 500  # letters of a peer's message


def file_case(path: str, options: Options) -> Case:
    """The file is read at once, as the case's name and tolerance come from it."""
    _read_ahead(path)
    start = perf_counter()
    module = load(path)
    loading = perf_counter() - start
    examples = examples_for(path, module.inputs, options.inputs, options.batch, options.size)
    ports = (*module.inputs, *module.outputs)
    tolerance = _FLOAT16_TOLERANCE if any(p.dtype is float16 for p in ports) else Case.tolerance
    shapes = ("x".join(map(str, array.shape)) or "scalar" for array in examples.arrays)
    name = f"{Path(path).name}, {next(shapes, 'no input')}"
    prepare = partial(_prepare, path, module, loading, examples, tolerance, options)
    return Case(FILE_GROUP, name, prepare, tolerance, inputs=examples.files)


def _read_ahead(path: str) -> None:
    """Or the first runtime to load the file would wait for the disk on behalf of all."""
    with suppress(OSError), open(path, "rb") as file:  # `load` says what is wrong with it
        while file.read(1 << 20):
            pass


def _prepare(
    path: str, module: Any, loading: float, examples: Examples, tolerance: float, options: Options
) -> Trial:
    predict, start = predictor(function(module), examples.arrays), perf_counter()
    with examples.advising():
        predict()
    ours = Contender(WINGRAD, predict, read=outputs, first_seconds=loading + perf_counter() - start)
    feeds = {port.name: array for port, array in zip(module.inputs, examples.arrays, strict=True)}
    peers = list(_peers(path, feeds, options))
    if not peers or not quantized.is_quantized(path):
        return Trial([ours, *peers], outputs(peers[0].run()) if peers else None)
    contenders, answer = [ours, *(replace(peer, may_saturate=True) for peer in peers)], predict()
    try:
        expected, tolerance = quantized.reference(path, feeds, outputs(answer), tolerance)
    except Exception as error:  # as in `_peers`
        cause = shorten(str(error), _LONGEST_CAUSE)
        warnings.warn(f"only onnxruntime can check {path}, and it failed: {cause}", stacklevel=1)
        return Trial(contenders, None)
    return Trial(contenders, expected, tolerance=tolerance)


def _peers(path: str, feeds: dict[str, Array], options: Options) -> Iterator[Contender]:
    """Those that can run the file, which they cannot with a larger batch than it declares."""
    for peer in filter(options.peers.__contains__, runtimes.LOADERS):
        try:
            runtimes.import_peer(peer)
            sleep(options.pause)
            start = perf_counter()
            predict = runtimes.LOADERS[peer](path, feeds)
            predict()
        except Exception as error:  # ONNX Runtime's errors have no narrower base
            cause = shorten(str(error), _LONGEST_CAUSE)
            warnings.warn(f"{peer} cannot run {path}, and is left out: {cause}", stacklevel=1)
        else:
            yield Contender(peer, predict, read=outputs, first_seconds=perf_counter() - start)


def predictor(model: Callable[..., Any], arrays: Sequence[Any]) -> Callable[[], list[Array]]:
    def predict() -> list[Array]:
        with no_grad():
            return [output.numpy() for output in flatten(model(*arrays))[0]]

    return predict


def outputs(results: Any) -> list[Array]:
    return [np.array(each, np.float64, ndmin=1) for each in flatten(results)[0]]
