"""Ways to run a model that must all give the same outputs, and the comparison of outputs.

Each reproducer holds a copy of this file, so it imports nothing from Wingrad.
"""

from typing import Any

import numpy as np
import onnx

Arrays = list[Any]


def mismatches(actual: Any, expected: Any, tolerance: Any) -> Any:
    """Where two arrays of one shape differ. An infinite tolerance admits anything."""
    is_right = (actual == expected) | np.isinf(tolerance)
    if expected.dtype.kind == "f":
        with np.errstate(all="ignore"):
            is_right |= np.abs(actual.astype(np.float64) - expected) <= tolerance
        is_right |= np.isnan(actual) & np.isnan(expected)
    elif expected.dtype.itemsize <= 2:  # quantised levels, whose differences a float holds
        is_right |= np.abs(actual.astype(np.float64) - expected) <= tolerance
    return ~is_right


def _listed(outputs: Any) -> Arrays:
    if isinstance(outputs, dict) or hasattr(outputs, "dtype"):
        raise TypeError(f"run() must return a list of outputs, not a {type(outputs).__name__}")
    return [np.array(each) for each in outputs]


def _run(prepared: Any, inputs: Arrays) -> Arrays:
    return _listed(prepared.run([np.array(x, order="C") for x in inputs]))


def direct(backend: Any, model: Any, inputs: Arrays) -> Arrays:
    return _run(backend.prepare(model), inputs)


def batch_splitting(backend: Any, model: Any, inputs: Arrays) -> Arrays:
    """The first sample and the others, one after the other through the same prepared model."""
    prepared = backend.prepare(model)
    parts = [_run(prepared, [x[part] for x in inputs]) for part in (slice(1), slice(1, None))]
    return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]


def linearity(backend: Any, model: Any, inputs: Arrays) -> Arrays:
    """For an affine f, f(u + v) = f(v) - (f(-2u) - f(0)) / 2. Each element goes to u or to v."""
    prepared, random = backend.prepare(model), np.random.default_rng(0)
    masks = [random.random(x.shape) < 0.5 for x in inputs]

    def run(of_u: int, of_v: int) -> Arrays:
        pairs = zip(inputs, masks, strict=True)
        return _run(prepared, [(x * np.where(m, of_u, of_v)).astype(x.dtype) for x, m in pairs])

    terms = zip(run(0, 1), run(-2, 0), run(0, 0), strict=True)
    return [np.asarray(v - (u.astype(np.float64) - zero) / 2, v.dtype) for v, u, zero in terms]


def unoptimised(backend: Any, model: Any, inputs: Arrays) -> Arrays:
    """With the optimiser off, if it has a switch, and every intermediate an output."""
    exposed = onnx.shape_inference.infer_shapes(model)
    count, names = len(model.graph.output), {each.name for each in model.graph.output}
    inner = {name for node in model.graph.node for name in node.output} - names
    exposed.graph.output.extend(
        each
        for each in exposed.graph.value_info
        if each.name in inner and each.type.tensor_type.HasField("shape")
    )
    prepare = getattr(backend, "prepare_unoptimised", backend.prepare)
    return _run(prepare(exposed), inputs)[:count]


def repetition(backend: Any, model: Any, inputs: Arrays) -> Arrays:
    """A call is not disturbed by one before or after it, and leaves its inputs as they were."""
    prepared, own = backend.prepare(model), [x.copy() for x in inputs]
    others = [np.flip(x) if x.dtype.kind == "f" else x for x in inputs]
    _run(prepared, others)
    prepared.run(own)
    outputs = prepared.run(own)
    _run(prepared, others)
    return _listed(outputs)


def probe(like: Any, number: int) -> Any:
    """Seeded noise of an array's shape."""
    return np.asarray(np.random.default_rng(number).normal(size=like.shape), np.float32)


def direction(x: Any, position: int) -> Any:
    return probe(x, position) * (float(np.abs(x).sum()) / max(x.size, 1) or 1)


def gradient(backend: Any, model: Any, inputs: Arrays) -> Arrays:
    """For each float input, the derivative of a weighted sum of the outputs in one direction."""
    outputs = direct(backend, model, inputs)
    weights = [probe(y, len(inputs) + i).astype(y.dtype) for i, y in enumerate(outputs)]
    found = backend.gradients(model, inputs, weights)
    return [
        np.asarray(np.sum(np.asarray(grad, np.float64) * direction(x, position)))
        for position, (x, grad) in enumerate(zip(inputs, found, strict=True))
        if x.dtype.kind == "f"
    ]
