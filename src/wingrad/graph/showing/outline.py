"""What a listing or a drawing says of a program: which nodes, under which names, doing what."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.dim import known, named_dim
from wingrad.core.spec import Spec
from wingrad.graph.ir import Constant, Input, Node, Operation, Value
from wingrad.graph.program import Program
from wingrad.graph.showing.bodies import Held, programs_in
from wingrad.graph.showing.naming import restored
from wingrad.graph.showing.repeats import PAGE
from wingrad.ops.convolution import CONV, CONV_TRANSPOSE, Geometry
from wingrad.ops.fused import (
    FUSED_CONV,
    FUSED_CONV_TRANSPOSE,
    FUSED_DEPTHWISE,
    FUSED_GATED_CONV,
    FUSED_NORMED_CONV,
    Formula,
    Reduction,
    has_residual,
)
from wingrad.ops.fused_integer import QUANTIZED_CONV, Requantization
from wingrad.ops.quantization import INTEGER_CONV
from wingrad.ops.slicing import Span
from wingrad.ops.taking import Lookup
from wingrad.ops.windows import Window

_CONVOLUTIONS = frozenset(
    {
        CONV,
        CONV_TRANSPOSE,
        FUSED_CONV,
        FUSED_CONV_TRANSPOSE,
        FUSED_DEPTHWISE,
        FUSED_GATED_CONV,
        FUSED_NORMED_CONV,
        INTEGER_CONV,
        QUANTIZED_CONV,
    }
)
_MOST_NUMBERS = 6  # of a constant that is written out
_LONGEST_TUPLE = 8
_LONGEST_FORMULA = 20  # of a size, in letters
_PLAIN_NAME = re.compile(r"[\w./-]+")
# The first three follow from the result's spec, and the others are shown in another way.
_UNSAID = frozenset({"device", "dtype", "shape", "activation", "packs_once"})
USUAL = {
    "requantization": None,
    "algorithm": "auto",
    "ceil_mode": False,
    "clamp": None,
    "count_include_pad": True,
    "dilation": 1,
    "expansion_activation": None,
    "fill": -inf,
    "groups": 1,
    "guard": "none",
    "is_plain": False,
    "is_causal": False,
    "is_summed": False,
    "keepdims": False,
    "masking": (),
    "padding": 0,
    "reduction": None,
    "stride": 1,
    "with_sums": False,
}


class Style(NamedTuple):
    """How a program is shown."""

    fold: bool = False  # a block that repeats is shown once, and constants where they are read
    optimize_bodies: bool = False  # branches and loops' bodies are shown as they will run
    file_names: Sequence[str] = ()  # of the nodes in the file that the program was imported from


class Entry(NamedTuple):
    """A node, in words."""

    node: Node
    name: str
    inputs: Sequence[Value] = ()  # without the residual, and what only its bodies read
    settings: Mapping[str, str] = {}  # but for those with their usual value
    algorithm: str | None = None  # of a convolution whose shapes are known
    residual: Value | None = None
    activation: str | None = None
    bodies: Sequence[Body] = ()

    @property
    def reads(self) -> Sequence[Value]:
        return [*self.inputs, self.residual] if self.residual else self.inputs


class Body(NamedTuple):
    """A program that a node holds. Its entries read the values around that node directly."""

    title: str
    entries: list[Entry]
    results: list[Value]


class Outline:
    """A program without its weights and the arithmetic on them.

    Every value that is shown or read has a name of its own. The second node called `a` is `a#2`,
    and what is derived from the weight `w` is `w'`. Names with other signs in them are quoted.
    """

    def __init__(
        self,
        program: Program,
        style: Style | None = None,
        is_weight: Callable[[Input], bool] = lambda node: node.is_stable,
    ) -> None:
        self.style = style or Style()
        inputs = [node for node in program.nodes if isinstance(node, Input)]
        # Without other inputs, the arithmetic on weights is all there is to see.
        self.weights = [] if all(map(is_weight, inputs)) else list(filter(is_weight, inputs))
        # For each node that only weights vary: the nearest of them, after the steps to it.
        self._nearest: dict[Node, tuple[int, Input]] = {node: (0, node) for node in self.weights}
        entries = self._entries(program, {})
        recorded = (entry.name for entry in walk(entries))
        self.entries = _renamed(entries, restored(recorded, self.style.file_names))
        self.names: dict[Value, str] = {}
        self.reads_derived = False
        self._short_sizes: dict[str, Any] = {}  # by the formulas that they stand for
        self._taken: Counter[str] = Counter()
        self._name_all(everything := list(walk(self.entries)))
        self.is_brief = self.style.fold and len(everything) > PAGE  # details are left out too

    def spec_of(self, value: Value) -> Spec:
        """In a brief outline, a size with a long formula goes by a short name."""
        shape = list(value.spec.shape)
        for axis, formula in enumerate(map(str, shape) if self.is_brief else ()):
            if len(formula) > _LONGEST_FORMULA:
                short = named_dim(f"s#{len(self._short_sizes)}")
                shape[axis] = self._short_sizes.setdefault(formula, short)
        return value.spec.with_shape(tuple(shape))

    def size_key(self) -> list[str]:
        """What the short names that `spec_of` has given stand for."""
        return [f"{short} = {formula}" for formula, short in self._short_sizes.items()]

    def is_weight(self, value: Value) -> bool:
        """Whether it follows from weights, or is a constant too large to write out."""
        node = value.node
        return node in self._nearest or (_is_fixed(node) and not content(node))

    def _entries(self, program: Program, outer: Mapping[Value, Value]) -> list[Entry]:
        """outer: for the inputs of a body, the values that they stand for."""
        nearest = self._nearest
        for node in program.nodes:
            sources = (outer.get(value, value).node for value in node.inputs)
            varying = [source for source in sources if not source.is_constant]
            if varying and all(source in nearest for source in varying) and not programs_in(node):
                steps, weight = min(map(nearest.__getitem__, varying), key=lambda pair: pair[0])
                nearest[node] = steps + 1, weight
        shown = [node for node in _shown(program, nearest) if node.output not in outer]
        if self.style.fold:
            results = {value.node for value in program.outputs}
            shown = [node for node in shown if node in results or not _is_fixed(node)]
        return [self._entry(node, outer) for node in shown]

    def _entry(self, node: Node, outer: Mapping[Value, Value]) -> Entry:
        if not isinstance(node, Operation):
            return Entry(node, node.name)
        inputs = [outer.get(value, value) for value in node.inputs]
        if held := programs_in(node):
            bodies = [self._body(each, inputs) for each in held]
            return Entry(node, node.name, inputs[: held[0].first_argument], bodies=bodies)
        adds = has_residual(node.op, len(inputs), node.attrs.get("activation"))
        residual = inputs.pop() if adds else None
        settings = {name: _text(value) for name, value in _settings(node)}
        algorithm = algorithm_of(node) if node.op in _CONVOLUTIONS else None
        return Entry(node, node.name, inputs, settings, algorithm, residual, _activation(node))

    def _body(self, held: Held, arguments: Sequence[Value]) -> Body:
        program, outer, changing = held.opened(arguments, self.style.optimize_bodies)
        entries = [
            each._replace(inputs=[source]) if (source := changing.get(each.node.output)) else each
            for each in self._entries(program, outer)
        ]
        return Body(held.title, entries, [outer.get(value, value) for value in program.outputs])

    def _name_all(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self._name(entry.node, _quoted(entry.name))
        returned = (v for entry in entries for body in entry.bodies for v in body.results)
        for value in (*(value for entry in entries for value in entry.reads), *returned):
            if value not in self.names:
                steps, source = self._nearest.get(value.node, (0, value.node))
                self.reads_derived |= steps > 0
                self._name(value.node, _quoted(source.name) + ("'" if steps else ""))

    def _name(self, node: Node, name: str) -> None:
        self._taken[name] += 1
        if self._taken[name] > 1:
            name += f"#{self._taken[name]}"
        for index, value in enumerate(node.outputs):
            self.names[value] = f"{name}:{index}" if len(node.outputs) > 1 else name


def walk(entries: Sequence[Entry]) -> Iterator[Entry]:
    """With those in bodies."""
    for entry in entries:
        yield entry
        for body in entry.bodies:
            yield from walk(body.entries)


def _renamed(entries: Sequence[Entry], names: Mapping[str, str]) -> list[Entry]:
    return [
        entry._replace(
            name=names.get(entry.name, entry.name),
            bodies=[body._replace(entries=_renamed(body.entries, names)) for body in entry.bodies],
        )
        for entry in entries
    ]


def _is_fixed(node: Node) -> bool:
    """A constant that does not follow the sizes of a run."""
    return node.is_constant and node.is_stable


def _shown(program: Program, on_weights: Container[Node]) -> list[Node]:
    """The results, what depends on more than weights, and the constants that those read."""
    results = {value.node for value in program.outputs}
    shown, read = [], set[Node]()
    for node in reversed(program.nodes):
        if node in results or (node in read if node.is_constant else node not in on_weights):
            shown.append(node)
            read.update(value.node for value in node.inputs)
    return shown[::-1]


def _activation(node: Operation) -> str | None:
    return str(fused) if (fused := node.attrs.get("activation")) else None


def algorithm_of(node: Operation) -> str | None:
    """None while a size is unknown."""
    if not has_known_shapes(node):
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
                elif (field, setting := _once(setting)) not in USUAL.items():
                    yield field, setting
        elif isinstance(value, Lookup):
            yield "axes", value.axes
        elif name not in _UNSAID and (name, value) not in USUAL.items():
            yield name, value


def _once(setting: Any) -> Any:
    """A setting that is the same for each axis, as one number."""
    if not isinstance(setting, tuple):
        return setting
    each = tuple(map(_once, setting))
    return each[0] if len(set(each)) == 1 and not isinstance(each[0], tuple) else each


def _text(value: Any) -> str:
    if isinstance(value, Formula | Reduction | Requantization):
        return str(value)
    if isinstance(value, Span):
        ends = ":".join("" if end is None else str(end) for end in (value.start, value.stop))
        return ends if value.step == 1 else f"{ends}:{value.step}"
    if isinstance(value, tuple) and len(value) > _LONGEST_TUPLE:
        return f"({_text(value[0])}, {len(value) - 2} more, {_text(value[-1])})"
    if isinstance(value, tuple):
        return f"({', '.join(map(_text, value))}{',' if len(value) == 1 else ''})"
    return f"{value:.6g}" if isinstance(value, float) and value % 1 else str(value)


def content(node: Node) -> str | None:
    """The numbers in a small constant."""
    if not isinstance(node, Constant) or node.kind != "constant" or node.array.size > _MOST_NUMBERS:
        return None
    return " ".join(np.array2string(node.array, separator=", ", formatter={"all": str}).split())


def _quoted(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else repr(name)
