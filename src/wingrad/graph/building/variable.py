"""Variable: a tensor that keeps its value from one run of a graph to the next."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Self

from wingrad.core.device import DeviceLike
from wingrad.core.dtype import DType
from wingrad.core.mode import grad_mode, mode, recording
from wingrad.core.tensor import Tensor
from wingrad.errors import GraphError, ShapeError
from wingrad.graph.building.explicit import checked_name, identity
from wingrad.graph.building.state import GraphBuilder
from wingrad.ops.creation import graph_of, tensor


class Variable(Tensor):
    """State for a graph. It holds `initial_value` at once, and needs no initialiser to be run.

    A floating-point variable that is `trainable` has gradients, and can be given to an optimiser.

    ```python
    with wg.Graph() as graph:
        count = wg.Variable(0).assign_add(1)

    with wg.Session(graph) as session:
        assert [session.run(count) for _ in range(3)] == [1, 2, 3]
    ```
    """

    __slots__ = ("_builder",)  # not among the attributes that a copy takes along

    def __init__(
        self,
        initial_value: Any,
        trainable: bool = True,
        *,
        dtype: DType | None = None,
        name: str | None = None,
        device: DeviceLike = None,
    ) -> None:
        builder, name = mode.recorder, checked_name(name, "variable")
        if builder is not None and not isinstance(builder, GraphBuilder):
            raise GraphError(
                f"the variable {name!r} would start afresh at every call of the traced function; "
                "make it outside"
            )
        with nullcontext() if isinstance(initial_value, Tensor) else recording(None):
            value = tensor(initial_value, dtype=dtype, device=device)
        self._data = (
            builder.initial_value(value)._data
            if isinstance(initial_value, Tensor) and builder
            else value._data
        )
        self._spec, self._requires_grad = value._spec, trainable and value.is_floating_point()
        self._name = name
        if builder is not None:
            self._builder, self._name = builder, builder.origin(name).name
            builder.twin(self)

    @property
    def name(self) -> str:
        """What a listing or a drawing calls it, with the scopes that it was made in."""
        return self._name

    def assign(self, value: Any) -> Tensor:
        """Set the variable, and return its new value; in a graph, whenever that is computed."""
        return self._update("assign", lambda _, value: value, value)

    def assign_add(self, delta: Any) -> Tensor:
        """Add `delta` to the variable, and return its new value, as `assign` does."""
        return self._update("assign_add", Tensor.__add__, delta)

    def assign_sub(self, delta: Any) -> Tensor:
        """Subtract `delta` from the variable, and return its new value, as `assign` does."""
        return self._update("assign_sub", Tensor.__sub__, delta)

    def _update(self, verb: str, combine: Callable[[Tensor, Tensor], Tensor], given: Any) -> Tensor:
        def update() -> Tensor:
            dtype = self.dtype if self.is_floating_point() else None  # 1.5 must not become 1
            operand = (
                given
                if isinstance(given, Tensor)
                else tensor(given, dtype=dtype, device=self.device)
            )
            value = combine(self, operand)
            if value.shape != self.shape or value.dtype.kind > self.dtype.kind:
                raise ShapeError(
                    f"{verb} would turn the variable {self.name!r} from a {self._spec} into a "
                    f"{value._spec}; it keeps its shape and dtype"
                )
            result = identity(value.to(self.device, self.dtype), verb)
            Tensor._assign(self, result)
            return result

        home = recording(mode.recorder or getattr(self, "_builder", None))
        with (
            home,
            graph_of(given) if isinstance(given, Tensor) else nullcontext(),
            grad_mode(False),
        ):
            return mode.recorder.call(update) if mode.recorder else update()

    def _assign(self, value: Tensor, *, may_overlap: bool = False) -> Self:
        recorder = mode.recorder
        if isinstance(recorder, GraphBuilder) and not recorder.is_in_call:
            raise GraphError(
                f"a write to the variable {self.name!r} gives nothing that a run could fetch; "
                "use assign, assign_add or assign_sub"
            )
        return super()._assign(value, may_overlap=may_overlap)
