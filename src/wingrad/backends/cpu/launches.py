"""The contract between an op and its native kernels, for eager mode and graphs alike.

A kernel's Python runs once. It gets views of its inputs, adds launch records to a `Launches`, and
returns views of its results. Eager mode does that for one op, and a graph for all of its nodes.
routine.py hands the records to C++.

Where sizes are Dims, so are the records' fields, and they serve all sizes that pass the guards.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.views import (
    Buffer,
    Order,
    Source,
    View,
    channels_last,
    dense_strides,
    order_of,
)
from wingrad.core.dim import Assumptions, Dim, Sizes, names_in
from wingrad.core.dtype import DType, float32
from wingrad.core.op import Op
from wingrad.core.spec import Shape, Spec

_ABSENT, _INTEGER, _REAL, _VIEW = range(4)  # csrc/runtime/arguments.h
HOST_STEP, _SKIP = -1, -2  # csrc/runtime/program.h

Place = Callable[[], View]  # makes room for a result within a larger one


class Recorder(NamedTuple):
    """What `kernels.native` has registered for an op."""

    record: Callable[..., View | Sequence[View]]
    accepts: Callable[..., bool]
    takes_empty: bool


RECORDERS: dict[Op, Recorder] = {}


def is_native(op: Op, specs: Sequence[Spec], attrs: dict[str, Any]) -> bool:
    """Whether launches compute it, and not Python. Empty tensors are left aside."""
    if op not in RECORDERS or any(spec.ndim > _native.MOST_AXES for spec in specs):
        return False
    return RECORDERS[op].accepts(*specs, **attrs)


class Site(NamedTuple):
    """The op that some launches compute."""

    op: Op
    operands: Sequence[View]
    attrs: dict[str, Any]
    specs: Sequence[Spec]  # of its results
    node: Any = None
    place: Place | None = None


class HostStep(NamedTuple):
    """A call of Python between launches. Without a function, it computes its site's op."""

    operands: Sequence[View]
    results: Sequence[View] = ()
    function: Callable[..., None] | None = None


class Packing(NamedTuple):
    """A form of a weight. `pack(launches, weight)` makes it, and is equal for equal forms."""

    weight: Buffer
    pack: Callable[[Launches, View], View]
    packed: Buffer


class Launches:
    def __init__(self, example: Sizes | None = None) -> None:
        self.assumptions = Assumptions(Sizes() if example is None else example)
        self.choices: dict[tuple[Any, ...], Any] = {}  # by the function and its arguments
        self.inputs: list[Buffer] = []
        self.packings: dict[tuple[Buffer, Hashable], Packing] = {}
        self.packed_inputs: list[Buffer] = []  # beside the kept ones, they keep their packed forms

        self.words: list[Any] = []  # with a Buffer where its number will be
        self.records: list[tuple[int, int, int]] = []  # a kernel, and its range of words
        self.sites: list[Site] = []  # for each record
        self.host_steps: dict[int, HostStep] = {}
        self.successions: list[tuple[Buffer, Buffer, int]] = []  # old, new, and the op's end
        self.algorithm: str | None = None  # of the latest product, for the profiler
        self.multiplications: int | None = None

        self.site: Site
        self._overwritten: list[tuple[Buffer, Buffer]] = []
        self._copies: dict[tuple[View, Order | None], View] = {}

    # Memory

    def input(self, spec: Spec, strides: Shape, source: Source = Source.GIVEN) -> View:
        self.inputs.append(Buffer(source, spec.dtype, spec.shape, strides))
        return self.inputs[-1].view()

    def empty(self, shape: Shape, order: Order | None = None, dtype: DType = float32) -> View:
        return Buffer(Source.ARENA, dtype, shape, dense_strides(shape, order)).view()

    def result(
        self,
        order: Order | None = None,
        *,
        index: int = 0,
        over: View | None = None,
        may_have_gaps: bool = False,
    ) -> View:
        """Room for a result of the present op.

        over: an operand whose place it may take, if nothing reads that later.
        may_have_gaps: it may be some of the channels of a larger image.
        """
        shape, dtype, _ = self.site.specs[index]
        result = self.empty(shape, order, dtype)
        if self.site.place and may_have_gaps and result.is_dense(channels_last(len(shape))):
            return self.site.place()
        if over is not None and self._fills_its_buffer(over, result, order):
            if over.buffer.is_donated:
                return over
            self._overwritten.append((over.buffer, result.buffer))
        return result

    def _fills_its_buffer(self, old: View, new: View, order: Order | None) -> bool:
        buffer = old.buffer
        is_alone = sum(each.buffer is buffer for each in self.site.operands) == 1
        is_alike = old.spec == new.spec and old.is_dense(order)
        return is_alone and is_alike and old.offset == 0 and buffer.size == new.buffer.size

    def packed(self, weight: View, size: int, pack: Callable[[Launches, View], View]) -> View:
        """`pack(self, weight)`, of `size` floats. For a weight that is kept, it is kept too."""
        buffer = weight.buffer
        if not weight.is_whole or (
            buffer.source != Source.KEPT and buffer not in self.packed_inputs
        ):
            return pack(self, weight)
        packing = Packing(buffer, pack, Buffer(buffer.source, float32, (size,), (1,)))
        return self.packings.setdefault((buffer, pack), packing).packed.view()

    # Layouts

    def copy(self, source: View, target: View) -> View:
        self.add("copy", source.broadcast_to(target.shape), target)
        return target

    def filled(self, value: float, shape: Shape = (), dtype: DType = float32) -> View:
        """One element, stretched."""
        self.add("count", element := self.empty((), dtype=dtype), value, 0)
        return element.broadcast_to(shape)

    def dense(self, view: View, order: Order | None = None) -> View:
        """`view`, or a copy that all its readers share."""
        if view.is_dense(order):
            return view
        if (view, order) not in self._copies:
            self._copies[view, order] = self.copy(view, self.empty(view.shape, order, view.dtype))
        return self._copies[view, order]

    def reshape(self, view: View, *shape: int) -> View:
        reshaped = view.reshaped(shape) or self.dense(view).reshaped(shape)
        if reshaped is None:
            raise ValueError(f"{view.shape} cannot take the shape {shape}")
        return reshaped

    def images(self, view: View) -> View:
        """(batch, channels, height, width) with adjacent channels, and any other strides."""
        if not view.is_adjacent_along(1):
            view = self.dense(view, channels_last(view.ndim))
        return view.planar()

    def rows(self, view: View, count: int, length: int) -> View:
        """`view` as a matrix with adjacent columns."""
        matrix = view.reshaped((count, length))
        if matrix is None or not matrix.is_adjacent_along(1):
            matrix = self.reshape(self.dense(view), count, length)
        return matrix

    # Records

    def add(self, kernel: str, *arguments: Any) -> None:
        """Launch the WG_KERNEL of this name. Tuples and lists stand for their items."""
        self._record(_native.KERNELS[kernel], arguments)

    def call(self, function: Callable[..., None], *operands: View) -> None:
        """Have Python call `function(*arrays)`, which writes to some of them. For rare cases."""
        self._host_step(HostStep(operands, function=function))

    @contextmanager
    def only_if(self, flag: View, is_set: bool) -> Iterator[None]:
        """The block's launches run only if `flag` is as stated."""
        self._record(_SKIP, (flag, not is_set, 0))
        word, count, copies = len(self.words) - 1, len(self.records), self._copies.copy()
        yield
        self.words[word], self._copies = len(self.records) - count, copies

    def choose(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function` of numbers. The launches serve only sizes for which it gives the same."""
        if not any(names_in(arguments)):
            return function(*arguments)
        choice = function(*self.assumptions.example.of(arguments))
        return self.choices.setdefault((function, arguments), choice)

    def step(self, site: Site) -> Sequence[View]:
        """Record an op, as launches if it has kernels for these operands and else for Python."""
        self.site, (op, operands, attrs, specs, *_) = site, site
        is_served = is_native(op, [each.spec for each in operands], attrs)
        if is_served and not RECORDERS[op].takes_empty:
            if not any(all(spec.shape) for spec in specs):
                return [self.result(index=index) for index in range(len(specs))]
            is_served = all(all(v.shape) for v in operands) and all(all(s.shape) for s in specs)
        if not is_served:
            results = [_host_result(spec, operands) for spec in specs]
            self._host_step(HostStep(operands, results))
            return results
        made = RECORDERS[op].record(self, *operands, **attrs)
        while self._overwritten:
            self.successions.append((*self._overwritten.pop(), len(self.records)))
        return [made] if isinstance(made, View) else made

    def apply(self, op: Op, /, *operands: View, **attrs: Any) -> View:
        """`step`, for a part of the present op."""
        specs, outer = op.output_specs([each.spec for each in operands], attrs), self.site
        waiting, self._overwritten = self._overwritten, []
        listed = specs if isinstance(specs, list) else [specs]
        results = self.step(Site(op, operands, attrs, listed, outer.node))
        self.site, self._overwritten = outer, waiting
        return results[0]

    def _host_step(self, step: HostStep) -> None:
        self.host_steps[len(self.records)] = step
        for view in (*step.operands, *step.results):
            self._use(view.buffer)
        self._record(HOST_STEP, ())

    def _record(self, kernel: int, arguments: Sequence[Any]) -> None:
        begin = len(self.words)
        self._encode(arguments)
        self.records.append((kernel, begin, len(self.words)))
        self.sites.append(self.site)

    def _use(self, buffer: Buffer) -> None:
        buffer.last = len(self.records)
        if buffer.first < 0:
            buffer.first = buffer.last

    def _encode(self, arguments: Sequence[Any]) -> None:
        words = self.words
        for each in arguments:
            if isinstance(each, View):
                buffer, shape, strides, offset = each
                self._use(buffer)
                words += _VIEW, buffer, offset, len(shape), *shape, *strides
            elif isinstance(each, int | Dim):
                words += _INTEGER, each * 1
            elif isinstance(each, tuple | list):
                self._encode(each)
            elif each is None:
                words.append(_ABSENT)
            else:
                words += _REAL, *struct.unpack("q", struct.pack("d", each))


def _host_result(spec: Spec, operands: Sequence[View]) -> View:
    """In the order that NumPy is likely to give it. Any other is copied."""
    alike = [each for each in operands[:1] if each.ndim == spec.ndim]
    strides = dense_strides(spec.shape, order_of(*alike) if alike else None)
    return Buffer(Source.HOST, spec.dtype, spec.shape, strides).view()
