"""The dataflow graph: nodes are ops, and the edges between them are values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

from wingrad.core import observation
from wingrad.core.device import CPU
from wingrad.core.device_array import as_array, device_of, on_host
from wingrad.core.dim import Sizes, SizesAtEntry, name_of, names_in
from wingrad.core.dtype import as_dtype
from wingrad.core.mode import Recorder, Symbol
from wingrad.core.op import Array, Op, Plan, plan_of_node
from wingrad.core.spec import Spec
from wingrad.core.storage import stored
from wingrad.ops.counting import READ_SIZES

# Constants up to this size are told apart by their contents.
SMALL_CONSTANT = 4096

_numbers = count()
_constants: WeakValueDictionary[tuple[Any, ...], Array] = WeakValueDictionary()


class Origin(NamedTuple):
    """Where a node came from. A node that a pass makes takes the origin of the one it replaces."""

    name: str
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.name!r} ({self.file}:{self.line})" if self.file else repr(self.name)


class Owner(Protocol):
    """Answers for a value that a Tensor holds."""

    def reopened(self, value: Value) -> Recorder:
        """What records an op on `value` when no recorder is active."""

    def read(self, value: Value) -> Array:
        """For a value that is no constant. Most often it raises an error that says why not."""


class Value(Symbol):
    """One output of a node. While a graph is built, it is what a Tensor holds."""

    __slots__ = ("index", "node", "owner", "spec")
    is_in_graph = True

    def __init__(self, node: Node, index: int, spec: Spec) -> None:
        self.node, self.index, self.spec = node, index, spec
        self.owner: Owner | None = None

    @property
    def name(self) -> str:
        node = self.node
        return f"{node.name}:{self.index}" if len(node.outputs) > 1 else node.name

    def recorder(self) -> Recorder:
        assert self.owner is not None
        return self.owner.reopened(self)

    def read(self) -> Array:
        if self.node.is_constant and self.node.is_stable:  # it does not follow from sizes either
            return evaluate(self, {})
        assert self.owner is not None
        return self.owner.read(self)


class Node:
    """Something that makes values: an `Input`, a `Constant` or an `Operation`."""

    kind: str
    inputs: tuple[Value, ...] = ()
    size_names: tuple[str, ...] = ()  # the named sizes in its attributes
    defines: tuple[str, ...] = ()  # the fresh names among them whose numbers its results tell
    size_sources: Mapping[str, Value] = {}  # for the others, an output of the node that defines it
    communicates = False
    is_constant = False  # depends on no input
    is_stable = False  # depends only on inputs that seldom change between runs, such as weights

    def __init__(self, origin: Origin, specs: Iterable[Spec]) -> None:
        self.origin = origin
        self.number = next(_numbers)  # a node is made after the nodes that feed it
        self.outputs = tuple(Value(self, index, spec) for index, spec in enumerate(specs))

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def compute(self, arrays: Sequence[Array], sizes: Sizes | None = None) -> list[Array]:
        """The outputs. `sizes` numbers the node's Dims, and takes the names that it defines."""
        raise NotImplementedError


class Input(Node):
    """A value that each run supplies: a placeholder, an argument or the content of a variable."""

    def __init__(self, origin: Origin, spec: Spec, kind: str, is_stable: bool = False) -> None:
        super().__init__(origin, [spec])
        self.kind, self.is_stable = kind, is_stable


class Constant(Node):
    kind = "constant"
    is_constant = is_stable = True

    def __init__(self, origin: Origin, array: Array) -> None:
        super().__init__(origin, [Spec(array.shape, as_dtype(array.dtype), device_of(array))])
        array = stored(array)
        # Equal constants become one array, so that what is derived from them can be shared.
        if array.size <= SMALL_CONSTANT and device_of(array) == CPU:
            array = _constants.setdefault((array.dtype, array.shape, array.tobytes()), array)
        self.array = array

    def compute(self, arrays: Sequence[Array], sizes: Sizes | None = None) -> list[Array]:
        return [self.array]


class Operation(Node):
    """One application of an op. Making it runs the op's shape rule, unless `specs` are at hand."""

    def __init__(
        self,
        origin: Origin,
        op: Op,
        inputs: Sequence[Value],
        attrs: dict[str, Any],
        specs: Spec | list[Spec] | None = None,
    ) -> None:
        specs = specs or op.output_specs([value.spec for value in inputs], attrs)
        super().__init__(origin, specs if isinstance(specs, list) else [specs])
        self.op, self.kind, self.inputs, self.attrs = op, op.name, tuple(inputs), attrs
        self.communicates = op.communicates
        self.is_constant = not op.communicates and all(v.node.is_constant for v in inputs)
        self.is_stable = not op.communicates and all(v.node.is_stable for v in inputs)
        if attrs and (names := tuple(dict.fromkeys(names_in(tuple(attrs.values()))))):
            self.size_names, self.is_stable = names, False  # it follows the sizes of each run

    def reading(self, inputs: Sequence[Value], attrs: dict[str, Any] | None = None) -> Operation:
        """A copy with other inputs, and perhaps with numbers for the Dims in its attributes."""
        is_alike = attrs is None and [v.spec for v in inputs] == [v.spec for v in self.inputs]
        specs = [value.spec for value in self.outputs] if is_alike else None
        copy = Operation(self.origin, self.op, inputs, attrs or self.attrs, specs)
        if self.defines:
            copy.defines, copy.is_constant = self.defines, False
        return copy

    @property
    def meaning(self) -> tuple[Op, str]:
        """Equal for nodes that do the same. As text, since 0.0 equals -0.0 and 1 equals True."""
        return self.op, repr(self.attrs)

    def plan(self) -> Plan:
        return plan_of_node(self.op, [value.spec for value in self.inputs], self.attrs)

    def compute(self, arrays: Sequence[Array], sizes: Sizes | None = None) -> list[Array]:
        if sizes is None:
            return self._run(arrays, [value.spec for value in self.inputs], self.attrs)
        if self.op is READ_SIZES:  # a shape could not hold a negative number
            for name, number in zip(self.defines, on_host(arrays[0]).ravel().tolist(), strict=True):
                sizes.define(name, number)
            return [arrays[0]]
        given = SizesAtEntry(sizes) if self.defines else sizes
        specs = [v.spec.with_shape(a.shape) for v, a in zip(self.inputs, arrays, strict=True)]
        results = self._run(arrays, specs, {k: given.of(v) for k, v in self.attrs.items()}, sizes)
        for value, array in zip(self.outputs if self.defines else (), results, strict=False):
            for size, number in zip(value.spec.shape, array.shape, strict=True):
                if (name := name_of(size) or "") in self.defines:
                    sizes.define(name, number)
        return results

    def _run(
        self, arrays: Sequence[Array], specs: list[Spec], attrs: Any, sizes: Sizes | None = None
    ) -> list[Array]:
        outputs, kernel = plan_of_node(self.op, specs, attrs)
        kernel, observer = kernel or partial(self.op.reference, **attrs), observation.observer
        result = kernel(*arrays) if observer is None else observer.op(self, kernel, arrays, sizes)
        return list(map(as_array, result if isinstance(outputs, list) else [result]))


def renumber(nodes: Iterable[Node]) -> None:
    """After passes, which give old nodes new inputs, so that `ancestors` finds them in order."""
    for node in nodes:
        node.number = next(_numbers)


def made_by(value: Value, *ops: Op) -> Operation | None:
    """The node behind `value`, if it applies one of `ops`."""
    node = value.node
    return node if isinstance(node, Operation) and node.op in ops else None


def ancestors(
    values: Iterable[Value], given: Container[Value] = (), bound: Container[Any] = ()
) -> list[Node]:
    """The nodes that `values` need, in an order that can run.

    The values in `given` are known, and so are the fresh names in `bound`.
    """
    found: set[Node] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value not in given and (node := value.node) not in found:
            found.add(node)
            pending += node.inputs
            if node.size_sources:
                pending += [each for name, each in node.size_sources.items() if name not in bound]
    return sorted(found, key=attrgetter("number"))


def evaluate(
    value: Value,
    given: Mapping[Value, Array],
    sizes: Sizes | None = None,
    small: dict[Value, Array] | None = None,
) -> Array:
    """Compute one value now, node by node.

    `sizes` comes to hold the fresh names on the way, and `small` the results that cost little room.
    """
    sizes = Sizes() if sizes is None else sizes
    arrays, nodes = dict(given), ancestors([value], given, sizes)
    uses = Counter([value, *(each for node in nodes for each in node.inputs)])
    for node in nodes:
        results = node.compute([arrays[each] for each in node.inputs], sizes)
        arrays.update(zip(node.outputs, results, strict=True))
        if small is not None and all(each.size <= SMALL_CONSTANT for each in results):
            small.update(zip(node.outputs, results, strict=True))
        uses.subtract(node.inputs)
        for spent in {each for each in node.inputs if not uses[each]}:
            del arrays[spent]
    return arrays[value]
