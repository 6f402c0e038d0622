"""The two ops that hold programs, and how they run.

Both run on the host, wherever their tensors are. Their first output, on the CPU, tells what
happened: which branch was taken, or how many trips were made. `results` are the specs of the
others. `sizes` has a number for each name of a program that its arguments do not settle, and
`key` picks the program's variant.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from wingrad.core.device import CPU
from wingrad.core.device_array import on_host
from wingrad.core.dim import differ, known, name_of
from wingrad.core.dispatch import apply
from wingrad.core.dtype import DType, bool_, int64
from wingrad.core.mode import recording
from wingrad.core.op import Array, Kernel, Op
from wingrad.core.spec import Spec
from wingrad.core.storage import private
from wingrad.core.tensor import from_array
from wingrad.errors import GraphError, ShapeError
from wingrad.graph.control.subprograms import Subprogram
from wingrad.graph.running.compiling import Options
from wingrad.ops.creation import zeros
from wingrad.ops.joining import stack
from wingrad.ops.slicing import SLICE, SLICE_PUT, Span

MOST_TRIPS = 1_000_000  # so that a loop which would never end is an error


class TooManyTripsError(GraphError):
    pass


def too_many_trips(count: int | None = None) -> GraphError:
    asked = "has not ended after that many" if count is None else f"would make {count:,}"
    return TooManyTripsError(f"a loop may make at most {MOST_TRIPS:,} trips, and this one {asked}")


class _Holder(Op):
    holds_programs = True

    def __init__(self, name: str, run: Kernel, report: DType) -> None:
        super().__init__(name, lambda *_, results, **__: [Spec((), report), *results], run)
        for device_type in ("cpu", "cuda"):
            self.kernel(device_type)(lambda *_, **attrs: partial(run, **attrs))

    def output_specs(self, specs: Sequence[Spec], attrs: dict[str, Any]) -> Spec | list[Spec]:
        """The inputs need not share a device."""
        return self.infer(*specs, **attrs)


def _choose(
    predicate: Array,
    *arguments: Array,
    branches: tuple[Subprogram, Subprogram],
    key: tuple[int, int],
    sizes: tuple[tuple[int, ...], tuple[int, ...]],
    results: tuple[Spec, ...],
    options: Options,
) -> list[Array]:
    truth = on_host(predicate)
    taken = 0 if truth else 1
    branch = branches[taken].variant(key[taken])
    arrays = [arguments[at] for at in branch.positions]
    return [truth, *branch.compiled(options)(arrays, branch.sizes(sizes[taken]))]


def _repeat(
    count: Array,
    first: Array,
    *arguments: Array,
    body: Subprogram,
    key: int,
    sizes: tuple[int | None, ...],
    states: int,
    scanned: int,
    is_tested: bool,
    reverse: bool,
    pads: bool,
    cropped: int,
    results: tuple[Spec, ...],
    options: Options,
) -> list[Array]:
    most = max(int(on_host(count)), 0) if on_host(first) else 0
    if most > MOST_TRIPS and not (is_tested or scanned):
        raise too_many_trips(most)
    body, given, rows = body.variant(key), list(map(private, arguments)), list[Sequence[Array]]()
    sequences = list(map(_slices, given[states : states + scanned]))
    require_one_length(list(map(len, sequences)))
    sequences[:cropped] = map(_cropped, sequences[:cropped], sequences[scanned - cropped :])
    run, numbers = body.compiled(options) if most else None, body.sizes(sizes)
    growing, positions = _growing_sizes(body, sizes), body.positions
    trips, first_row = 0, is_tested + states
    while run and trips < most:
        if trips == MOST_TRIPS and not scanned:
            raise too_many_trips()
        if scanned:
            index = most - 1 - trips if reverse else trips
            given[states : states + scanned] = [each[index] for each in sequences]
        if growing:
            numbers = body.sizes(sizes)
            numbers.update((name, given[at].shape[axis]) for name, at, axis in growing)
        outputs = run([given[at] for at in positions], numbers)
        given[:states] = outputs[is_tested:first_row]
        if len(outputs) > first_row:
            rows.append(outputs[first_row:])
        trips += 1
        if is_tested and not on_host(outputs[0]):
            break
    ordered = rows[::-1] if reverse else rows
    columns = ([row[at] for row in ordered] for at in range(len(results) - states))
    stacks = map(_stacked, map(_padded, columns) if pads else columns, results[states:])
    return [np.array(trips, np.int64), *given[:states], *stacks]


def require_one_length(lengths: Sequence[int]) -> None:
    if any(differ(length, lengths[0]) for length in lengths):
        raise ShapeError(f"the scanned inputs must have one length, not {list(lengths)}")


def _growing_sizes(body: Subprogram, sizes: Iterable[int | None]) -> list[tuple[str, int, int]]:
    """Each name that changes from trip to trip, with the argument and the axis that give it."""
    names = {name for name, size in zip(body.names, sizes, strict=True) if size is None}
    return [
        (name, at, axis)
        for at, value in zip(body.positions, body.program.inputs, strict=True)
        for axis, size in enumerate(value.spec.shape)
        if (name := name_of(size)) is not None and name in names
    ]


def _slices(array: Array) -> Sequence[Array]:
    if isinstance(array, np.ndarray):
        return array if array.ndim > 1 else [array[at, ...] for at in range(len(array))]  # type: ignore[return-value]
    with recording(None):
        return [each._array() for each in from_array(array).unbind()]


def _padded(rows: list[Array]) -> list[Array]:
    largest = tuple(map(max, zip(*(row.shape for row in rows), strict=True)))

    def padded(row: Array) -> Array:
        with recording(None):
            part = from_array(row)
            return apply(SLICE_PUT, part.new_zeros(largest), part, key=_corner(row.shape))._array()

    return [row if row.shape == largest else padded(row) for row in rows]


def _cropped(rows: Sequence[Array], shapes: Sequence[Array]) -> list[Array]:
    with recording(None):
        pairs = zip(rows, shapes, strict=True)
        return [apply(SLICE, from_array(x), key=_corner(n.tolist()))._array() for x, n in pairs]


def _corner(shape: Sequence[int]) -> tuple[Span, ...]:
    return tuple(Span(0, size, 1) for size in shape)


def _stacked(rows: Sequence[Array], spec: Spec) -> Array:
    if len(shapes := {row.shape for row in rows}) > 1:
        first, second, *_ = sorted(shapes)
        raise ShapeError(f"what a loop stacks must keep one shape, not {first} and {second}")
    if rows and spec.device == CPU:
        return np.array(rows, order="C")
    with recording(None):
        if rows:
            return stack(map(from_array, rows))._array()
        shape = [size if known(size) else 0 for size in spec.shape]
        return zeros(0, *shape[1:], dtype=spec.dtype, device=spec.device)._array()


# (predicate, *arguments) -> (predicate, *results)
COND = _Holder("cond", _choose, bool_)
# (most trips, whether to make the first, *states, *scanned, *others) -> (trips, *states, *stacks)
# Its body takes a slice of each scanned tensor. It gives whether to go on, if it `is_tested`, then
# the next states, then a row for each stack. With `reverse`, slices and rows run from the end.
# The gradient of a state that changes shape takes two loops. The first `pads` each row to the size
# of the largest. The second has the slices of its first few scanned tensors `cropped` again, to the
# shapes that its last few hold.
LOOP = _Holder("loop", _repeat, int64)
