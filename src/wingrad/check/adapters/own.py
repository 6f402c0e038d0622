"""Wingrad: op by op, as an optimised graph, and on a GPU."""

from collections.abc import Callable
from typing import Any

import wingrad as wg


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


class Prepared:
    def __init__(self, function: Callable[..., Any], device: str) -> None:
        self.function, self.device = function, device

    def run(self, inputs: list[Any]) -> list[Any]:
        if self.device != "cpu":
            inputs = [wg.tensor(x).to(self.device) for x in inputs]
        with wg.no_grad():
            return [y.cpu().numpy() for y in _listed(self.function(*inputs))]


class Eager:
    device = "cpu"

    @classmethod
    def compile(cls, function: Callable[..., Any], optimize: bool = True) -> Callable[..., Any]:
        return function

    @classmethod
    def prepare(cls, model: Any, optimize: bool = True) -> Prepared:
        return Prepared(cls.compile(wg.onnx.load(model).to(cls.device), optimize), cls.device)

    @classmethod
    def gradients(cls, model: Any, inputs: list[Any], weights: list[Any]) -> list[Any]:
        module = wg.onnx.load(model).to(cls.device)

        def differentiate(inputs: list[Any], weights: list[Any]) -> list[Any]:
            leaves = [x.detach().requires_grad_(x.dtype.is_floating_point) for x in inputs]
            pairs = zip(_listed(module(*leaves)), weights, strict=True)
            if terms := [(y * weight).sum() for y, weight in pairs if y.requires_grad]:
                sum(terms[1:], terms[0]).backward()
            return [wg.zeros_like(x) if x.grad is None else x.grad for x in leaves]

        tensors = ([wg.tensor(x).to(cls.device) for x in each] for each in (inputs, weights))
        return [grad.cpu().numpy() for grad in cls.compile(differentiate)(*tensors)]


class Graph(Eager):
    @classmethod
    def compile(cls, function: Callable[..., Any], optimize: bool = True) -> Callable[..., Any]:
        return wg.function(function, optimize=optimize)

    @classmethod
    def prepare_unoptimised(cls, model: Any) -> Prepared:
        return cls.prepare(model, optimize=False)


class Cuda(Graph):
    device = "cuda"
