"""Making one program on Dims out of several that differ only in their sizes.

A program is taken apart into its form, its sizes and its constants. Where the sizes in one place
differ between the samples, that place gets a Dim. The Dims are guesses: a later program is served
only if they give exactly its sizes, so a wrong guess costs time, and never a wrong result.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations, count
from math import prod
from operator import eq
from typing import Any, NamedTuple

from wingrad.core.device_array import on_host
from wingrad.core.dim import Sizes, known, named_dim
from wingrad.core.op import Array
from wingrad.core.size import Size
from wingrad.errors import GraphError
from wingrad.graph.ir import Constant, Input, Node, Operation, Value
from wingrad.graph.program import Program

# The attributes, and the fields within them, whose integers are sizes or positions. Any other
# integer, such as an axis or a stride, is part of a program's form.
_SIZED = frozenset(
    {"input_shape", "kernel", "padding", "shape", "size", "sizes"}
    | {"classes", "count", "key", "limit", "start", "stop", "total", "value", "values"}
)
_TRUSTED_SAMPLES = 5  # with more, guesses have failed often, and sizes get names of their own
_numbers = count()

Column = tuple[int, ...]  # the sizes in one place, a number for each sample


class Sample(NamedTuple):
    sizes: list[int]
    constants: list[Array]


def take_apart(program: Program) -> tuple[Hashable, Sample]:
    """Its form is equal for programs that differ only in sizes and in constants."""
    sample, form = Sample([], []), list[Any]()
    numbers: dict[Value, int] = {}
    for node in program.nodes:
        if isinstance(node, Operation):
            attrs = [(k, _blanked(v, k in _SIZED, sample.sizes)) for k, v in node.attrs.items()]
            form.append((node.op, *map(numbers.__getitem__, node.inputs), *attrs))
        else:
            form.append((type(node), node.is_stable))
            if isinstance(node, Constant):
                sample.constants.append(node.array)
        for value in node.outputs:
            numbers[value] = len(numbers)
            shape = _blanked(value.spec.shape, not _is_weight(node), sample.sizes)
            form.append((shape, *value.spec[1:]))
    return (*form, *map(numbers.__getitem__, program.outputs)), sample


def _is_weight(node: Node) -> bool:
    return isinstance(node, Input) and node.is_stable


def _could_be_size(value: Any) -> bool:
    return type(value) is int and abs(value) < 2**62  # launches hold sizes in 64 bits


def _blanked(value: Any, is_sized: bool, sizes: list[int]) -> Any:
    """`value` without its sizes, which are added to `sizes`."""
    kind = type(value)
    if is_sized and _could_be_size(value):
        sizes.append(value)
        return int
    if kind in (tuple, Size):
        return tuple([_blanked(item, is_sized, sizes) for item in value])
    if isinstance(value, tuple):
        pairs = zip(getattr(value, "_fields"), value, strict=True)  # noqa: B009
        return kind, *[_blanked(item, name in _SIZED, sizes) for name, item in pairs]
    return kind, repr(value) if isinstance(value, float) else value  # since 0.0 equals -0.0


def same_constant(first: Array, second: Array) -> bool:
    if first is second or first.shape != second.shape:
        return first is second
    return on_host(first).tobytes() == on_host(second).tobytes()


class Pattern(NamedTuple):
    """The programs of one form that a compiled program serves."""

    sizes: list[Any]  # a number or a Dim for each place
    names: dict[str, int]  # the place from which each name takes its number
    constants: list[Array | None]  # None for one that has become an input, after the others

    def sizes_for(self, sample: Sample) -> Sizes | None:
        """None unless they give exactly the sample's program."""
        pairs = zip(self.constants, sample.constants, strict=True)
        if not all(own is None or same_constant(own, other) for own, other in pairs):
            return None
        sizes = Sizes({name: sample.sizes[place] for name, place in self.names.items()})
        try:
            numbers = {size: sizes.of(size) for size in set(self.sizes)}
        except (ValueError, ZeroDivisionError):  # such as sizes that do not broadcast
            return None
        return sizes if all(map(eq, map(numbers.get, self.sizes), sample.sizes)) else None


class Generalizer:
    """Copies a program with Dims, going through its sizes in the order of `take_apart`."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._columns: list[Column] = [*zip(*(each.sizes for each in samples), strict=True)]
        self._constants = zip(*(each.constants for each in samples), strict=True)
        self._examples = [Sizes() for _ in samples]
        self._dims: dict[Column, Any] = {}
        self._roots: list[tuple[Column, Any]] = []  # the Dims that are names
        self.pattern = Pattern([], {}, [])

    def copy(self, program: Program) -> Program:
        """Raises a `WingradError` if a shape rule needs a number."""
        copies: dict[Value, Value] = {}
        nodes: list[Node] = []
        for node in program.nodes:
            nodes.append(self._node(node, [copies[value] for value in node.inputs]))
            copies.update(zip(node.outputs, nodes[-1].outputs, strict=True))
        inputs = [node.output for node in nodes if isinstance(node, Input)]
        return Program(inputs, nodes, [copies[value] for value in program.outputs])

    def _node(self, node: Node, inputs: list[Value]) -> Node:
        if isinstance(node, Operation):
            shapes = [value.spec.shape for value in inputs]
            attrs = {k: self._filled(v, k in _SIZED, shapes) for k, v in node.attrs.items()}
            copy = node.reading(inputs, attrs)
            for old, new in zip(node.outputs, copy.outputs, strict=True):
                self._learn(old.spec.shape, new.spec.shape)
            return copy
        spec = node.output.spec
        spec = spec.with_shape(self._filled(spec.shape, not _is_weight(node), []))
        if not isinstance(node, Constant):
            return Input(node.origin, spec, node.kind, node.is_stable)
        is_same = all(same_constant(node.array, other) for other in next(self._constants))
        self.pattern.constants.append(node.array if is_same else None)
        return Constant(node.origin, node.array) if is_same else Input(node.origin, spec, "number")

    def _learn(self, numbers: Sequence[int], shape: Sequence[int]) -> None:
        """Take in the shape that a rule has given."""
        for number, size in zip(numbers, shape, strict=True):
            if type(number) is int:
                column = self._columns[len(self.pattern.sizes)]
                if self._column_of(size) != column:
                    raise GraphError(f"the size {size} does not give {column}")
                self._dims.setdefault(column, size)
                self.pattern.sizes.append(size)

    def _filled(self, value: Any, is_sized: bool, shapes: Sequence[Sequence[int]]) -> Any:
        if is_sized and _could_be_size(value):
            self.pattern.sizes.append(self._size(len(self.pattern.sizes), shapes))
            return self.pattern.sizes[-1]
        if type(value) in (tuple, Size):
            return tuple([self._filled(item, is_sized, shapes) for item in value])
        if isinstance(value, tuple):
            pairs = zip(getattr(value, "_fields"), value, strict=True)  # noqa: B009
            items = [self._filled(item, name in _SIZED, shapes) for name, item in pairs]
            return value if items == list(value) else type(value)(*items)
        return value

    def _column_of(self, size: Any) -> Column | None:
        try:
            return tuple([example.of(size) for example in self._examples])
        except GraphError:  # it has a name that only the run will give
            return None

    def _size(self, place: int, shapes: Sequence[Sequence[int]]) -> Any:
        column = self._columns[place]
        if len(set(column)) == 1:
            return column[0]
        may_guess = len(column) <= _TRUSTED_SAMPLES
        for size in self._guesses(column, shapes) if may_guess else ():
            if self._column_of(size) == column:
                self._dims.setdefault(column, size)
                return size
        if column not in self._dims:
            name = f"s{next(_numbers)}"
            for example, number in zip(self._examples, column, strict=True):
                example[name] = number
            self.pattern.names[name], self._dims[column] = place, named_dim(name)
            self._roots.append((column, self._dims[column]))
        return self._dims[column]

    def _guesses(self, column: Column, shapes: Sequence[Sequence[int]]) -> Iterator[Any]:
        """The likeliest first. `shapes` are those of the node's inputs."""
        yield from (size for shape in shapes for size in shape if not known(size))
        for shape in shapes:  # as when a reshape merges axes
            yield from (prod(shape[i:j]) for i, j in combinations(range(len(shape) + 1), 2))
        if column in self._dims:
            yield self._dims[column]
        for other, size in self._dims.items():
            if other[0] and not known(size):
                yield size * (column[0] // other[0])
        for other, size in self._roots:
            yield size + (column[0] - other[0])
        for (_, first), (_, second) in combinations(self._roots[:8], 2):
            yield from (first * second, first + second)
