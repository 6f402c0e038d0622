"""Which of a model's initialisers are its weights, and what they are called in a state dict."""

from __future__ import annotations

from wingrad.core.tensor import Tensor
from wingrad.nn import Module, Parameter
from wingrad.onnx.body import Body
from wingrad.onnx.registry import IMPORTERS

_READ_ONLY_SHAPES = ("Shape", "Size")


def sort_initialisers(body: Body) -> tuple[list[str], list[str]]:
    """The parameters and the buffers. The others are constants of the graph."""
    settings, weights, statistics, read = set[str](), set[str](), set[str](), set[str]()
    data = set(body.inputs)  # what depends on the inputs' values is read at each run anyway
    for step in body.steps:
        if not data.isdisjoint(step.reads) and step.operator not in _READ_ONLY_SHAPES:
            data.update(step.outputs)
    for step in reversed(body.steps):
        read.update(step.reads)
        is_setting = any(name in settings and name not in data for name in step.outputs)
        if is_setting and step.operator not in _READ_ONLY_SHAPES:
            settings.update(step.reads)
        if step.operator == "BatchNormalization":
            statistics.update(step.inputs[3:])
        if importer := IMPORTERS.get(step.operator):
            inputs = list(enumerate(step.inputs))
            settings.update(name for i, name in inputs if name and i in importer.settings)
            weights.update(name for i, name in inputs if i in importer.weights)
    floats = {
        name: array
        for name, array in body.constants.items()
        if array.dtype.kind == "f" and name in read and name not in settings
    }
    trained = [name for name, array in floats.items() if array.size > 1 or name in weights]
    return [n for n in trained if n not in statistics], [n for n in floats if n in statistics]


class Group(Module):
    """The tensors whose names begin alike, such as `conv1.weight` and `conv1.bias`."""


def attach(root: Module, name: str, tensor: Tensor) -> tuple[str, ...]:
    """Register `tensor` under its name, and return its path. A name that is taken gains a `_`."""
    *groups, last = [part or "_" for part in name.split(".")]
    owner, path = root, []
    for part in groups:
        while hasattr(owner, part) and not isinstance(getattr(owner, part), Group):
            part += "_"
        if not hasattr(owner, part):
            owner.add_module(part, Group())
        owner = getattr(owner, part)
        path.append(part)
    while hasattr(owner, last):
        last += "_"
    if isinstance(tensor, Parameter):
        owner.register_parameter(last, tensor)
    else:
        owner.register_buffer(last, tensor)
    return (*path, last)
