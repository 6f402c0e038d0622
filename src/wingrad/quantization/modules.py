"""`wg.quantize`: from a module and its batches to a module that computes in int8."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from wingrad.core.mode import recording
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.graph.tracing.arguments import signature_of
from wingrad.graph.tracing.function import Function
from wingrad.onnx.foreign import require_traceable, type_name
from wingrad.onnx.module import OnnxModule
from wingrad.quantization.batches import Batch, fixed_batch, require_fit, require_labels
from wingrad.quantization.judging import Metric, choose_metric, compiled
from wingrad.quantization.network import Network
from wingrad.quantization.search import Calibrated, Report, Target, search
from wingrad.quantization.sources import exported

_FEWEST, _FEW, _MOST = 4, 32, 1024  # samples to calibrate on
_WANTED = "a list or a DataLoader of batches"


class QuantizedModule(OnnxModule):
    """A model in int8, for inference. `report` has each layer's error, and what was measured."""

    def __init__(self, network: Network, report: Report) -> None:
        model, weights = network.unpacked()
        super().__init__(model, None, weights)
        self.report = report


def quantize(
    model: Callable[..., Any],
    calibration_batches: Iterable[Any],
    *,
    validation: Iterable[Any] | None = None,
    max_drop: float | None = None,
    max_float: float = 0.5,
    metric: Metric | None = None,
    full_range: bool = False,
) -> QuantizedModule:
    """A copy of `model` in int8, which `wg.onnx.export` writes as standard QDQ ONNX.

    A batch is a tensor, or a tuple or a dict of the model's inputs, and labels may follow those.
    The first 1,024 samples of `calibration_batches` set the ranges. The result's `report` has each
    layer's error, and what was measured.

    validation: other batches. With them, the most sensitive layers stay float until the model
        loses at most `max_drop` points, by default 1. Without them, all layers are quantised.
    max_float: the share of the layers' multiplications that may stay float.
    metric: "accuracy", "agreement" with the float model's top class, or "similarity" to its
        outputs. By default, the first of these that the batches and the model allow.
    full_range: weights use all 8 bits, which saturates in other runtimes on x86 without VNNI.

    ```python
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU())
    images = wg.randn(64, 3, 8, 8)
    small = wg.quantize(model, images.split(16))
    assert (small(images) - model(images)).abs().mean() < 0.02
    wg.onnx.export(small, (images,), "small.onnx")
    ```
    """
    while isinstance(model, Function):
        model = model.__wrapped__
    if not callable(model):
        raise ArgumentError(
            f"quantize takes a module, not a {type_name(model)}; load a file with wg.onnx.load"
        )
    require_traceable(model, ())
    if validation is None and (max_drop is not None or metric is not None):
        raise ArgumentError("max_drop and metric need validation=, batches that do not calibrate")
    if metric not in (None, "accuracy", "agreement", "similarity"):
        raise ArgumentError(f"the metric is accuracy, agreement or similarity, not {metric!r}")
    (target := Target(1.0 if max_drop is None else max_drop, max_float)).check()
    calibration = _enough(_batches(model, calibration_batches, "calibration_batches"))
    held_out = [] if validation is None else list(_batches(model, validation, "validation"))
    if validation is not None and len(held_out) < 2:
        raise ArgumentError("validation needs two batches or more: one half guides, one judges")
    with recording(None):
        network = _network_of(model, calibration + held_out)
        if validation is None:
            calibrated = Calibrated(network, calibration, full_range)
            return QuantizedModule(calibrated.quantized(), Report(calibrated.described())).eval()
        reference = compiled(network.module())
        metric = choose_metric(reference, held_out[0], metric)
        if metric == "accuracy":
            require_labels(held_out, reference(held_out[0].inputs)[0][0].size)
        calibrated = Calibrated(network, calibration, full_range)
        result, report = search(
            calibrated, reference, metric, target, held_out[::2], held_out[1::2]
        )
    if not report.met:
        warnings.warn(
            f"{report.shortfall(target)}; this is the best model found. Raise max_drop or "
            "max_float, or give more samples",
            stacklevel=2,
        )
    return QuantizedModule(result, report).eval()


def _network_of(model: Callable[..., Any], batches: Sequence[Batch]) -> Network:
    if len(ranks := {tuple(x.ndim for x in batch.inputs) for batch in batches}) > 1:
        raise ShapeError(
            f"the batches differ in their inputs' dimensions, {sorted(ranks)}; give each batch "
            "the inputs of one call of the model"
        )
    try:
        network = exported(model, batches)
    except ShapeError as error:
        shapes = ", ".join(str(x.shape) for x in batches[0].inputs)
        raise ShapeError(
            f"the model cannot take batches like {shapes}; give each the inputs of one call of "
            f"the model, with the samples along the first axis ({error})"
        ) from None
    for batch in batches:
        require_fit(network.ports, batch.inputs)
    return network


def _enough(batches: Iterator[Batch]) -> list[Batch]:
    taken, total, different = [], 0, set[int]()
    for batch in batches:
        taken.append(batch)
        different.update(hash(tuple(x.tobytes() for x in one.inputs)) for one in batch.split(1))
        if (total := total + batch.size) >= _MOST:
            break
    samples = len(different)
    problem = f"calibration has {samples}{' different' * (samples < total)} sample"
    problem += "s" * (samples != 1)
    remedy = "give a few hundred that are like those the model will meet"
    if total < _FEWEST:
        raise ArgumentError(f"{problem}, too few to find ranges; {remedy}")
    if samples < _FEW:
        warnings.warn(f"{problem}, so the ranges may be too narrow; {remedy}", stacklevel=3)
    return taken


def _batches(model: Callable[..., Any], given: Iterable[Any], role: str) -> Iterator[Batch]:
    if isinstance(given, Tensor | np.ndarray):
        raise ArgumentError(f"{role} is {_WANTED}, not one tensor; write x.split(32)")
    if isinstance(given, str | Mapping) or not hasattr(given, "__iter__"):
        raise ArgumentError(f"{role} is {_WANTED}, not a {type_name(given)}")
    names, needed, most = _parameters(model)
    fixed = fixed_batch(model.inputs) if isinstance(model, OnnxModule) else None
    for each in given:
        parts = _parts(each, names)
        last = parts[-1] if parts else np.zeros(0)
        if len(parts) > most and last.shape[1:] == (1,):
            last = last[:, 0]
        are_classes = last.dtype.kind in "iu" and last.ndim == 1
        labels = None
        if len(parts) > needed and (len(parts) > most or are_classes):
            parts, labels = parts[:-1], last if are_classes else None
        if not needed <= len(parts) <= most:
            raise ArgumentError(
                f"the model takes {', '.join(names)}, but a batch of {role} has {len(parts)} "
                "inputs; give a tuple of those, with any labels last"
            )
        if (batch := Batch(parts, labels)).size:
            yield from batch.split(fixed) if fixed else [batch]


def _parts(batch: Any, names: list[str]) -> list[Array]:
    if isinstance(batch, Mapping):
        keys = names[: len(batch.keys() & set(names))]
        keys += [key for key in ("labels", "label") if key in batch and key not in keys][:1]
        if batch.keys() != set(keys):
            raise ArgumentError(
                f"a batch has the keys {list(batch)}, but the model takes {names}; give the first "
                "so many of those, and any 'labels'"
            )
        return [_array(batch[key]) for key in keys]
    if not isinstance(batch, list | tuple):
        return [_array(batch)]
    if batch and isinstance(batch[0], list | tuple | Mapping):  # (inputs, labels)
        return _parts(batch[0], names) + list(map(_array, batch[1:]))
    return list(map(_array, batch))


def _array(part: Any) -> Array:
    if isinstance(part, Tensor):
        return part.detach().cpu().numpy().copy()
    if not isinstance(part, np.ndarray):
        raise ArgumentError(
            f"a batch holds a {type_name(part)}; give {_WANTED}, each of wg.Tensors or NumPy arrays"
        )
    return part.astype(np.float32 if part.dtype == np.float64 else part.dtype)


def _parameters(model: Callable[..., Any]) -> tuple[list[str], int, float]:
    """The names of its inputs, and the fewest and the most that it takes."""
    if isinstance(model, OnnxModule):
        return [port.name for port in model.inputs], len(model.inputs), len(model.inputs)
    every = signature_of(model).parameters
    named = [each for each in every.values() if each.kind < each.VAR_POSITIONAL]
    is_open = any(each.kind is each.VAR_POSITIONAL for each in every.values())
    needed = sum(each.default is each.empty for each in named)
    return [each.name for each in named], max(needed, 1), np.inf if is_open else len(named)
