"""Faults that users of runtimes have reported, as small graphs whose answers need no oracle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import e, log
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from wingrad.check.case import Case
from wingrad.core.op import Array


def _array(value: Any) -> Array:
    """Lists are of float32, and tuples of int64."""
    if isinstance(value, np.ndarray) and value.dtype.kind != "f":
        return value
    return np.asarray(value, np.int64 if isinstance(value, tuple) else np.float32)


def _node(operator: str, inputs: str, output: str = "y", **settings: Any) -> NodeProto:
    names = [name.strip("_") for name in inputs.split()]
    return helper.make_node(operator, names, [output], **settings)


def _case(nodes: Sequence[NodeProto], x: Any, y: Any, opset: int = 19, **constants: Any) -> Case:
    stored = {name: _array(value) for name, value in constants.items()}
    answers = {"y": np.asarray(y, np.float64)}
    return Case(nodes, {"x": _array(x)}, stored, ["y"], {"": opset}, answers=answers)


def _windows() -> dict[str, Case]:
    pool = _node(
        "AveragePool", "x", kernel_shape=[3], strides=[3], ceil_mode=1, count_include_pad=1
    )
    return {
        "circular padding of one axis": _case(
            [_node("Pad", "x pads", "t", mode="wrap"), _node("Conv", "t w")],
            x=[[[[1, 2, 4], [8, 16, 32]]]], y=[[[[45, 27, 54, 45]]]],
            pads=(0, 0, 0, 1, 0, 0, 0, 1), w=np.ones((1, 1, 2, 2)),
        ),
        "output_padding": _case(
            [_node("ConvTranspose", "x w", strides=[2], pads=[1, 1], output_padding=[1])],
            x=[[[3, 5]]], y=[[[6, 17, 10, 20]]], w=[[[1, 2, 4]]],
        ),
        "an average over the edge": _case(
            [pool], x=[[[1, 2, 6, 4, 10]]], y=[[[3, 7]]]
        ),
        "resizing to one pixel": _case(
            [_node("Resize", "x _ _ sizes", mode="linear")],
            x=[[[[1, 3, 7, 15]]]], y=[[[[5]]]], sizes=(1, 1, 1, 1),
        ),
        "an empty batch": _case(
            [_node("Conv", "x w", "t"), _node("BatchNormalization", "t one one one one")],
            x=np.zeros((0, 2, 7, 7)), y=np.zeros((0, 5, 5, 5)),
            w=np.ones((5, 2, 3, 3)), one=np.ones(5),
        ),
    }  # fmt: skip


def _rewrites() -> dict[str, Case]:
    flatten = [
        _node("Shape", "x", "batch", end=1),
        _node("Concat", "batch rest", "shape", axis=0),
        _node("Reshape", "x shape"),
    ]
    norm = _node("BatchNormalization", "t g beta mean var", epsilon=1.0)
    samples = np.arange(28.0).reshape(7, 2, 2)
    return {
        "folding a batch norm into a bias": _case(
            [_node("Conv", "x w b", "t"), norm],
            x=[[[[2]]]], y=[[[[19]]]], w=[[[[3]]]], b=[5], g=[4], beta=[7], mean=[2], var=[8],
        ),
        "folding a pad into a maximum": _case(
            [_node("Pad", "x pads", "t"), _node("MaxPool", "t", kernel_shape=[1, 2])],
            x=[[[[-3, -5, -4]]]], y=[[[[-3, -4, 0]]]], pads=(0, 0, 0, 0, 0, 0, 0, 1),
        ),
        "a shape that follows the batch": replace(
            _case(flatten, x=samples, y=samples.reshape(7, 4), rest=(-1,)), has_free_batch=True
        ),
    }  # fmt: skip


def _meanings() -> dict[str, Case]:
    softmax, zeros = [_node("Softmax", "x", axis=1)], np.zeros((1, 4, 2))
    hidden = np.array([[True, False], [False, False]])
    return {
        "Softmax before opset 13": _case(softmax, zeros, zeros + 1 / 8, opset=11),
        "Softmax from opset 13": _case(softmax, zeros, zeros + 1 / 4, opset=13),
        "an ignored target among weighted ones": _case(
            [_node("SoftmaxCrossEntropyLoss", "x targets weights", ignore_index=-1)],
            x=[[0, 1], [7, 0]], y=log(1 + e), targets=(0, -1), weights=[3, 1],
        ),
        "a query that may see no key": _case(
            [_node("Attention", "x x x mask")],
            x=[[[[1, 2], [3, 4]]]], y=[[[[1, 2], [0, 0]]]], opset=23, mask=hidden,
        ),
    }  # fmt: skip


def _smearing() -> dict[str, Case]:
    """With enough channels for a runtime to choose Winograd's algorithm."""
    cases = {}
    for name, value in (("a NaN", np.nan), ("an infinity", np.inf)):
        x, y = np.ones((1, 32, 18, 18)), np.full((1, 32, 16, 16), 32 * 9.0)
        x[0, 3, 7, 9] = y[0, :, 5:8, 7:10] = value
        cases[f"{name} stays in its windows"] = _case(
            [_node("Conv", "x w")], x, y, w=np.ones((32, 32, 3, 3))
        )
    return cases


def pitfalls() -> dict[str, Case]:
    return _windows() | _rewrites() | _meanings() | _smearing()
