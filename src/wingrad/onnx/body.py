"""An ONNX graph as a list of calls to importers, and the loop that makes those calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeVar

from wingrad.core import observation
from wingrad.core.mode import mode
from wingrad.core.op import Array
from wingrad.core.tensor import from_array
from wingrad.errors import FileError, WingradError
from wingrad.graph import name_scope
from wingrad.graph.building.builder import Builder
from wingrad.onnx.limits import limiting_nodes
from wingrad.onnx.numbers import settled
from wingrad.onnx.registry import IMPORTERS, is_standard

_Node = TypeVar("_Node")


@dataclass
class ImportedNode:
    operator: str
    name: str
    function: Callable[..., Any]
    inputs: Sequence[str]  # "" for one that is left out, here and among the outputs
    outputs: Sequence[str]
    attrs: dict[str, Any] = field(default_factory=dict)
    subgraphs: dict[str, Body] = field(default_factory=dict)
    dying: Sequence[str] = ()

    @property
    def reads(self) -> list[str]:
        if not self.subgraphs:
            return [*filter(None, self.inputs)]
        outer = [name for body in self.subgraphs.values() for name in body.outer_names]
        return [name for name in (*self.inputs, *outer) if name]

    def run(self, values: dict[str, Any]) -> None:
        inputs = [values[name] if name else None for name in self.inputs]
        subgraphs = {name: partial(body.run, values) for name, body in self.subgraphs.items()}
        self.store(values, self.call(inputs, **subgraphs))

    def call(self, inputs: Sequence[Any], **subgraphs: Any) -> Any:
        scope, builder = self.name.strip("/"), mode.recorder
        try:
            if not isinstance(builder, Builder):
                with observation.within(scope) if observation.observer and scope else nullcontext():
                    return self.function(*inputs, **self.attrs, **subgraphs)
            with name_scope(scope) if scope else nullcontext(), limiting_nodes(builder):
                result = self.function(*inputs, **self.attrs, **subgraphs)
                return tuple(map(settled, result)) if type(result) is tuple else settled(result)
        except WingradError as error:
            raise type(error)(f"in the {self}: {error}") from None

    def store(self, values: dict[str, Any], result: Any) -> None:
        """Add the outputs to `values`, and drop what no later step reads."""
        results = result if isinstance(result, tuple) else (result,)
        if any(self.outputs[len(results) :]):
            raise FileError(f"in the {self}: only {len(results)} of its outputs are supported")
        values.update(zip(self.outputs, results, strict=False))
        for name in self.dying:
            del values[name]

    def __getstate__(self) -> dict[str, Any]:
        """Many importers are closures, so a pickle has them by their operator."""
        return vars(self) | {"function": None} if is_standard(self) else vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.function = state["function"] or IMPORTERS[self.operator].function

    def __str__(self) -> str:
        return f"{self.operator} node {self.name or next(iter(self.outputs), '')!r}"


class Body:
    """A model's graph, a branch or a loop in it, or the definition of a function."""

    def __init__(
        self,
        inputs: Sequence[str],
        constants: dict[str, Array],
        steps: list[ImportedNode],
        outputs: Sequence[str],
    ) -> None:
        self.inputs, self.constants, self.outputs = inputs, constants, outputs
        self.steps, needed = [], set(outputs) - {""}
        for step in reversed(in_order(steps, lambda step: (step.reads, step.outputs))):
            if not needed.isdisjoint(step.outputs):
                own = {*step.reads, *step.outputs} - {""}
                step.dying = list(own - needed)
                needed.update(own)
                self.steps.append(step)
        self.steps.reverse()
        made = {*inputs, *constants, *(name for step in steps for name in step.outputs)}
        self.outer_names = needed - made  # which a graph around this one has to supply

    def __deepcopy__(self, memo: object) -> Body:
        return self

    def run(self, outer: Mapping[str, Any], *arguments: Any) -> list[Any]:
        """The outputs. A function may be given fewer arguments than it has inputs."""
        return self.finish(self.start(outer, *arguments))

    def start(self, outer: Mapping[str, Any], *arguments: Any) -> dict[str, Any]:
        """The values before the first step."""
        local = dict.fromkeys(self.inputs) | dict(zip(self.inputs, arguments, strict=False))
        values = {name: outer[name] for name in self.outer_names}
        return values | {name: from_array(array) for name, array in self.constants.items()} | local

    def finish(self, values: dict[str, Any], first_step: int = 0) -> list[Any]:
        for step in self.steps[first_step:]:
            step.run(values)
        return [values[name] if name else None for name in self.outputs]


def in_order(
    nodes: list[_Node],
    ports: Callable[[_Node], tuple[Iterable[str], Iterable[str]]],
    describe: Callable[[_Node], str] = str,
) -> list[_Node]:
    """ONNX wants each node after those that feed it, but not every exporter obeys.

    `ports` gives the names that a node reads, and those that it makes.
    """
    names, later = list(enumerate(map(ports, nodes))), set[str]()
    for _, (read, made) in reversed(names):
        later.update(filter(None, made))
        if not later.isdisjoint(read):
            break
    else:
        return nodes
    makers = {name: index for index, (_, made) in names for name in made if name}
    feeders = {index: [makers[n] for n in read if n in makers] for index, (read, _) in names}
    try:
        return [nodes[index] for index in TopologicalSorter(feeders).static_order()]
    except CycleError as error:
        node = describe(nodes[error.args[1][0]])
        raise FileError(f"the {node} depends on its own result") from None
