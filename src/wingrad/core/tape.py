"""The record that the forward pass leaves for the backward pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, NoReturn, Protocol

from wingrad.core.mode import Symbol, mode
from wingrad.core.op import Call, Gradients, Keeps
from wingrad.core.spec import Spec
from wingrad.core.storage import storage_of
from wingrad.core.tensor import Tensor, placed, wrap
from wingrad.errors import AutogradError

# Where a gradient goes: to one output of a step, or to a leaf (with the index 0).
Edge = tuple["Step | Tensor", int]
Hook = Callable[[Tensor], Tensor | None]

tick = count(1).__next__


class Differentiable(Protocol):
    """The part of an Op that the tape uses. User-defined functions offer it too."""

    name: str
    gradient: Callable[..., Gradients] | None
    keeps: Keeps
    keeps_outputs: tuple[int, ...] | bool


class Restorable(Protocol):
    """In the place of what a step keeps, until its rule needs that. It iterates what it holds."""

    def restored(self) -> list[Any]: ...

    def __iter__(self) -> Iterator[Any]: ...


class _NotKept(Symbol):
    def read(self) -> NoReturn:
        raise AutogradError("a gradient rule read a tensor that its op does not list in `keeps`")

    recorder = read


_NOT_KEPT = _NotKept()


class Step:
    """One taped op. It holds arrays, not Tensors, so later writes to a Tensor cannot reach it."""

    __slots__ = ("attrs", "edges", "hooks", "kept", "op", "specs", "time")

    op: Differentiable
    attrs: dict[str, Any]
    edges: list[Edge | None]  # one for each input
    specs: list[Spec]  # of the inputs, then of the outputs
    kept: list[Any] | Restorable | None  # likewise; None once a backward pass has freed them
    hooks: dict[int, list[Hook]] | None  # by output
    time: float  # every step is later than the steps that feed it

    @property
    def output_count(self) -> int:
        return len(self.specs) - len(self.edges)

    def call(self, needs: Sequence[bool]) -> Call:
        """The op's inputs and outputs as they were, attached to the tape for higher derivatives."""
        if self.kept is None:
            raise AutogradError(
                f"an earlier backward pass freed what {self.op.name} kept for its gradient; "
                "pass retain_graph=True to that one"
            )
        edges = [*self.edges, *((self, index) for index in range(self.output_count))]
        kept = self.kept if isinstance(self.kept, list) else self.kept.restored()
        tensors = list(map(wrap if mode.recorder is None else placed, kept, self.specs))
        for tensor, edge in zip(tensors, edges, strict=True):
            if edge is not None and tensor.dtype.is_floating_point:
                tensor._edge, tensor._requires_grad = edge, True
        return Call(tensors[: len(self.edges)], tensors[len(self.edges) :], needs)

    def free(self) -> None:
        if self.op.keeps or self.op.keeps_outputs:
            self.kept = None

    def __repr__(self) -> str:
        return f"<gradient of {self.op.name}>"


def edge_key(edge: Edge) -> tuple[int, int]:
    """Tensors compare elementwise, so edges are told apart by the identity of their source."""
    return id(edge[0]), edge[1]


def edge_of(tensor: Tensor) -> Edge | None:
    return tensor._edge or ((tensor, 0) if tensor._requires_grad else None)


def _kept(tensor: Tensor) -> Any:
    """A row of a tensor that is being filled in place must not keep all the old rows alive."""
    data = tensor._data
    if tensor._alias is None or tensor._alias.view is None or isinstance(data, Symbol):
        return data
    storage = storage_of(data)
    is_small_part = storage and storage.is_exclusive and 16 * data.size < storage.memory.size
    return data.copy(order="K") if is_small_part else data


def tape(
    op: Differentiable, inputs: Sequence[Tensor], outputs: Sequence[Tensor], attrs: dict[str, Any]
) -> None:
    """Make the floating-point `outputs` remember how they came from `inputs`."""
    step = Step()
    step.op, step.attrs, step.hooks, step.time = op, attrs, None, tick()
    edges: list[Edge | None] = []
    specs, kept, keeps = [], [], op.keeps
    if callable(keeps):
        keeps = keeps([tensor._requires_grad for tensor in inputs])
    for tensor in inputs:
        is_kept = keeps and (keeps is True or len(edges) in keeps)
        kept.append(_kept(tensor) if is_kept else _NOT_KEPT)
        edges.append(edge_of(tensor))
        specs.append(tensor._spec)
    keeps = op.keeps_outputs
    for index, tensor in enumerate(outputs):
        specs.append(spec := tensor._spec)
        is_kept = keeps and (keeps is True or index in keeps)
        kept.append(tensor._data if is_kept else _NOT_KEPT)
        if spec.dtype.is_floating_point:
            tensor._edge, tensor._requires_grad = (step, index), True
    step.edges, step.specs, step.kept = edges, specs, kept
    if mode.journal is not None:
        mode.journal.note_step(step)
