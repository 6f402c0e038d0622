"""The state of a module that Wingrad 0.1 imported, which users have saved and must find again."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from wingrad.core.tensor import Tensor
from wingrad.nn import Module
from wingrad.onnx.body import Body
from wingrad.onnx.registry import IMPORTERS
from wingrad.onnx.state.dataflow import READ_ONLY_SHAPES
from wingrad.onnx.state.provenance import Role
from wingrad.onnx.state.renumbering import mark_former_places


class Member(NamedTuple):
    """A parameter or a buffer."""

    name: str  # in the file
    tensor: Tensor
    former_role: Role
    merged_into: str | None  # the name under which the file stores it, if that is another's


def former_state(body: Body) -> tuple[list[str], list[str]]:
    """The initialisers that were parameters, and those that were buffers."""
    settings, weights, statistics, read = set[str](), set[str](), set[str](), set[str]()
    data = set(body.inputs)
    for step in body.steps:
        if not data.isdisjoint(step.reads) and step.operator not in READ_ONLY_SHAPES:
            data.update(step.outputs)
    for step in reversed(body.steps):
        read.update(step.reads)
        is_setting = any(name in settings and name not in data for name in step.outputs)
        if is_setting and step.operator not in READ_ONLY_SHAPES:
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


def new_keys(members: Mapping[str, Member]) -> tuple[tuple[str, str], ...]:
    """Each key that a state dict lacked, with that of the tensor that served for it, or its own."""
    former = {x.name: key for key, x in members.items() if x.former_role is not Role.CONSTANT}
    return tuple(
        (key, former.get(member.merged_into or "", key))
        for key, member in members.items()
        if member.former_role is Role.CONSTANT
    )


def mark_former_parameters(module: Module, members: Mapping[str, Member]) -> None:
    """`parameters()` listed them module by module."""
    places = {name: place for place, (name, _) in enumerate(module.named_modules())}
    keys = [key for key, member in members.items() if member.former_role is Role.PARAMETER]
    keys.sort(key=lambda key: places[key.rpartition(".")[0]])
    mark_former_places(list(module.parameters()), [members[key].tensor for key in keys])
