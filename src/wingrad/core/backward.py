"""The backward pass. It knows no calculus, only the order in which to run the ops' rules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from wingrad.core.mode import grad_mode, mode
from wingrad.core.observation import within
from wingrad.core.spec import Spec
from wingrad.core.tape import Edge, Hook, Step, edge_key, edge_of
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, AutogradError, ShapeError

Tensors = Tensor | Iterable[Tensor]
Seeds = Tensor | Iterable[Tensor | None] | None

_Key = tuple[int, int]


class Region:
    """The op of a step that stands for many, so that some of its outputs may feed others.

    Only its rule has the whole gradient of those. It therefore runs their hooks, which it takes by
    the keyword `hooks`.
    """

    inner_outputs: Sequence[int]


class Fold:
    """The op of a step that stands for many, which it makes only when they are first needed."""

    def unfold(self, last: Step) -> None:
        """Turn the step into the last of them."""
        raise NotImplementedError


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of `inputs`, or of every leaf behind them."""
    roots = _roots(tensors, grad_tensors)
    steps, leaves = ancestors(edge for edge, _ in roots)
    receivers = [leaf for leaf in leaves if leaf._requires_grad]
    targets: list[Edge] = [(leaf, 0) for leaf in receivers]
    if inputs is not None:
        receivers = list({id(tensor): tensor for tensor in _listed(inputs)}.values())
        targets = [_required_edge(tensor, "input") for tensor in receivers]
    by_edge = dict(zip(map(edge_key, targets), receivers, strict=True))
    with grad_mode(create_graph):
        arrivals: Iterable[tuple[Edge, Tensor | None]]
        arrivals = _arrivals(roots, steps, targets, retain_graph, create_graph)
        # A pass that fails must change no `.grad`. A recorded one cannot, and adds each at once:
        # a product that is fused with a later sum would keep its factors until then.
        if mode.recorder is None:
            with within("backward"):
                arrivals = list(arrivals)
        for edge, gradient in arrivals:
            if gradient is not None:
                by_edge[edge_key(edge)]._accumulate_grad(gradient)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
) -> tuple[Tensor | None, ...]:
    """The gradients of `outputs` with respect to `inputs`. No `.grad` changes."""
    if not only_inputs:
        raise ArgumentError("only_inputs=False is not supported; call backward() to fill .grad")
    outputs, inputs = _listed(outputs), _listed(inputs)
    roots = _roots(outputs, grad_outputs)
    targets = [_required_edge(tensor, "input") for tensor in inputs]
    if mode.recorder is not None:
        mode.recorder.differentiating(outputs, inputs)
    # Steps older than every target cannot lead to one, so the search stops at them.
    since = min(
        (source.time if isinstance(source, Step) else 0 for source, _ in targets), default=0
    )
    steps, _ = ancestors((edge for edge, _ in roots), since)
    with grad_mode(create_graph):
        arrivals = _arrivals(roots, steps, targets, retain_graph, create_graph)
        results = {edge_key(edge): gradient for edge, gradient in arrivals}
    gradients = [results.get(edge_key(target)) for target in targets]
    for position, gradient in enumerate(gradients):
        if gradient is None and not allow_unused:
            raise AutogradError(
                f"the outputs do not depend on input {position}; pass allow_unused=True to get None"
            )
    with grad_mode(create_graph):
        return tuple(None if gradient is None else gradient.clone() for gradient in gradients)


@register_method("backward")
def _backward_method(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of this tensor to the `.grad` of each leaf behind it, or of `inputs`."""
    backward(self, gradient, retain_graph, create_graph, inputs=inputs)


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _required_edge(tensor: Tensor, role: str) -> Edge:
    edge = edge_of(tensor._current())
    if edge is None:
        raise AutogradError(
            f"the {role} {tensor._spec} does not require a gradient: it was made under no_grad(), "
            "detached, or computed from tensors without requires_grad=True"
        )
    return edge


def _roots(outputs: Tensors, seeds: Seeds) -> list[tuple[Edge, Tensor]]:
    outputs = _listed(outputs)
    if seeds is None:
        seeds = [None] * len(outputs)
    seeds = [seeds] if isinstance(seeds, Tensor) else list(seeds)
    if len(seeds) != len(outputs):
        raise AutogradError(f"{len(outputs)} outputs need as many gradients, not {len(seeds)}")
    roots = []
    for output, seed in zip(outputs, seeds, strict=True):
        edge = _required_edge(output, "output")
        if seed is None:
            if output.numel() != 1:
                raise AutogradError(
                    f"backward of {output._spec} needs a gradient of that shape, as the output "
                    "is not a scalar; reduce it first, for example with .sum()"
                )
            seed = output.new_ones(output.shape)
        elif seed.shape != output.shape:
            raise ShapeError(
                f"backward of {output._spec}: the gradient must have its shape, not {seed.shape}"
            )
        roots.append((edge, seed.to(output.dtype)))
    return roots


def leaf_gradients(output: Tensor, seed: Tensor) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Each leaf with its gradient, as soon as that is whole. The pass goes on as they are taken."""
    roots = _roots(output, seed)
    steps, leaves = ancestors(edge for edge, _ in roots)
    targets: list[Edge] = [(leaf, 0) for leaf in leaves if leaf._requires_grad]
    for (source, _), gradient in _arrivals(roots, steps, targets, None, False):
        assert isinstance(source, Tensor)
        yield source, gradient


def gradients_within(
    roots: Sequence[tuple[Edge, Tensor]],
    steps: Sequence[Step],
    leaves: Sequence[Tensor],
    hooks: Sequence[tuple[Edge, Sequence[Hook]]],
) -> list[Tensor | None]:
    """For the rule of a `Region`. Nothing is freed, and the pass outside runs the leaves' hooks."""
    targets: list[Edge] = [(leaf, 0) for leaf in leaves]
    outside = {edge_key(edge): each for edge, each in hooks}
    arrivals = _arrivals(roots, steps, [*targets, *(e for e, _ in hooks)], True, False, outside)
    results = {edge_key(edge): gradient for edge, gradient in arrivals}
    return [results.get(edge_key(target)) for target in targets]


def leaves_of(tensor: Tensor) -> list[Tensor]:
    """The leaves to which a backward pass from `tensor` would reach."""
    return ancestors([_required_edge(tensor, "output")])[1]


def ancestors(
    edges: Iterable[Edge], since: float = 0, unfolds: bool = True
) -> tuple[list[Step], list[Tensor]]:
    """The steps behind `edges`, oldest first, and the leaves behind those."""
    steps: set[Step] = set()
    leaves: dict[int, Tensor] = {}
    pending: list[Edge | None] = list(edges)
    while pending:
        if (edge := pending.pop()) is None:
            continue
        if not isinstance(source := edge[0], Step):
            leaves[id(source)] = source
        elif source not in steps:
            steps.add(source)
            if source.time > since:
                if unfolds and isinstance(source.op, Fold):
                    source.op.unfold(source)
                pending += source.edges
    return sorted(steps, key=attrgetter("time")), list(leaves.values())


def _arrivals(
    roots: Sequence[tuple[Edge, Tensor]],
    steps: Sequence[Step],
    targets: Sequence[Edge],
    retain_graph: bool | None,
    create_graph: bool,
    outer_hooks: Mapping[_Key, Sequence[Hook]] | None = None,
) -> Iterator[tuple[Edge, Tensor | None]]:
    """Run the rules of the steps that lie between `roots` and `targets`, latest first."""
    wanted = set(map(edge_key, targets))
    leads_to_target: set[int] = set()
    unread = {id(source): source for source, _ in targets if isinstance(source, Tensor)}
    first_read: list[list[Tensor]] = []  # for each step, the leaves that no earlier one reads

    def is_needed(edge: Edge | None) -> bool:
        return edge is not None and (id(edge[0]) in leads_to_target or edge_key(edge) in wanted)

    for step in steps:
        inner = step.op.inner_outputs if isinstance(step.op, Region) else ()
        if any(map(is_needed, step.edges)) or (
            inner and any((id(step), i) in wanted for i in inner)
        ):
            leads_to_target.add(id(step))
        first_read.append([unread.pop(id(e[0])) for e in step.edges if e and id(e[0]) in unread])

    sums: dict[_Key, Tensor] = {}

    def send(edge: Edge, gradient: Tensor) -> None:
        key, source = edge_key(edge), edge[0]
        if isinstance(source, Tensor) and source.device != gradient.device:
            gradient = gradient.to(source.device)  # a parameter that has moved since it was used
        sums[key] = sums[key] + gradient if key in sums else gradient

    def collect(source: Step | Tensor, index: int, hooks: Sequence[Hook]) -> Tensor | None:
        gradient = sums.pop((id(source), index), None)
        if outer_hooks is not None:
            own = hooks if isinstance(source, Step) else ()
            hooks = [*own, *outer_hooks.get((id(source), index), ())]
        return None if gradient is None else _run_hooks(hooks, gradient)

    def run_rule(step: Step, arrived: list[Tensor | None], **options: Any) -> None:
        needs = list(map(is_needed, step.edges))
        assert step.op.gradient is not None
        gradients = step.op.gradient(step.call(needs), *arrived, **step.attrs, **options)
        for index, (destination, gradient) in enumerate(zip(step.edges, gradients, strict=True)):
            if destination and needs[index] and gradient is not None:
                send(destination, conform(gradient, step.specs[index]))
        if any(needs) and not (create_graph if retain_graph is None else retain_graph):
            step.free()

    def run_region(step: Step, region: Region) -> list[Tensor | None]:
        """Returns each output's whole gradient, where that is wanted."""
        outputs, hooks, inside = range(step.output_count), step.hooks or {}, {}
        totals: dict[int, Tensor] = {}
        is_reached = [(id(step), index) in sums for index in outputs]
        for index in region.inner_outputs:
            taps = [partial(totals.__setitem__, index)] * ((id(step), index) in wanted)
            if (taps or hooks.get(index)) and sum(is_reached) > is_reached[index]:
                inside[index] = [*hooks.get(index, ()), *taps]
        arrived = [collect(step, i, () if i in inside else hooks.get(i, ())) for i in outputs]
        if any(is_reached) and (inside or id(step) in leads_to_target):
            run_rule(step, arrived, hooks=inside)
        return [totals.get(index) if index in inside else arrived[index] for index in outputs]

    for edge, seed in roots:
        send(edge, seed)
    for step in reversed(steps):
        if is_region := isinstance(step.op, Region):
            arrived = run_region(step, step.op)
        else:
            hooks = step.hooks or {}
            arrived = [collect(step, i, hooks.get(i, ())) for i in range(step.output_count)]
        for index, gradient in enumerate(arrived):
            if (id(step), index) in wanted:
                yield (step, index), gradient
        is_reached = any(gradient is not None for gradient in arrived)
        if is_reached and not is_region and id(step) in leads_to_target:
            run_rule(step, arrived)
        for leaf in first_read.pop():
            yield (leaf, 0), collect(leaf, 0, leaf._hooks or ())
    for leaf in unread.values():
        yield (leaf, 0), collect(leaf, 0, leaf._hooks or ())


def conform(gradient: Tensor, spec: Spec) -> Tensor:
    """Undo the broadcasting and promotion that an input of `spec` went through."""
    if gradient.shape != spec.shape:
        gradient = gradient.sum_to_size(spec.shape)
    return gradient if gradient.dtype is spec.dtype else gradient.to(spec.dtype)


def _run_hooks(hooks: Sequence[Hook], gradient: Tensor) -> Tensor:
    for hook in tuple(hooks):
        gradient = gradient.clone()  # which the hook may write to
        if (replacement := hook(gradient)) is not None:
            if replacement._spec != gradient._spec:
                raise AutogradError(f"a hook turned a {gradient._spec} into a {replacement._spec}")
            gradient = replacement
    return gradient
