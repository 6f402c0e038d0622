"""Recording a branch or a loop's body, within the recording of a graph or of another body.

Whatever a body reads from outside becomes one of its inputs. Each input is a leaf of a tape of the
body's own, over which its gradient is later recorded as another body. So `detach`, hooks and
user-defined gradients work as anywhere else.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from itertools import islice, product
from linecache import getline
from math import prod
from typing import Any, NamedTuple, NoReturn, Self

from wingrad.core.backward import ancestors, grad, leaves_of
from wingrad.core.dim import Fresh, known, named_dim, names_in, without_assumptions
from wingrad.core.dispatch import apply
from wingrad.core.mode import Symbol, grad_mode, mode, recording
from wingrad.core.op import Op
from wingrad.core.outdated import thawed
from wingrad.core.spec import Shape, Spec
from wingrad.core.tape import edge_key, edge_of
from wingrad.core.tensor import Tensor, wrap
from wingrad.errors import GraphError
from wingrad.graph.building.builder import Builder, Numbers, users_line, value_of
from wingrad.graph.control.subprograms import Subprogram, subprogram
from wingrad.graph.ir import SMALL_CONSTANT, Constant, Input, Node, Operation, Value
from wingrad.graph.program import copy_of
from wingrad.ops.creation import FULL
from wingrad.ops.movement import RESHAPE

_LONGEST_WAY_FROM_WEIGHTS = 64  # in nodes


class Scope:
    """Owns the values of a body and of its gradients, which compute some of them again."""

    def __init__(self) -> None:
        self.definers: dict[str, Value] = {}  # of the sizes that depend on data inside
        self.guards: dict[Any, int] = {}  # the checks on those, such as an imported model's limit
        self.weights: dict[Value, Hashable] = {}  # a key for each input that is one

    def reopened(self, value: Value) -> NoReturn:
        raise GraphError(
            f"the tensor {value.node.origin} was made in a branch or in a loop's body, and has no "
            "values outside it; return it from there"
        )

    def read(self, value: Value) -> NoReturn:
        if not isinstance(mode.recorder, BodyBuilder):
            self.reopened(value)
        file, line = users_line()
        raise GraphError(
            f"{file}:{line} needs the values of {value.name!r} in a branch or in a loop's body:\n"
            f"    {getline(file, line).strip()}\n"
            "It has none until the graph runs. Choose with wg.cond or wg.where."
        )

    def is_inner(self, size: int) -> bool:
        """Whether a size has a number only inside."""
        return any(name in self.definers for name in names_in(size))

    def subprogram(
        self, inputs: Sequence[Tensor], results: Sequence[Tensor]
    ) -> tuple[Subprogram, tuple[Any, ...]]:
        """With a Dim for each of its names, or None for the size of a state that changes."""
        arguments, outputs = list(map(value_of, inputs)), list(map(value_of, results))
        found = subprogram(arguments, outputs, self.guards, self.weights)
        return found, tuple(None if n in self.definers else named_dim(n) for n in found.names)


class Capture(NamedTuple):
    """A tensor from outside, and the input that stands for it."""

    outer: Tensor
    leaf: Tensor


class Write(NamedTuple):
    """What a body has left in a tensor from outside."""

    value: Tensor
    is_taped: bool


class BodyBuilder(Builder):
    """Records within its `with` block. Both branches of a choice share one.

    copies_constants: small constants from outside are copied in, so that Python can read them.
        They must not be written to.
    """

    def __init__(self, scope: Scope | None = None, *, copies_constants: bool = False) -> None:
        assert isinstance(mode.recorder, Builder)
        self.outer: Builder = mode.recorder
        self.owner = scope or Scope()
        super().__init__(self.owner)
        self.repeats_python, self.keeps_tape = self.outer.repeats_python, self.outer.keeps_tape
        self.captures: dict[int, Capture] = {}  # by the id of the outer tensor, as are the twins
        self._twins: dict[int, Tensor] = {}
        self._copies_constants, self._copies = copies_constants, dict[Node, Node]()
        self.definers = self.owner.definers
        self._scopes: list[Any] = self.outer._scopes

    def __enter__(self) -> Self:
        mode.recorder, self._earlier_guards = self, len(self.guards)
        return self

    def __exit__(self, *_: object) -> None:
        mode.recorder = self.outer
        for question in [*islice(self.guards, self._earlier_guards, None)]:
            if self.owner.is_inner(question):  # which only a run of the body can answer
                self.owner.guards[question] = self.guards.pop(question)

    @property
    def guards(self) -> dict[Any, int]:
        return self.outer.guards

    def input(self, name: str, spec: Spec, requires_grad: bool) -> Tensor:
        """A leaf that the node which holds the body will supply."""
        leaf = self._add(Input(self.origin(name), spec, "argument"))[0]
        leaf._requires_grad = requires_grad and spec.dtype.is_floating_point
        return leaf

    def state_input(self, spec: Spec, growing: Container[int]) -> Tensor:
        """For a loop. Each trip finds sizes of its own along the axes in `growing`."""
        names = {axis: self.outer.fresh_name("n") for axis in range(spec.ndim) if axis in growing}
        shape = (named_dim(Fresh(names[a])) if a in names else n for a, n in enumerate(spec.shape))
        # A later trip may need its gradient, even if the first does not.
        leaf = self.input("state", spec.with_shape(tuple(shape)), mode.grad_enabled)
        self.definers.update(dict.fromkeys(names.values(), value_of(leaf)))
        return leaf

    def result(self, tensor: Tensor) -> Tensor:
        """The present values and history of a tensor that the body gives back."""
        return unshared(tensor._current())

    def take_writes(self) -> dict[int, Write]:
        """By the keys of `captures`. What is recorded next sees the tensors as they were before."""
        writes = {}
        for key, (outer, leaf) in self.captures.items():
            twin = self._twins.get(key, leaf)
            if leaf._hooks:
                _refuse(f"set a hook on {leaf.name!r}, which is from outside")
            if twin._data is not leaf._data:
                self._require_own_memory(outer, leaf)
                is_taped = twin._edge is not None and twin._edge[0] is not leaf
                writes[key] = Write(unshared(twin), is_taped)
        self._twins.clear()
        return writes

    def read_only_captures(self) -> list[Capture]:
        """For a gradient, whose hooks and user-defined rules may use tensors of their own."""
        if self.take_writes():
            _refuse("write to a tensor from outside while its gradient is computed")
        return list(self.captures.values())

    def _require_own_memory(self, written: Tensor, leaf: Tensor) -> None:
        """Inside, each tensor from outside is an input of its own, and sees no other's writes."""
        with recording(self.outer):
            cells = [x._alias.cell for x, _ in self.captures.values() if x._alias]
            if written._alias and cells.count(written._alias.cell) > 1:
                _refuse(f"write to {leaf.name!r} and use another view of it from outside")

    def _add(self, node: Node) -> list[Tensor]:
        self.register(node)
        return [wrap(value, value.spec) for value in node.outputs]

    def record(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        if op.communicates:
            _refuse(f"run {op.name}, for which the other ranks might wait in vain")
        if op is FULL and self.repeats_python and attrs["shape"] == () and known(attrs["value"]):
            with recording(self.outer):  # which makes an input of a number that differs
                (outer,) = self.outer.record(op, inputs, attrs)
            if not value_of(outer).node.is_constant:
                return [unshared(self.twin(outer))]
        values = list(map(value_of, inputs))
        return self._add(without_assumptions(Operation, self.origin(op.name), op, values, attrs))

    def twin(self, tensor: Tensor) -> Tensor:
        if self._is_own(tensor):
            return tensor
        with recording(self.outer):
            outer = tensor._current()
        if id(outer) not in self._twins:
            if self._copies_constants and self._may_copy(outer):
                return wrap(self._copy_of(value_of(outer)), outer._spec)
            if id(outer) not in self.captures:
                self.captures[id(outer)] = Capture(outer, self._leaf_for(outer))
            twin = self._twins[id(outer)] = unshared(self.captures[id(outer)].leaf)
            twin._strides = outer._strides
        return self._twins[id(outer)]

    def _is_own(self, tensor: Tensor) -> bool:
        # To read the data of a view that is behind would derive it, perhaps in the wrong recorder.
        data = vars(tensor).get("_data")
        if data is None and tensor._alias is not None:
            data = tensor._alias.cell.data
        if isinstance(data := thawed(data), Value):
            return data.owner is self.owner
        return isinstance(data, Symbol)  # such as what a step of the tape has not kept

    def _leaf_for(self, outer: Tensor) -> Tensor:
        value = value_of(outer)
        weight = self._key_if_weight(value)
        origin = self.origin(value.name, scoped=False)
        leaf = self._add(Input(origin, outer._spec, "outer", weight is not None))[0]
        if weight is not None:
            self.owner.weights[value_of(leaf)] = weight
        leaf._requires_grad = outer._requires_grad
        return leaf

    def _key_if_weight(self, outer: Value) -> Hashable:
        """None unless it follows from weights alone, so that the body should pack it once."""
        pending, keys = [outer], list[Hashable]()
        while pending and len(keys) < _LONGEST_WAY_FROM_WEIGHTS:
            node = (value := pending.pop()).node
            key = self.outer.weight_key(value) if isinstance(node, Input) else value.name
            if key is None or node.size_names or node.communicates:
                return None
            keys.append(key)
            pending += node.inputs
        return None if pending else tuple(keys)

    def weight_key(self, value: Value) -> Hashable:
        return self.owner.weights.get(value)

    def _may_copy(self, outer: Tensor) -> bool:
        is_small = known(*outer.shape) and prod(outer.shape) <= SMALL_CONSTANT
        return is_small and value_of(outer).node.is_constant and not outer._requires_grad

    def _copy_of(self, value: Value) -> Value:
        if (node := value.node) not in self._copies:
            self._copies[node] = copy_of(node, list(map(self._copy_of, node.inputs)))
            self.register(self._copies[node])
        return self._copies[node].outputs[value.index]

    def fresh_name(self, kind: str) -> str:
        self.fresh_names.undefined.add(name := self.outer.fresh_name(kind))
        return name

    def constant(self, tensor: Tensor) -> Tensor:
        """A traced function sees it first, and makes an input of one that differs between calls."""
        array = tensor._data
        if self.repeats_python:
            with recording(self.outer):
                outer = self.outer.constant(tensor)
            if not isinstance(node := value_of(outer).node, Constant):
                return unshared(self.twin(outer))
            array = node.array
        return self._add(Constant(self.origin("constant"), array))[0]

    def live_numbers(self, tensor: Tensor, read: Numbers) -> Tensor:
        with recording(self.outer):
            outer = self.outer.live_numbers(tensor, read)
        return unshared(self.twin(outer))

    def _outside(self, twin: Tensor) -> Capture | None:
        pairs = self.captures.items()
        return next((c for key, c in pairs if twin is c.leaf or twin is self._twins.get(key)), None)

    def grad_of(self, twin: Tensor) -> Tensor | None:
        if (capture := self._outside(twin)) is None:
            return twin._grad
        with recording(self.outer):
            return capture.outer.grad

    def set_grad(self, twin: Tensor, gradient: Tensor | None) -> None:
        if capture := self._outside(twin):
            _refuse(f"set the .grad of {capture.leaf.name!r}, as backward() and zero_grad() do")
        twin._grad = gradient

    def rebound(self, twin: Tensor) -> None:
        if capture := self._outside(twin):
            _refuse(f"give {capture.leaf.name!r} other memory, as .data and Module.to() do")

    def set_requires_grad(self, twin: Tensor) -> None:
        if (capture := self._outside(twin)) and twin._requires_grad != capture.leaf._requires_grad:
            _refuse(f"change whether {capture.leaf.name!r} requires a gradient; detach() it first")

    def differentiating(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        """The tape ends at the tensors from outside, and so lacks the ways from one to another."""
        wanted = [capture for x in inputs if (capture := self._outside(x._current()))]
        if not wanted:
            return
        reached = {id(leaf) for y in outputs for leaf in leaves_of(y)}
        read = [each for each in self.captures.values() if id(each.leaf) in reached]
        with recording(self.outer):
            for later, earlier in product(read, wanted):
                if later is not earlier and _is_computed_from(later.outer, earlier.outer):
                    _refuse(
                        f"take a gradient for {earlier.leaf.name!r} through {later.leaf.name!r}, "
                        "which was computed from it outside; compute that inside too"
                    )
            self.outer.differentiating([x.outer for x in read], [x.outer for x in wanted])

    def hooked(self) -> None:
        self.outer.hooked()

    def unskippable(self) -> None:
        self.outer.unskippable()

    def depend_on(self, read: Callable[[], Sequence[Any]]) -> None:
        self.outer.depend_on(read)

    def called_in_body(self, layer: Any) -> None:
        self.outer.called_in_body(layer)

    def call_layer(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.called_in_body(layer)
        if not layer._is_built_in:
            self.unskippable()
        with self.scope(layer):
            return layer._call_impl(*args, **kwargs)

    def _scope(self) -> str:
        with recording(self.outer):
            return self.outer._scope()


def _refuse(what: str) -> NoReturn:
    raise GraphError(f"in a graph, a branch or a loop's body cannot {what}")


def _is_computed_from(later: Tensor, earlier: Tensor) -> bool:
    source, edge = edge_of(earlier), edge_of(later)
    edges = [edge, *(each for step in ancestors(filter(None, [edge]))[0] for each in step.edges)]
    return source is not None and edge_key(source) in map(edge_key, filter(None, edges))


def unshared(tensor: Tensor) -> Tensor:
    """The same values and history, in a tensor whose writes reach no other."""
    result = wrap(tensor._data, tensor._spec)
    result._take_history(tensor)
    return result


def shaped(tensor: Tensor, shape: Shape) -> Tensor:
    """For sizes that are equal in any run, but go by other names inside a body than outside."""
    return tensor if tensor.shape == shape else apply(RESHAPE, tensor, shape=shape)


def write_back(target: Tensor, write: Write) -> None:
    with grad_mode(write.is_taped):
        target._assign(write.value)


def body_gradients(
    results: Sequence[Tensor], seeds: Sequence[Tensor], leaves: Iterable[Tensor]
) -> list[Tensor]:
    """Walk a body's tape while its gradient is recorded. A leaf that is not reached gets zeros."""
    leaves = list(leaves)
    pairs = [(y, seed) for y, seed in zip(results, seeds, strict=True) if y._requires_grad]
    found = grad(
        [y for y, _ in pairs],
        leaves,
        [shaped(seed, y.shape) for y, seed in pairs],
        retain_graph=True,
        create_graph=mode.grad_enabled,
        allow_unused=True,
    )
    return [
        leaf.new_zeros(leaf.shape) if gradient is None else gradient
        for leaf, gradient in zip(leaves, found, strict=True)
    ]
