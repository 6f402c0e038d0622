"""Recording one call of a function, with a twin for each tensor that it takes or finds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from linecache import getline
from typing import Any, NoReturn

from wingrad.core.dtype import float64
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor, wrap
from wingrad.errors import GraphError
from wingrad.graph.builder import Builder, users_line, value_of
from wingrad.graph.ir import Input, Origin, Value


class _Leaf(Tensor):
    """A twin that notices whether its `.grad` is read before it is set."""

    _first_grad: Callable[[], Tensor | None]

    @cached_property
    def _grad(self) -> Tensor | None:  # type: ignore[override]
        return self._first_grad()


_Leaf.__name__ = "Tensor"  # as error messages should call it


@dataclass(eq=False)
class Source:
    """A real tensor, and what stands for it in the trace."""

    tensor: Tensor | None  # None for an argument, which each call brings
    value: Value
    twin: Tensor
    leaf: Tensor  # where its gradient arrives
    reads_grad: bool = False
    grad: Value | None = None  # what it read
    grad_twin: Tensor | None = None  # and the tensor that held that

    @property
    def is_written(self) -> bool:
        return self.twin._data is not self.value and isinstance(self.twin._data, Value)

    @property
    def writes_grad(self) -> bool:
        if "_grad" not in vars(self.leaf):
            return False
        now = self.leaf._grad
        return not self.reads_grad or (None if now is None else now._data) is not self.grad


class Tracer(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.sources: list[Source] = []  # the arguments first
        self.checks: list[Callable[[], Sequence[Any]]] = []
        self.is_open = True
        self.side_effect: str | None = None
        self._counts: dict[int, Value] = {}

    def argument(self, tensor: Tensor, name: str, spec: Spec | None = None) -> Tensor:
        value = self._input(self.origin(name), spec or tensor._spec, "argument")
        return self._source(tensor, value, None)

    def capture(self, tensor: Tensor) -> Tensor:
        # An optimiser does the arithmetic once for the step counts that hold one array.
        is_count = tensor._spec == Spec((), float64)
        value = self._counts.get(id(tensor._data)) or self._input(
            self.name_for(tensor), tensor._spec, "parameter" if tensor._requires_grad else "buffer"
        )
        if is_count:
            self._counts[id(tensor._data)] = value
        return self._source(tensor, value, tensor)

    def _input(self, origin: Origin, spec: Spec, kind: str) -> Value:
        node = Input(origin, spec, kind)
        self.add(node)
        return node.output

    def _source(self, tensor: Tensor, value: Value, held: Tensor | None) -> Tensor:
        leaf = twin = object.__new__(_Leaf)
        leaf._data, leaf._spec, leaf._requires_grad = value, value.spec, tensor._requires_grad
        leaf._hooks = tensor._hooks and list(tensor._hooks)
        if tensor._edge is not None:
            twin = wrap(value, value.spec)  # type: ignore[assignment]
            twin._become(leaf)
        source, has_grad = Source(held, value, twin, leaf), tensor._grad is not None

        def first_grad() -> Tensor | None:
            source.reads_grad = True
            if has_grad:
                origin = self.origin(f"{value.name}.grad", scoped=False)
                source.grad = self._input(origin, value.spec, "gradient")
                source.grad_twin = wrap(source.grad, value.spec)
            return source.grad_twin

        leaf._first_grad = first_grad
        self.sources.append(source)
        return twin

    def depend_on(self, read: Callable[[], Sequence[Any]]) -> None:
        self.checks.append(read)

    def made_state(self, owner: object) -> None:
        self.side_effect = f"it makes a new {type(owner).__name__}"

    def initial_value(self, tensor: Tensor) -> Any:
        value = value_of(self.twin(tensor))
        if not value.node.is_constant:
            file, line = users_line()
            raise GraphError(
                f"{file}:{line} makes a parameter or a deep copy from values that a trace does not "
                "have; make it beforehand, or call the module once without wg.function"
            )
        self.side_effect = "it makes a new parameter or a deep copy"
        return value.read()

    def reopened(self, value: Value) -> NoReturn:
        raise GraphError(self._escaped(value))

    def why_unreadable(self, value: Value) -> str:
        if not self.is_open:
            return self._escaped(value)
        file, line = users_line()
        return (
            f"{file}:{line} needs the values of the traced tensor {value.name!r}:\n"
            f"    {getline(file, line).strip()}\n"
            "A trace serves all values, so Python cannot branch on them, count with them or print "
            "them. Choose with wg.where, or return the tensor and use it outside wg.function."
        )

    def _escaped(self, value: Value) -> str:
        return (
            f"the tensor {value.node.origin} was made while a function was traced, and has no "
            "values outside that trace; return it in a plain tuple, list, dict or dataclass, "
            "or make it beforehand"
        )
