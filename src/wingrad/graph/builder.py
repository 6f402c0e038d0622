"""Recording ops as nodes: what explicit graphs and traced functions have in common."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from operator import is_
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from wingrad.core.mode import Recorder, Symbol
from wingrad.core.op import Array, Op
from wingrad.core.tensor import Tensor, wrap
from wingrad.errors import GraphError
from wingrad.graph.ir import Constant, Input, Node, Operation, Origin, Value

Numbers = Callable[[], Sequence[float]]

_NOT_THE_USERS = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__)


def users_line() -> tuple[str, int]:
    """The file and line of the innermost call from outside Wingrad."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)


def value_of(tensor: Tensor) -> Value:
    """The value in a tensor that is its own twin."""
    if not isinstance(tensor._data, Value):
        tensor._data.read()  # other symbols stand for values that are lost, and say why
    return tensor._data  # type: ignore[no-any-return]


def read_numbers(read: Numbers) -> Array:
    return np.array(read(), np.float64)


def same_objects(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(is_, first, second))


class Builder(Recorder):
    """Keeps the nodes, names them, and has a twin for each real tensor that the ops touch."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.numbers: dict[Value, Numbers] = {}  # inputs that Python supplies at each run
        self._scope = ""
        self._name_counts: Counter[str] = Counter()
        self._twins: dict[int, tuple[Tensor, Tensor]] = {}  # by the id of the first
        self._paths: dict[int, str] = {}  # of layers and their tensors, by id
        self._layers: list[Any] = []  # so that those ids stay theirs

    def capture(self, tensor: Tensor) -> Tensor:
        """Make the twin of a real tensor."""
        raise NotImplementedError

    def reopened(self, value: Value) -> Recorder:
        """What records an op on `value` when no recorder is active."""
        return self

    def why_unreadable(self, value: Value) -> str:
        raise NotImplementedError

    def origin(self, name: str, scoped: bool = True) -> Origin:
        """The user's present line, with `name` put in the present scope and made unique."""
        unique = name = f"{self._scope}{name}" if scoped else name
        while unique in self.nodes:
            self._name_counts[name] += 1
            unique = f"{name}_{self._name_counts[name]}"
        return Origin(unique, *users_line())

    def name_for(self, tensor: Tensor) -> Origin:
        known = self._paths.get(id(tensor)) or tensor.name
        return self.origin(known or "state", scoped=not known)

    def add(self, node: Node) -> list[Tensor]:
        self.nodes[node.name] = node
        for value in node.outputs:
            value.builder = self
        return [wrap(value, value.spec) for value in node.outputs]

    def rename(self, node: Node, origin: Origin) -> None:
        del self.nodes[node.name]
        node.origin, self.nodes[origin.name] = origin, node

    @contextlib.contextmanager
    def scope(self, path: str, is_absolute: bool = False) -> Iterator[None]:
        previous = self._scope
        self._scope = f"{'' if is_absolute else previous}{path}/" if path else previous
        try:
            yield
        finally:
            self._scope = previous

    def name_layers(self, root: Any, path: str) -> None:
        """Have the layers under `root`, and their tensors, named as in its state dict."""
        self._layers.append(root)
        for members in (root.named_modules, root.named_parameters, root.named_buffers):
            for name, member in members(prefix=path):
                self._paths.setdefault(id(member), name)

    def twin(self, tensor: Tensor) -> Tensor:
        data = tensor._data
        if isinstance(data, Symbol):
            if isinstance(data, Value) and data.builder is not self:
                data.recorder()  # a finished trace has a message of its own
                raise GraphError(f"the tensor {data.node.origin} belongs to another graph")
            return tensor
        if id(tensor) not in self._twins:
            self._twins[id(tensor)] = tensor, self.capture(tensor)
        return self._twins[id(tensor)][1]

    def has_twin(self, tensor: Tensor) -> bool:
        return id(tensor) in self._twins

    def record(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        return self.add(Operation(self.origin(op.name), op, list(map(value_of, inputs)), attrs))

    def constant(self, tensor: Tensor) -> Tensor:
        return self.add(Constant(self.origin("constant"), tensor._data))[0]

    def live_numbers(self, tensor: Tensor, read: Numbers) -> Tensor:
        node = Input(self.origin("settings"), tensor._spec, "settings")
        self.numbers[node.output] = read
        return self.add(node)[0]

    def call(self, function: Callable[[], Any], layer: Any = None) -> Any:
        if layer is None:
            return function()
        if id(layer) not in self._paths:
            self.name_layers(layer, f"{self._scope}{type(layer).__name__}")
        with self.scope(self._paths[id(layer)], is_absolute=True):
            return function()
