"""Taking a model's parameters and buffers out of its graphs, and naming them in a module."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from wingrad.core.tensor import Tensor, from_array
from wingrad.nn import Module, Parameter
from wingrad.onnx.body import Body, ImportedNode
from wingrad.onnx.importers.elementwise import identity
from wingrad.onnx.state.dataflow import Dataflow, holder_of
from wingrad.onnx.state.former import Member, former_state
from wingrad.onnx.state.provenance import Provenance, Role
from wingrad.onnx.state.roles import Roles


def take_state(body: Body, provenance: Provenance) -> tuple[Body, list[Member]]:
    """The model's state, and a body that takes it after the model's own inputs."""
    former: dict[int, Role] = {}
    if not provenance.is_own:
        for names, role in zip(former_state(body), (Role.PARAMETER, Role.BUFFER), strict=True):
            former |= {id(body.constants[name]): role for name in names}
    body = _unmerged(body, provenance)
    flow = Dataflow(body)
    roles, members, inputs = Roles(flow, provenance), [], dict[int, str]()
    for holder in dict.fromkeys([*former, *flow.stored]):
        value = flow.stored[holder]
        assert value.array is not None
        role, source = roles.of(value, value.array), provenance.copies.get(value.name)
        was_state = (id(body.constants[source]) if source else holder) in former
        if role is Role.CONSTANT and not was_state:
            continue
        tensor = from_array(value.array)
        if role in (Role.PARAMETER, Role.FROZEN):
            tensor = Parameter(tensor, requires_grad=role is Role.PARAMETER)
        members.append(Member(value.name, tensor, former.get(holder, Role.CONSTANT), source))
        is_initialiser = body.constants.get(value.name) is value.array
        # No name in a file has a lone surrogate, so no subgraph can hide this one.
        inputs[holder] = value.name if is_initialiser else f"\ud800{len(inputs)}"
    for value in flow.stored.values():
        value.array = None  # the flow has cycles, and would keep the weights until a collection
    body = _reading(body, inputs)
    return Body([*body.inputs, *inputs.values()], body.constants, body.steps, body.outputs), members


def _unmerged(body: Body, provenance: Provenance) -> Body:
    if not (provenance.copies or provenance.rereads):
        return body
    copies = {name: body.constants[source].copy() for name, source in provenance.copies.items()}
    steps = [
        replace(step, inputs=provenance.rereads.get(step.outputs[0], step.inputs))
        for step in body.steps
        if step.outputs[0] not in copies
    ]
    return Body(body.inputs, body.constants | copies, steps, body.outputs)


def _reading(body: Body, inputs: Mapping[int, str]) -> Body:
    """`body` without the tensors in `inputs`. It reads those from the graph around it."""

    def read(holder: object, name: str) -> ImportedNode:
        return ImportedNode("Identity", "", identity, [inputs[id(holder)]], [name])

    constants = {name: x for name, x in body.constants.items() if id(x) not in inputs}
    steps = [read(x, name) for name, x in body.constants.items() if inputs.get(id(x), name) != name]
    for step in body.steps:
        if id(holder := holder_of(step)) in inputs:
            steps.append(read(holder, step.outputs[0]))
        else:
            subgraphs = {name: _reading(each, inputs) for name, each in step.subgraphs.items()}
            steps.append(replace(step, subgraphs=subgraphs) if subgraphs else step)
    return Body(body.inputs, constants, steps, body.outputs)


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
