"""From a program's nodes to launch records, with each value as a view of some buffer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate

from wingrad.backends.cpu.launches import Launches, Site
from wingrad.backends.cpu.routine import Routine
from wingrad.backends.cpu.views import Buffer, Source, View, channels_last
from wingrad.core.collector import without_collections
from wingrad.core.dim import Sizes
from wingrad.core.spec import Shape
from wingrad.errors import WingradError
from wingrad.graph.ir import Operation, Value
from wingrad.graph.program import Program, blame
from wingrad.ops.joining import CAT


@without_collections()
def lower(
    steps: Sequence[Operation],
    outputs: Sequence[Value],
    strides: Mapping[Value, Shape],
    sizes: Sizes,
) -> tuple[Routine, dict[Buffer, Value]]:
    """The routine, and the value of each of its inputs, which have these strides."""
    launches = Launches(sizes)
    views = {
        value: launches.input(
            value.spec, own, Source.KEPT if value.node.is_stable else Source.GIVEN
        )
        for value, own in strides.items()
    }
    inputs, places = {view.buffer: value for value, view in views.items()}, _Places(launches, steps)
    with launches.assumptions:
        for node in steps:
            place = partial(places.of, node.output) if node.output in places else None
            operands, specs = [views[v] for v in node.inputs], [v.spec for v in node.outputs]
            try:
                results = launches.step(Site(node.op, operands, node.attrs, specs, node, place))
            except (ValueError, WingradError):
                require_fit(steps, sizes)
                raise
            views.update(zip(node.outputs, results, strict=True))
        return Routine(launches, [views[value] for value in outputs], blame), inputs


def require_fit(steps: Sequence[Operation], sizes: Sizes) -> None:
    """Raise the error of the first node whose shape rule refuses these sizes."""
    for node in steps:
        try:
            attrs = {name: sizes.of(value) for name, value in node.attrs.items()}
            node.op.output_specs([sizes.of(value.spec) for value in node.inputs], attrs)
        except WingradError as error:
            raise blame(node, error) from None


def steps_and_inputs(program: Program) -> tuple[list[Operation], list[Value]]:
    """The nodes that each run computes, and what they read of the others."""
    steps = [node for node in program.nodes if isinstance(node, Operation) and not node.is_stable]
    made = set(steps)
    read = (value for node in steps for value in node.inputs if value.node not in made)
    return steps, [*dict.fromkeys(read)]


class _Places:
    """Where the pieces of joined channels belong, so that their kernels can write them there."""

    def __init__(self, launches: Launches, steps: Sequence[Operation]) -> None:
        self._launches, self._views = launches, dict[Value, View]()
        self._wholes: dict[Value, tuple[Value, int] | None] = {}  # each with its first channel
        for node in reversed(steps):  # the last first, as wholes may be pieces
            if node.op is CAT and node.attrs["axis"] == 1 and 3 <= node.output.spec.ndim <= 5:
                self._wholes.setdefault(node.output, None)
                starts = accumulate((piece.spec.shape[1] for piece in node.inputs), initial=0)
                for piece, start in zip(node.inputs, starts, strict=False):
                    self._wholes.setdefault(piece, (node.output, start))

    def __contains__(self, value: Value) -> bool:
        return value in self._wholes

    def of(self, value: Value) -> View:
        if value not in self._views:
            shape, dtype, _ = value.spec
            if (within := self._wholes[value]) is None:
                self._views[value] = self._launches.empty(shape, channels_last(len(shape)), dtype)
            else:
                self._views[value] = self.of(within[0]).narrowed(1, within[1], shape[1])
        return self._views[value]
