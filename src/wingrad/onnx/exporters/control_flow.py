"""Branches and loops, and the sizes that depend on data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wingrad.core.dim import known, named_dim, names_in
from wingrad.core.dtype import bool_, int64
from wingrad.core.spec import Shape, Spec
from wingrad.graph.control.nodes import COND, LOOP
from wingrad.graph.control.subprograms import Subprogram
from wingrad.onnx.exporters.draft import Draft, NoOnnxForm, Subgraph, Wire, exporter
from wingrad.onnx.exporters.sizes import scalar, vector
from wingrad.ops.counting import READ_SIZES

_BEFORE_THE_FIRST = -(2**63)


def _inlined(
    g: Draft, body: Subprogram, sizes: Sequence[int | None], arguments: Sequence[Wire]
) -> list[Wire]:
    """Within a subgraph, which reads by name whatever it needs from the graphs around it."""
    for name, size in zip(body.names, sizes, strict=True):
        if size is not None and size != named_dim(name):
            g.sizes[named_dim(name)] = scalar(g, size)
    return g.inline(body.copy(), [arguments[at] for at in body.positions])


@exporter(COND)
def _cond(
    g: Draft,
    predicate: Wire,
    *arguments: Wire,
    branches: Sequence[Subprogram],
    key: object,
    sizes: Sequence[Sequence[int]],
    results: Sequence[Spec],
    options: object,
) -> list[Wire]:
    graphs: dict[str, Subgraph] = {}
    for name, body, own in zip(("then_branch", "else_branch"), branches, sizes, strict=True):
        with g.subgraph() as graphs[name]:
            graphs[name].give(_inlined(g, body, own, arguments))
    return [predicate, *g.add_multi("If", [predicate], [each.dtype for each in results], **graphs)]


@exporter(LOOP)
def _loop(
    g: Draft,
    count: Wire,
    first: Wire,
    *arguments: Wire,
    body: Subprogram,
    key: object,
    sizes: Sequence[int | None],
    states: int,
    scanned: int,
    is_tested: bool,
    reverse: bool,
    pads: bool,
    cropped: int,
    results: Sequence[Spec],
    options: object,
) -> list[Wire]:
    if pads or cropped:
        raise NoOnnxForm("for the gradient of a state that changes shape")
    with g.subgraph() as graph:
        turn, goes_on, made = (graph.take(g, Spec((), dtype)) for dtype in (int64, bool_, int64))
        given = [graph.take(g, spec) for spec in results[:states]]
        index = count - 1 - turn if reverse else turn
        given += [g.add("Gather", x, index, axis=0) for x in arguments[states : states + scanned]]
        outputs = _inlined(g, body, sizes, [*given, *arguments[states + scanned :]])
        made = made + 1
        made.shape = ()
        graph.give([outputs.pop(0) if is_tested else goes_on, made, *outputs])
    inputs = [count, first, scalar(g, 0), *arguments[:states]]
    trips, *outputs = g.add_multi("Loop", inputs, [int64, *(x.dtype for x in results)], body=graph)
    for at, spec in enumerate(results[states:], states):
        outputs[at] = _stack(g, outputs[at], trips, spec.shape[1:], reverse)
    return [trips, *outputs]


def _stack(g: Draft, rows: Wire, trips: Wire, shape: Shape, reverse: bool) -> Wire:
    if not known(*shape) and all(
        named_dim(name) in {*g.sizes, *g.axes} for name in names_in(shape)
    ):
        # After no trips, a runtime cannot tell the other sizes.
        whole = g.add("Concat", g.add("Unsqueeze", trips, [0]), vector(g, shape), axis=0)
        rows = g.add("Reshape", rows, whole, allowzero=1)
    return g.add("Slice", rows, [-1], [_BEFORE_THE_FIRST], [0], [-1]) if reverse else rows


@exporter(READ_SIZES)
def _read_sizes(g: Draft, x: Wire, *, sizes: Sequence[Any]) -> Wire:
    flat = g.add("Reshape", x.to(int64), [-1])
    g.sizes.update((size, g.add("Gather", flat, at)) for at, size in enumerate(sizes))
    return g.add("Identity", x)  # nothing reads its result
