"""`wg.cond`: a choice between two computations, of which only one runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from wingrad.core.dim import fresh_dim
from wingrad.core.dispatch import apply_multi
from wingrad.core.mode import mode
from wingrad.core.op import Call, Gradients, Keeps
from wingrad.core.spec import Spec
from wingrad.core.tape import tape
from wingrad.core.tensor import Tensor
from wingrad.errors import DeviceError, DTypeError, GraphError, ShapeError
from wingrad.graph.control.bodies import BodyBuilder, Scope, Write, body_gradients, write_back
from wingrad.graph.control.nodes import COND
from wingrad.graph.control.operands import (
    as_operands,
    as_truth,
    graph_among,
    is_recording,
    is_same_value,
    outline,
    require_functions,
)
from wingrad.graph.nested import Structure, flatten, unflatten
from wingrad.graph.running.compiling import Options
from wingrad.ops.creation import graph_of

Nest = tuple[list[Any], Structure | None]


def cond(
    p: Tensor | bool, then: Callable[..., Any], otherwise: Callable[..., Any], operands: Any = ()
) -> Any:
    """`then(*operands) if p else otherwise(*operands)`, also where `p` has no value until a run.

    In a traced function or a graph, both branches are recorded, and each run computes one. They
    may use any tensor or layer. They must return tensors of the same dtypes and numbers of
    dimensions, in the same tuples, lists, dicts or dataclasses.

    ```python
    @wg.function
    def shrink(x):
        return wg.cond(x.norm() > 1, lambda: x / x.norm(), lambda: x)

    assert shrink(wg.tensor([0.0, 4.0])).tolist() == [0, 1]
    assert shrink(wg.tensor([0.0, 0.5])).tolist() == [0, 0.5]
    ```
    """
    require_functions("cond", then=then, otherwise=otherwise)
    operands = as_operands(operands)
    with graph_among([p, *flatten(operands)[0]]):
        truth = as_truth(p, "the predicate of cond")
        if isinstance(truth, Tensor) and is_recording():
            return record_cond(truth, partial(then, *operands), partial(otherwise, *operands))
        leaves, structure = flatten((then if truth else otherwise)(*operands))
        # As in a graph, a later write to a result reaches no operand.
        return unflatten(structure, (x.clone() if isinstance(x, Tensor) else x for x in leaves))


def record_cond(
    predicate: Tensor,
    then: Callable[[], Any],
    otherwise: Callable[[], Any],
    *,
    copies_constants: bool = False,
) -> Any:
    """Add the node to the graph that is being recorded. `predicate` is a bool without axes."""
    predicate = predicate.clone()  # a branch may write to it
    with BodyBuilder(copies_constants=copies_constants) as builder:
        (first, first_writes), (second, second_writes) = (
            _record_branch(builder, each) for each in (then, otherwise)
        )
    _require_alike(first, second)
    captures = builder.captures
    # A tensor that either branch writes to is one more result, which the other passes through.
    is_taped = {key: write.is_taped for key, write in first_writes.items()}
    is_taped |= {key: w.is_taped or is_taped.get(key, False) for key, w in second_writes.items()}
    results = [
        [x for x in leaves if isinstance(x, Tensor)]
        + [writes[key].value if key in writes else captures[key].leaf for key in is_taped]
        for (leaves, _), writes in ((first, first_writes), (second, second_writes))
    ]
    branches = _Branches(builder.owner, [each.leaf for each in captures.values()], results)

    def add_node() -> Any:
        outputs = iter(branches.apply(predicate, [each.outer for each in captures.values()]))
        leaves = [next(outputs) if isinstance(x, Tensor) else x for x in first[0]]
        for (key, taped), value in zip(is_taped.items(), outputs, strict=True):
            write_back(captures[key].outer, Write(value, taped))
        return unflatten(first[1], leaves)

    return builder.outer.call(add_node)


def _record_branch(
    builder: BodyBuilder, branch: Callable[[], Any]
) -> tuple[Nest, dict[int, Write]]:
    leaves, structure = flatten(branch())
    leaves = [builder.result(x) if isinstance(x, Tensor) else x for x in leaves]
    return (leaves, structure), builder.take_writes()


def _require_alike(first: Nest, second: Nest) -> None:
    def message(rule: str) -> str:
        return (
            f"the branches of cond must return {rule}, but the first returns {outline(*first)} "
            f"and the second {outline(*second)}"
        )

    if first[1] != second[1]:
        raise GraphError(message("the same containers"))
    for a, b in zip(first[0], second[0], strict=True):
        if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
            if not is_same_value(a, b):
                raise GraphError(message("tensors wherever they differ"))
        elif a.dtype is not b.dtype:
            raise DTypeError(message("the same dtypes"))
        elif a.ndim != b.ndim:
            raise ShapeError(message("tensors with the same numbers of dimensions"))
        elif a.device != b.device:
            raise DeviceError(message("tensors on the same devices"))


@dataclass
class _Branches:
    """Two recorded bodies with the same inputs. On the tape, it is also the rule of their node."""

    scope: Scope
    inputs: Sequence[Tensor]
    results: Sequence[Sequence[Tensor]]  # of each branch

    name = "cond"
    keeps: Keeps = True
    keeps_outputs: tuple[int, ...] | bool = False

    def apply(self, predicate: Tensor, arguments: Sequence[Tensor]) -> list[Tensor]:
        programs = [self.scope.subprogram(self.inputs, each) for each in self.results]
        branches, sizes = zip(*programs, strict=True)
        specs = tuple(map(self._common_spec, *self.results))
        truth, *outputs = apply_multi(
            COND,
            predicate,
            *arguments,
            branches=branches,
            key=tuple(each.key for each in branches),
            sizes=sizes,
            results=specs,
            options=Options(),
        )
        taped = [outputs[at] for at in self._differentiable()]
        if taped and mode.grad_enabled and any(x.requires_grad for x in arguments):
            tape(self, [truth, *(x._current() for x in arguments)], taped, {})  # type: ignore[arg-type]
        return outputs

    def _common_spec(self, first: Tensor, second: Tensor) -> Spec:
        shape = (
            a if a == b and not self.scope.is_inner(a) else fresh_dim()
            for a, b in zip(first.shape, second.shape, strict=True)
        )
        return first._spec.with_shape(tuple(shape))

    def _differentiable(self) -> list[int]:
        pairs = enumerate(zip(*self.results, strict=True))
        return [at for at, (a, b) in pairs if a._requires_grad or b._requires_grad]

    def gradient(self, call: Call, *arrived: Tensor | None) -> Gradients:
        """The same choice, between the branches' gradients. Each computes its branch again."""
        (truth, *arguments), needs = call.inputs, call.needs[1:]
        pairs = zip(self._differentiable(), arrived, strict=True)
        given = {at: gradient for at, gradient in pairs if gradient is not None}
        wanted = [leaf for leaf, needed in zip(self.inputs, needs, strict=True) if needed]
        with graph_of(truth):
            with BodyBuilder(self.scope) as builder:
                seeds = [builder.input("seed", x._spec, x._requires_grad) for x in given.values()]
                results = [
                    body_gradients([each[at] for at in given], seeds, wanted)
                    for each in self.results
                ]
            found = builder.read_only_captures()
            inputs = [*self.inputs, *seeds, *(each.leaf for each in found)]
            arguments += [*given.values(), *(each.outer for each in found)]
            gradients = iter(_Branches(self.scope, inputs, results).apply(truth, arguments))
        return [None, *(next(gradients) if needed else None for needed in needs)]
