"""Recording ops as nodes: what explicit graphs and traced functions have in common."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from operator import is_
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from wingrad.core.dim import name_of
from wingrad.core.mode import Recorder
from wingrad.core.op import Array
from wingrad.core.outdated import thawed
from wingrad.core.tensor import Tensor
from wingrad.graph.ir import Node, Origin, Owner, Value

Numbers = Callable[[], Sequence[float]]

_NOT_THE_USERS = (f"{Path(__file__).parents[2]}{os.sep}", contextlib.__file__)
_COMMANDS = f"{Path(__file__).parents[2] / 'cli'}{os.sep}"


def users_line() -> tuple[str, int]:
    """The file and line of the innermost call from outside Wingrad. A command has none."""
    frame: FrameType | None = sys._getframe(1)
    while frame and _is_passed_over(frame.f_code.co_filename):
        frame = frame.f_back
    if frame is None or frame.f_code.co_filename.startswith(_COMMANDS):
        return "", 0
    return frame.f_code.co_filename, frame.f_lineno


@lru_cache(maxsize=1024)
def _is_passed_over(file: str) -> bool:
    return file.startswith(_NOT_THE_USERS) and not file.startswith(_COMMANDS)


def value_of(tensor: Tensor) -> Value:
    """The value in a tensor that is its own twin."""
    data = thawed(tensor._data)
    if not isinstance(data, Value):
        data.read()  # other symbols stand for values that are lost, and say why
    return data  # type: ignore[no-any-return]


def read_numbers(read: Numbers) -> Array:
    return np.array(read(), np.float64)


def same_objects(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(is_, first, second))


class FreshNames:
    """Numbers the sizes that depend on data, for a graph and the bodies within it."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix, self.count = prefix, 0
        self.undefined: set[str] = set()

    def new(self, kind: str) -> str:
        self.undefined.add(name := f"{kind}#{self._prefix}{self.count}")
        self.count += 1
        return name


class Builder(Recorder):
    """Keeps the nodes, and names them after the layers and scopes that they are made in."""

    def __init__(self, owner: Owner) -> None:
        self.nodes: dict[str, Node] = {}
        self.root: Any = None  # a module whose own name is left out of its members' names
        self.fresh_names = FreshNames()
        self.definers: dict[str, Value] = {}
        self._owner = owner
        self._scopes: list[Any] = []  # names and layers; a path is worked out only for a new node
        self._name_counts: dict[str, int] = {}
        self._paths: dict[int, str] = {}  # of layers and their tensors, by id
        self._layers: list[Any] = []  # so that those ids stay theirs

    @property
    def guards(self) -> dict[Any, int]:
        """What has been assumed about sizes: the answers, by question."""
        return {}

    def _scope(self) -> str:
        if self.root is not None and id(self.root) not in self._paths:
            self.name_layers(self.root, "")
        path = ""
        for each in self._scopes:
            if isinstance(each, str):
                path += f"{each}/"
                continue
            if id(each) not in self._paths:
                self.name_layers(each, f"{path}{type(each).__name__}")
            path = f"{self._paths[id(each)]}/" if self._paths[id(each)] else path
        return path

    def origin(self, name: str, scoped: bool = True) -> Origin:
        """The user's present line, with `name` put in the present scope and made unique."""
        unique = name = f"{self._scope()}{name}" if scoped else name
        while unique in self.nodes:
            self._name_counts[name] = self._name_counts.get(name, 0) + 1
            unique = f"{name}_{self._name_counts[name]}"
        return Origin(unique, *users_line())

    def name_for(self, tensor: Tensor) -> Origin:
        self._scope()  # which names the tensors of the layers that are being called
        known = self._paths.get(id(tensor)) or tensor.name
        return self.origin(known or "state", scoped=not known)

    def is_member(self, tensor: Tensor) -> bool:
        """Whether it is a parameter or a buffer of a layer that has been called."""
        return id(tensor) in self._paths

    def weight_key(self, value: Value) -> Hashable:
        """For an input that seldom changes, something that tells it from others. Else None."""
        return value.name if value.node.kind in ("parameter", "buffer") else None

    def called_in_body(self, layer: Any) -> None:
        """Hear of a layer that a branch or a loop's body calls, which has a recorder of its own."""

    def register(self, node: Node) -> None:
        self.nodes[node.name] = node
        for value in node.outputs:
            value.owner = self._owner
        if node.size_names:
            self._link_sizes(node)

    def fresh_name(self, kind: str) -> str:
        return self.fresh_names.new(kind)

    def scan(
        self,
        step: Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]],
        states: Sequence[Tensor],
        scanned: Sequence[Tensor],
        reverse: bool,
    ) -> list[Tensor]:
        from wingrad.graph.control.loops import Trip, record_loop  # its bodies are builders

        return record_loop(lambda *given: Trip(*step(*given)), states, scanned, reverse=reverse)

    def _link_sizes(self, node: Node) -> None:
        """The first node that has a fresh name as a size of a result defines it."""
        definers, undefined = self.definers, self.fresh_names.undefined
        if sources := {name: definers[name] for name in node.size_names if name in definers}:
            node.size_sources = sources
        if undefined:
            names = dict.fromkeys(name_of(size) for v in node.outputs for size in v.spec.shape)
            if defined := tuple(name for name in names if name and name in undefined):
                node.defines, node.is_constant = defined, False
                self.note_definitions(node)

    def note_definitions(self, node: Node) -> None:
        self.definers.update(dict.fromkeys(node.defines, node.output))
        self.fresh_names.undefined.difference_update(node.defines)

    def rename(self, node: Node, origin: Origin) -> None:
        del self.nodes[node.name]
        node.origin, self.nodes[origin.name] = origin, node

    def name_latest(self, node: Node, name: str) -> None:
        """Name the node of the op that has just been recorded."""
        self.rename(node, self.origin(name))

    @contextlib.contextmanager
    def scope(self, name_or_layer: Any) -> Iterator[None]:
        self._scopes.append(name_or_layer)
        try:
            yield
        finally:
            self._scopes.pop()

    def name_layers(self, root: Any, path: str) -> None:
        """Have the layers under `root`, and their tensors, named as in its state dict."""
        self._layers.append(root)
        for members in (root.named_modules, root.named_parameters, root.named_buffers):
            for name, member in members(prefix=path):
                self._paths.setdefault(id(member), name)
