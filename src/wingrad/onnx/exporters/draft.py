"""An ONNX graph while it is written, and the table of exporters that write it.

An exporter takes the draft, a wire for each of the op's inputs and the op's attributes by keyword.
It returns a wire for each output, or raises `NoOnnxForm`. That of a composite op may return None,
to have its expansion exported. Any size may be a Dim.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from onnx import helper

from wingrad.core.dtype import DType, as_dtype, bool_, int64
from wingrad.core.op import Array, Op
from wingrad.core.spec import Shape, Spec
from wingrad.graph.program import Program
from wingrad.onnx.state.provenance import Role

OPSET = 18

_Exporter = TypeVar("_Exporter", bound=Callable[..., Any])
_PREDICATES = ("Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual")

EXPORTERS: dict[Op, Callable[..., Wire | Sequence[Wire] | None]] = {}


class NoOnnxForm(Exception):  # noqa: N818
    """The op cannot be exported as it is used. The message ends the phrase "the op ..."."""


def exporter(*ops: Op) -> Callable[[_Exporter], _Exporter]:
    def register(function: _Exporter) -> _Exporter:
        EXPORTERS.update(dict.fromkeys(ops, function))
        return function

    return register


def element_type(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype.numpy))


def _unary(operator: str) -> Callable[[Wire], Wire]:
    return lambda wire: wire.draft.add(operator, wire)


def _binary(operator: str, order: int = 1) -> Callable[[Wire, Any], Wire]:
    return lambda wire, other: wire.draft.add(operator, *(wire, other)[::order])


@dataclass(eq=False)
class Wire:
    """A tensor of the ONNX graph. Python's operators add nodes, with ONNX's meaning."""

    draft: Draft
    dtype: DType
    name: str  # made unique when the model is assembled
    maker: Entry | None = None
    array: Array | None = None  # of a weight or a constant
    is_constant: bool = False
    role: Role = Role.CONSTANT
    # Only a wire that stands for a value of the program has these two.
    shape: Shape = field(init=False)
    readers: int = field(init=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def to(self, dtype: DType) -> Wire:
        if dtype is self.dtype:
            return self
        return self.draft.add("Cast", self, to=element_type(dtype), dtype=dtype)

    def widened(self) -> Wire:
        """Runtimes do little arithmetic on booleans and on narrow or unsigned integers."""
        is_common = self.dtype.is_floating_point or self.dtype.name in ("int32", "uint64")
        return self if is_common else self.to(int64)

    __add__ = __radd__ = _binary("Add")
    __mul__ = __rmul__ = _binary("Mul")
    __sub__ = _binary("Sub")
    __rsub__ = _binary("Sub", order=-1)
    __truediv__ = _binary("Div")
    __rtruediv__ = _binary("Div", order=-1)
    __mod__ = _binary("Mod")
    __and__ = _binary("And")
    __or__ = _binary("Or")
    __xor__ = _binary("Xor")
    __lt__ = _binary("Less")
    __le__ = _binary("LessOrEqual")
    __gt__ = _binary("Greater")
    __ge__ = _binary("GreaterOrEqual")
    equals = _binary("Equal")
    __neg__ = _unary("Neg")
    __abs__ = _unary("Abs")
    __invert__ = _unary("Not")

    def __floordiv__(self, other: Any) -> Wire:
        """For integers. Div rounds towards zero, and Mod has the sign of the divisor."""
        return self.draft.add("Div", self - self % other, other)


@dataclass(eq=False)
class Entry:
    """A node."""

    operator: str
    inputs: list[Wire | None]
    attributes: dict[str, Any]
    outputs: list[Wire] = field(default_factory=list)

    @property
    def subgraphs(self) -> dict[str, Subgraph]:
        return {name: each for name, each in self.attributes.items() if isinstance(each, Subgraph)}


@dataclass(eq=False)
class Subgraph:
    """The attribute of an If or a Loop."""

    inputs: list[Wire] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    outputs: list[Wire] = field(default_factory=list)

    def take(self, draft: Draft, spec: Spec) -> Wire:
        self.inputs.append(Wire(draft, spec.dtype, f"{draft.name}/state"))
        self.inputs[-1].shape = spec.shape
        return self.inputs[-1]

    def give(self, results: Sequence[Wire]) -> None:
        """Each output must be made inside, by a node of its own."""
        for wire in results:
            self.outputs.append(wire.draft.add("Identity", wire))
            self.outputs[-1].shape = wire.shape


class Draft:
    """`inline` writes the nodes of a program on the wires of its inputs, and gives its outputs."""

    def __init__(self, inline: Callable[[Program, Sequence[Wire]], list[Wire]]) -> None:
        self.inline = inline
        self.entries: list[Entry] = []
        self.name = ""  # for the wires that are made next
        self.sizes: dict[int, Wire] = {}  # the Dims that have been computed
        self.axes: dict[int, tuple[Wire, int]] = {}  # for a Dim, the first axis of that size
        self._constants: dict[tuple[Any, ...], Wire] = {}

    @contextmanager
    def subgraph(self) -> Iterator[Subgraph]:
        """The block's nodes go into it. The sizes that it computes are unknown outside."""
        around, graph = (self.entries, self.name, self.sizes, self.axes), Subgraph()
        self.entries, self.sizes, self.axes = graph.entries, self.sizes.copy(), self.axes.copy()
        try:
            yield graph
        finally:
            self.entries, self.name, self.sizes, self.axes = around

    def constant(self, values: Any, dtype: DType | None = None) -> Wire:
        with np.errstate(over="ignore"):
            array = np.asarray(values, dtype.numpy if dtype else None)
        wire = Wire(self, as_dtype(array.dtype), "constant", array=array, is_constant=True)
        return self._constants.setdefault((array.dtype, array.shape, array.tobytes()), wire)

    def add(self, operator: str, *inputs: Any, dtype: DType | None = None, **attrs: Any) -> Wire:
        """A node with one output, by default of the type of its first wire.

        Among the inputs, a number takes that type too, a list is of int64, and None is left out.
        """
        own = next(each.dtype for each in inputs if isinstance(each, Wire))
        result = dtype or (bool_ if operator in _PREDICATES else own)
        return self.add_multi(operator, [self._wire(x, own) for x in inputs], [result], **attrs)[0]

    def add_multi(
        self, operator: str, inputs: Sequence[Wire | None], dtypes: Sequence[DType], **attrs: Any
    ) -> list[Wire]:
        entry = Entry(operator, list(inputs), attrs)
        entry.outputs += [Wire(self, dtype, f"{self.name}/{operator}", entry) for dtype in dtypes]
        self.entries.append(entry)
        return entry.outputs

    def where(self, condition: Wire, yes: Any, no: Any) -> Wire:
        dtype = (yes if isinstance(yes, Wire) else no).dtype
        choices = [self._wire(choice, dtype) for choice in (yes, no)]
        return self.add("Where", condition, *choices, dtype=dtype)

    def _wire(self, given: Any, dtype: DType) -> Wire | None:
        if given is None or isinstance(given, Wire):
            return given
        return self.constant(given, int64 if isinstance(given, list | tuple) else dtype)
