"""What a listing or a drawing says of a program: which nodes, under which names, doing what."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.dim import known
from wingrad.graph.ir import Constant, Input, Node, Operation, Value
from wingrad.graph.program import Program
from wingrad.ops.convolution import CONV, CONV_TRANSPOSE, Geometry
from wingrad.ops.fused import FUSED_CONV, FUSED_CONV_TRANSPOSE, has_residual
from wingrad.ops.slicing import Span
from wingrad.ops.windows import Window

_CONVOLUTIONS = frozenset({CONV, CONV_TRANSPOSE, FUSED_CONV, FUSED_CONV_TRANSPOSE})
_MOST_NUMBERS = 6  # of a constant that is written out
_PLAIN_NAME = re.compile(r"[\w./]+")
# The first three follow from the result's spec, and the others are shown in another way.
_UNSAID = frozenset({"device", "dtype", "shape", "activation", "packs_once"})
_USUAL = {
    "algorithm": "auto",
    "ceil_mode": False,
    "count_include_pad": True,
    "dilation": 1,
    "groups": 1,
    "keepdims": False,
    "padding": 0,
    "stride": 1,
}


class Entry(NamedTuple):
    """A node, in words."""

    node: Node
    settings: dict[str, str]  # but for those with their usual value
    algorithm: str | None  # of a convolution whose shapes are known
    residual: Value | None
    activation: str | None


class Outline:
    """A program without its weights and the arithmetic on them.

    Every value that is shown or read has a name of its own. The second node called `a` is `a#2`,
    and what is derived from the weight `w` is `w'`. Names with other signs in them are quoted.
    """

    def __init__(self, program: Program, is_weight: Callable[[Input], bool] | None = None) -> None:
        nearest = _nearest_weights(program, is_weight or (lambda node: node.is_stable))
        shown = _shown(program, nearest)
        self.entries = [_entry(node) for node in shown]
        self.weights = [node for node, (steps, _) in nearest.items() if not steps]
        self.names: dict[Value, str] = {}
        self.reads_derived = False
        self._taken: Counter[str] = Counter()
        for node in shown:
            self._name(node, _quoted(node.name))
        for value in (value for node in shown for value in node.inputs):
            if value not in self.names:
                steps, weight = nearest[value.node]
                self.reads_derived |= steps > 0
                self._name(value.node, _quoted(weight.name) + ("'" if steps else ""))

    def _name(self, node: Node, name: str) -> None:
        self._taken[name] += 1
        if self._taken[name] > 1:
            name += f"#{self._taken[name]}"
        for index, value in enumerate(node.outputs):
            self.names[value] = f"{name}:{index}" if len(node.outputs) > 1 else name


def _nearest_weights(
    program: Program, is_weight: Callable[[Input], bool]
) -> dict[Node, tuple[int, Input]]:
    """For each node that only weights vary: the nearest of them, after the steps to it."""
    nearest: dict[Node, tuple[int, Input]] = {}
    if all(is_weight(node) for node in program.nodes if isinstance(node, Input)):
        return nearest  # the arithmetic on weights is all there is to see
    for node in program.nodes:
        varying = [value.node for value in node.inputs if not value.node.is_constant]
        if isinstance(node, Input) and is_weight(node):
            nearest[node] = 0, node
        elif varying and all(source in nearest for source in varying):
            steps, weight = min((nearest[source] for source in varying), key=lambda pair: pair[0])
            nearest[node] = steps + 1, weight
    return nearest


def _shown(program: Program, on_weights: Container[Node]) -> list[Node]:
    """The results, what depends on more than weights, and the constants that those read."""
    results = {value.node for value in program.outputs}
    shown, read = [], set[Node]()
    for node in reversed(program.nodes):
        if node in results or (node in read if node.is_constant else node not in on_weights):
            shown.append(node)
            read.update(value.node for value in node.inputs)
    return shown[::-1]


def _entry(node: Node) -> Entry:
    if not isinstance(node, Operation):
        return Entry(node, {}, None, None, None)
    adds = has_residual(node.op, len(node.inputs), node.attrs.get("activation"))
    residual = node.inputs[-1] if adds else None
    activation = None
    if fused := node.attrs.get("activation"):
        arguments = ", ".join(_text(value) for _, value in fused.attrs)
        activation = f"{fused.op.name}({arguments})" if arguments else fused.op.name
    settings = {name: _text(value) for name, value in _settings(node)}
    return Entry(node, settings, _algorithm(node), residual, activation)


def _algorithm(node: Operation) -> str | None:
    if node.op not in _CONVOLUTIONS or not has_known_shapes(node):
        return None
    return getattr(node.plan().kernel, "algorithm", "reference")


def has_known_shapes(node: Node) -> bool:
    return all(known(*value.spec.shape) for value in (*node.inputs, *node.outputs))


def _settings(node: Operation) -> Iterator[tuple[str, Any]]:
    if node.op in _CONVOLUTIONS:
        yield "kernel", "x".join(map(str, node.inputs[1].spec.shape[2:]))
    for name, value in node.attrs.items():
        if isinstance(value, Geometry | Window):
            for field, setting in value._asdict().items():
                if field == "kernel":
                    yield field, "x".join(map(str, setting))
                elif (field, setting := _once(setting)) not in _USUAL.items():
                    yield field, setting
        elif name not in _UNSAID and (name, value) not in _USUAL.items():
            yield name, value


def _once(setting: Any) -> Any:
    """A setting that is the same for each axis, as one number."""
    if not isinstance(setting, tuple):
        return setting
    each = tuple(map(_once, setting))
    return each[0] if len(set(each)) == 1 and not isinstance(each[0], tuple) else each


def _text(value: Any) -> str:
    if isinstance(value, Span):
        ends = ":".join("" if end is None else str(end) for end in (value.start, value.stop))
        return ends if value.step == 1 else f"{ends}:{value.step}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_text, value))}{',' if len(value) == 1 else ''})"
    return str(value)


def content(node: Node) -> str | None:
    """The numbers in a small constant."""
    if not isinstance(node, Constant) or node.kind != "constant" or node.array.size > _MOST_NUMBERS:
        return None
    return " ".join(np.array2string(node.array, separator=", ", formatter={"all": str}).split())


def _quoted(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else repr(name)
