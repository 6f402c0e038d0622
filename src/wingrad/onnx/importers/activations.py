"""Activations and dropout. Those that are missing here are expanded from ONNX's definitions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from wingrad.core.dtype import bool_
from wingrad.core.tensor import Tensor
from wingrad.nn.functional.dropping import dropout as drop
from wingrad.onnx.body import ImportedNode
from wingrad.onnx.numbers import integers, number
from wingrad.onnx.registry import importer
from wingrad.ops import activations
from wingrad.ops.elementwise import where
from wingrad.ops.sizes import distinct_axes, existing_axis, require_stretches

importer("Relu")(activations.relu)
importer("Sigmoid")(activations.sigmoid)
importer("Tanh")(activations.tanh)
importer("HardSwish")(activations.hardswish)
importer("Mish")(activations.mish)


@importer("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return activations.gelu(x, approximate)


@importer("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return activations.leaky_relu(x, alpha)


@importer("PRelu", weights=(1,))
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    require_stretches(slope.shape, x.shape)
    return where(x < 0, x * slope, x)


@importer("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return activations.hardtanh(x * alpha + beta, 0, 1)


# ONNX's definitions of the next four take exp(x) of large x, which spoils values or gradients.


@importer("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activations.elu(x, alpha)


@importer("Selu")
def selu(x: Tensor, *, alpha: float = 1.67326324, gamma: float = 1.05070099) -> Tensor:
    return activations.elu(x, alpha) * gamma


@importer("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activations.celu(x, alpha)


@importer("Softplus")
def softplus(x: Tensor) -> Tensor:
    return -activations.logsigmoid(-x)


def _thresholded_relu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)


def _affine(x: Tensor, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


def _scaled_tanh(x: Tensor, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return (x * beta).tanh() * alpha


# The activations that a layer may name in an attribute, and the settings that each one takes.
BY_NAME: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "relu": (Tensor.relu, ()),
    "tanh": (Tensor.tanh, ()),
    "sigmoid": (Tensor.sigmoid, ()),
    "softplus": (softplus, ()),
    "softsign": (lambda x: x / (1 + x.abs()), ()),
    "elu": (elu, ("alpha",)),
    "leakyrelu": (leaky_relu, ("alpha",)),
    "thresholdedrelu": (_thresholded_relu, ("alpha",)),
    "hardsigmoid": (hard_sigmoid, ("alpha", "beta")),
    "affine": (_affine, ("alpha", "beta")),
    "scaledtanh": (_scaled_tanh, ("alpha", "beta")),
}


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return x.new_zeros(x.shape).scatter(axis, x.argmax(axis, keepdim=True), 1)


def _along_axis(operator: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @importer(operator)
    def normalize(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        # Until then, all the axes from `axis` on counted as one.
        axis = 1 if axis is None else axis
        if opset < 11 and axis == x.ndim:  # rows of one element
            return function(x.unsqueeze(-1), -1).squeeze(-1)
        first = existing_axis(operator, axis, x.ndim)
        if first == x.ndim - 1:
            return function(x, first)
        return function(x.flatten(first), first).reshape(x.shape)


_along_axis("Softmax", activations.softmax)
_along_axis("LogSoftmax", activations.log_softmax)
_along_axis("Hardmax", _hardmax)


def inlined_log_softmax(
    step: ImportedNode, makers: Mapping[str, ImportedNode]
) -> ImportedNode | None:
    """A Sub that ends ONNX's definition of LogSoftmax, `x - log(sum(exp(x)))`, as that operator.

    The sum would swallow the terms that a small loss consists of, in eager mode too, where no
    optimiser runs. `makers` gives the step behind each name.
    """
    if step.operator != "Sub":
        return None
    chain, name = [], step.inputs[1]
    for operator in ("Log", "ReduceSum", "Exp"):
        if name not in makers or makers[name].operator != operator:
            return None
        chain.append(makers[name])
        name = makers[name].inputs[0]
    total = chain[1]
    options = {"keepdims": 1, "noop_with_empty_axes": 0}
    if name != step.inputs[0] or any(total.attrs.get(k, v) != v for k, v in options.items()):
        return None
    return replace(step, function=_log_softmax, inputs=[name, *total.inputs[1:]], attrs=total.attrs)


def _log_softmax(
    x: Tensor, axes_input: Tensor | None = None, *, axes: tuple[int, ...] = (), **_: Any
) -> Tensor:
    summed = distinct_axes(integers(axes_input, axes), x.ndim)
    return x.log_softmax(summed[0]) if len(summed) == 1 else x - x.logsumexp(summed, keepdim=True)


@importer("Dropout", settings=(1,))
def dropout(
    x: Tensor,
    probability: Tensor | None = None,
    training: Tensor | None = None,
    *,
    opset: int,
    outputs: int,
    ratio: float = 0.5,
    seed: int | None = None,
) -> tuple[Tensor, ...]:
    """ONNX fixes no stream of random numbers for a `seed`, so `wg.manual_seed` decides them."""
    mask_dtype = bool_ if opset >= 10 else x.dtype
    if training is None or not number(training):
        return (x,) if outputs == 1 else (x, x.new_ones(x.shape, dtype=mask_dtype))
    factors = drop(x.new_ones(x.shape), ratio if probability is None else number(probability))
    return x * factors, factors != 0
