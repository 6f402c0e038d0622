"""The steps of `wingrad quantize`: read, calibrate, search, time and write."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from statistics import median
from time import perf_counter
from typing import NamedTuple

from wingrad.atomic import atomic_write, require_writable
from wingrad.core.op import Array
from wingrad.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from wingrad.models.interface import PRODUCER, QUANTIZED, Interface
from wingrad.models.predicting.opening import NAME_OF_FEATURES
from wingrad.onnx.assembly import MOST_BYTES
from wingrad.quantization.batches import Batch, Progress, fixed_batch, silently
from wingrad.quantization.judging import Model, choose_metric, classes_of, compiled
from wingrad.quantization.layers import OPERATORS
from wingrad.quantization.network import Network, operator_of
from wingrad.quantization.search import Calibrated, Report, search
from wingrad.recipes.quantizing import parts, samples, subjects
from wingrad.recipes.quantizing.options import Options

_TIMING_SECONDS, _FEWEST_RUNS, _MOST_RUNS = 1.0, 3, 50


class Result(NamedTuple):
    report: Report
    samples: tuple[int, int, int]  # that calibrated, guided and judged
    sizes: tuple[int, int]  # in bytes, before and after
    seconds: tuple[float, float]  # for one call on `batch` samples
    batch: int


def quantize(
    model: str,
    data: str,
    out: str,
    options: Options,
    announce: Callable[[str], object] = print,
    progress: Progress = silently,
) -> Result:
    """Writes the best model found, whether or not it meets the target."""
    options.target.check()
    _check_output(out, model)
    subject = subjects.load(model, options)
    ports, interface = subject.module.inputs, subject.interface
    given, fixed = samples.read(data, ports, interface, options), fixed_batch(ports)
    chosen = parts.choose(given, options.samples, options.seed, fixed)
    reference, example = compiled(subject.module), Batch(given.load(chosen[: fixed or 1]))
    try:
        classes = classes_of(reference, example)
    except (DTypeError, IndexingError, ShapeError) as error:
        remedy = {"photos": "try --size", "sentences": "check --tokenizer"}.get(given.noun)
        raise type(error)(
            f"the model cannot take the {given.noun} of {data}; {remedy or 'check their shape'} "
            f"({error})"
        ) from None
    names_features = NAME_OF_FEATURES.search(subject.module.outputs[0].name)
    are_features = names_features and not interface.label_names
    names, labels = _checked_names(interface, classes, options), None
    if (are_features or interface.scores) and options.metric is None:
        options, classes = replace(options, metric="similarity"), None
    if classes and options.metric in (None, "accuracy"):
        labels, names = parts.labels_of(given, names, classes)
    calibrating, guiding, judging = divided = parts.divide(given, chosen, labels, fixed)
    metric = choose_metric(reference, example._replace(labels=labels), options.metric)
    for line in given.note.splitlines():
        announce(line)
    if options.metric is None and metric == "agreement" and names is None:
        announce(
            f"the output is taken for the scores of {classes} classes; if it is an embedding or a "
            "regression, give --metric similarity"
        )
    if options.metric is None and not classes and given.targets is not None:
        announce("the labels are left out, as the output is not a score for each class")
    announce(
        f"{calibrating.samples:,} {given.noun} calibrate, {guiding.samples:,} guide the search, "
        f"and {judging.samples:,} judge the {metric}"
    )

    calibrated = Calibrated(subject.network(example), calibrating, options.full_range, progress)
    network, report = search(
        calibrated, reference, metric, options.target, guiding, judging, progress
    )
    _warn_if_weak(report, classes, options)
    _warn_if_mostly_float(network, subject.size)
    seconds = _timed([reference, compiled(network.module())], example.inputs)
    size = _write(network, replace(interface, label_names=names), out)
    first, second, third = (part.samples for part in divided)
    return Result(report, (first, second, third), (subject.size, size), seconds, example.size)


def _check_output(out: str, model: str) -> None:
    if os.path.realpath(out) == os.path.realpath(model):
        raise ArgumentError(f"-o {out} is the model itself; choose another name, such as int8.onnx")
    if not out.lower().endswith(".onnx"):
        raise ArgumentError(f"the result is an ONNX file, so -o {out} must end in .onnx")
    require_writable(out, QUANTIZED)


def _checked_names(interface: Interface, classes: int | None, options: Options) -> list[str] | None:
    names = interface.label_names
    classes = len(interface.masks["values"]) if interface.masks else classes
    classes = classes or int(interface.scores) or None  # a single score is no class, but has a name
    if options.labels is not None and len(options.labels) != classes:
        raise ArgumentError(
            f"--labels has {len(options.labels)} names, but the model has {classes or 'no'} classes"
        )
    return names if names and len(names) == classes else None  # a config may be another model's


def _warn_if_weak(report: Report, classes: int | None, options: Options) -> None:
    assert report.score is not None
    score, max_drop = report.score, options.target.max_drop
    if report.metric == "accuracy" and classes and score.before < min(200 / classes, 60):
        warnings.warn(
            f"the float model's accuracy is only {score.before:.1f}%, so its drop says little; "
            "check how the samples are read and the order of the classes (--labels), or give "
            "--metric agreement",
            stacklevel=3,
        )
    if report.metric != "similarity" and 0 < max_drop * score.samples < 100:
        warnings.warn(
            f"each of the {score.samples} samples that judged is {100 / score.samples:.2g} points, "
            f"so a drop of {max_drop:g} could go unseen; give more samples",
            stacklevel=3,
        )


def _warn_if_mostly_float(network: Network, float_size: int) -> None:
    """The report counts only the layers that could be int8, which may be a small part."""
    held, readers = Counter[str](), network.readers()
    for name, array in network.constants.items():
        if array.dtype.kind == "f" and array.ndim > 1:
            held[operator_of(readers[name][0])] += array.nbytes
    for operator, size in held.most_common():
        if operator not in ("", *OPERATORS) and size > float_size / 3:
            warnings.warn(
                f"the weights of {operator} nodes cannot be quantised, and are "
                f"{min(size / float_size, 1):.0%} of the model, so int8 gains little",
                stacklevel=3,
            )


def _timed(models: Sequence[Model], inputs: list[Array]) -> tuple[float, float]:
    """In turns, so that a busy machine slows both alike."""
    times: list[list[float]] = [[], []]
    for model in models:
        model(inputs)
    end = perf_counter() + _TIMING_SECONDS
    while len(times[0]) < (_MOST_RUNS if perf_counter() < end else _FEWEST_RUNS):
        for model, taken in zip(models, times, strict=True):
            model(inputs)  # which brings its weights back into the cache
            start = perf_counter()
            model(inputs)
            taken.append(perf_counter() - start)
    return median(times[0]), median(times[1])


def _write(network: Network, interface: Interface, out: str) -> int:
    if (size := sum(array.nbytes for array in network.constants.values())) >= MOST_BYTES:
        raise ArgumentError(
            f"the result would take {size / 2**30:.2f} GiB, and an ONNX file must be under 2 GiB; "
            "quantise the model in parts"
        )
    model = network.proto()
    model.producer_name, model.producer_version = PRODUCER, import_module("wingrad").__version__
    interface.write_into(model)
    with atomic_write(out, QUANTIZED) as temporary:
        return temporary.write_bytes(model.SerializeToString())
