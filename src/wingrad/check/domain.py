"""The inputs for which ONNX defines no single result. Generated and shrunk cases avoid them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from onnx import helper

from wingrad.check.case import attributes, is_float
from wingrad.check.reference import Reference
from wingrad.core.op import Array

_SELECTIONS = frozenset(
    "ArgMax ArgMin GlobalMaxPool Hardmax MaxPool ReduceMax ReduceMin Sign TopK".split()  # noqa: SIM905
)
_MAY_OVERFLOW = frozenset(
    """Abs Add CumSum Div Einsum Gemm MatMul Mul Neg Pow PRelu ReduceL1 ReduceProd ReduceSum
    ReduceSumSquare Sub""".split()  # noqa: SIM905
)


class UndefinedError(Exception):
    """A graph is not valid, or the standard leaves its result open."""


def require_defined(reference: Reference, values: Mapping[str, Any], opset: int) -> None:
    """`values` holds the node's inputs and outputs."""
    node = reference.node
    x, y = values.get(node.input[0]) if node.input else None, values[reference.outputs[0]]
    if not isinstance(x, np.ndarray):
        return
    others = [values.get(name) for name in node.input[1:]]
    if node.op_type in _SELECTIONS and is_float(x) and np.isnan(x).any():
        raise UndefinedError("whether a NaN is the largest or the smallest")
    if node.op_type in ("Div", "Mod") and not is_float(x) and not np.all(others[0]):
        raise UndefinedError("a division of integers by zero")
    if node.op_type in _MAY_OVERFLOW and y.dtype.kind in "iu" and not is_float(x):
        terms = node.input[:1] if node.op_type.startswith(("Reduce", "Cum")) else reference.reads
        wide = Reference(node, {"": opset})({**values, **{n: values[n] * 1.0 for n in terms}})
        _require_range(wide[0], y.dtype)
    if node.op_type == "Slice" and len({each.shape for each in others if each is not None}) > 1:
        raise UndefinedError("the starts, ends, axes and steps differ in number")
    if node.op_type == "Gemm" and len(others) == 2 and others[1] is not None:
        np.broadcast_to(others[1], y.shape)  # which the reference skips if beta is 0
    if node.op_type.endswith(("Normalization", "max")) and not x.ndim:
        raise UndefinedError("a number has no axis")
    if node.op_type in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13:
        normalize_axis_index(attributes(node).get("axis", 1), x.ndim)
    if node.op_type == "Clip" and is_float(y) and np.isinf(y).any():
        raise UndefinedError("whether a missing bound is infinite or the largest number")
    if node.op_type == "QuantizeLinear" and not np.all(others[0]):
        raise UndefinedError("a scale of zero")
    if node.op_type == "Cast":
        target = helper.tensor_dtype_to_np_dtype(attributes(node)["to"])
        if target.kind in "iu" and x.dtype.kind != "b":
            _require_range(x, target)
    if node.op_type.endswith("Pool") and "kernel_shape" in attributes(node):
        _require_windows_on_input(x, attributes(node))
    if node.op_type == "Pad" and attributes(node).get("mode", "constant") != "constant":
        _require_one_reflection(x, y)
    if node.op_type == "Resize":
        scales = next((each for each in others[1:2] if each is not None and each.size), None)
        _require_plain_coordinates(x, y, scales, attributes(node))
    if node.op_type in ("Conv", "ConvTranspose", "BatchNormalization", "InstanceNormalization"):
        by_channel = others[1:] if node.op_type.startswith("Conv") else others
        if any(each is not None and each.shape != y.shape[1:2] for each in by_channel):
            raise UndefinedError("a value for each channel is missing")
    if x.size and not y.size and node.op_type.startswith(("Conv", "Resize")):
        raise UndefinedError("nothing is left of the input")


def _require_range(values: Array, dtype: Any) -> None:
    limits = np.iinfo(dtype)
    if not np.all((values >= limits.min) & (values < limits.max)):
        raise UndefinedError(f"a value does not fit into {dtype}")


def _require_windows_on_input(x: Array, attrs: dict[str, Any]) -> None:
    """Each window must fit into the padded input, and meet more than padding."""
    rank = x.ndim - 2
    pads, dilations = attrs.get("pads", [0] * 2 * rank), attrs.get("dilations", [1] * rank)
    for axis, (size, kernel) in enumerate(zip(x.shape[2:], attrs["kernel_shape"], strict=True)):
        before, after, reach = pads[axis], pads[axis + rank], (kernel - 1) * dilations[axis] + 1
        fits = attrs.get("auto_pad", "").startswith("SAME") or reach <= size + before + after
        if not fits or max(before, after) >= kernel or dilations[axis] > size:
            raise UndefinedError("a window lies outside the input")


def _require_one_reflection(x: Array, y: Array) -> None:
    if any(new >= 2 * old and new != old for old, new in zip(x.shape, y.shape, strict=True)):
        raise UndefinedError("the padding is wider than what it repeats")


def _require_plain_coordinates(
    x: Array, y: Array, scales: Array | None, attrs: dict[str, Any]
) -> None:
    mapping = attrs.get("coordinate_transformation_mode", "half_pixel")
    for axis, (old, new) in enumerate(zip(x.shape, y.shape, strict=True)):
        scale = new / old if scales is None else float(scales[axis])
        if mapping in ("align_corners", "pytorch_half_pixel") and (old * scale != new or new == 1):
            if old == new == scale == 1:
                continue
            raise UndefinedError("whether the coordinates use the length before it is rounded")
        if old == new and scale != 1:
            raise UndefinedError("whether an axis that keeps its length is resampled")
        if attrs.get("mode", "nearest") != "nearest":
            continue
        step = (old - 1) / max(new - 1, 1) if mapping == "align_corners" else 1 / scale
        shift = 0.5 if "half_pixel" in mapping else 0
        places = (np.arange(new) + shift) * step - shift
        places += 0.5 * attrs.get("nearest_mode", "round").startswith("round")
        is_tie = (np.abs(places - np.round(places)) < 1e-3) & (np.abs(places) > 1e-9)
        if is_tie.any() and step and not np.log2(step).is_integer():
            raise UndefinedError("a coordinate lies between two pixels, up to rounding")
