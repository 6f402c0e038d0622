"""Launch records as a native program. C++ runs them, and Python only their rare host steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.launches import HostStep, Launches, Site
from wingrad.backends.cpu.views import Buffer, Source, View, order_of
from wingrad.core.device_array import as_array
from wingrad.core.dim import Dim, Sizes
from wingrad.core.observation import Observer
from wingrad.core.op import Array, Kernel, plan_of_node
from wingrad.core.storage import private, shared
from wingrad.errors import WingradError

Blame = Callable[[Any, WingradError], WingradError]  # adds a site's node to an error
_Reader = Callable[[_native.Run, Sequence[Array], Sequence[Array]], Array]  # given, kept arrays


class Sized(NamedTuple):
    """A routine at certain sizes."""

    native: _native.Sized
    sizes: Sizes
    outputs: list[_Reader]
    host_steps: dict[int, tuple[Kernel, list[_Reader]]]  # each once it has been reached


class Routine:
    """What `launches` has recorded for these outputs. Any number of threads may run it at once.

    `kept` and `given` are the buffers for which `bound_to` and `run` take arrays.
    """

    def __init__(
        self, launches: Launches, outputs: Sequence[View], blame: Blame | None = None
    ) -> None:
        self._outputs = [_own_block(launches, view) for view in outputs]
        self._sites, self._host_steps, self._blame = launches.sites, launches.host_steps, blame
        self._assumptions, self._choices = launches.assumptions, launches.choices
        self.packings = list(launches.packings.values())
        arrays = [*launches.inputs, *(each.packed for each in self.packings)]
        returned = {view.buffer for view in self._outputs}
        self.given = [each for each in arrays if each.source == Source.GIVEN]
        self.kept = [
            each
            for each in arrays
            if each.source == Source.KEPT and (each.last >= 0 or each in returned)
        ]
        self._dying = _dying_at(launches.host_steps, returned)
        self._numbers: dict[Buffer, int] = {}
        self._formulas: dict[Dim, int] = {}
        self._build = _native.active_build()
        self.program = self._compile(launches)

    @property
    def is_current(self) -> bool:
        """Whether the instruction set is the same as when it was recorded."""
        return self._build == _native.active_build()

    def _compile(self, launches: Launches) -> _native.Program:
        words, numbers, successors = launches.words, self._numbers, _successors(launches)
        steps = self._host_steps.values()
        used = [
            *self.given,
            *self.kept,
            *(word for word in words if type(word) is Buffer),
            *(view.buffer for step in steps for view in (*step.operands, *step.results)),
            *(view.buffer for view in self._outputs),
        ]
        buffers: list[tuple[int, int, int, int, int]] = []
        for buffer in dict.fromkeys(used):
            home = successors.get(buffer, buffer)
            if home not in numbers:
                numbers[home] = len(buffers)
                dtype = _native.TYPES[home.dtype.name]
                buffers.append((int(home.source), dtype, len(words), home.first, home.last))
                is_array = home.source > Source.OUTPUT
                words += (len(home.shape), *home.shape, *home.strides) if is_array else [home.size]
            numbers[buffer] = numbers[home]
        patches = []
        for at, word in enumerate(words):
            if type(word) is Buffer:
                words[at] = numbers[word]
            elif type(word) is Dim:
                patches.append((at, self._formulas.setdefault(word, len(self._formulas))))
                words[at] = 0
        return _native.Program(words, patches, launches.records, buffers)

    def at_sizes(self, sizes: Sizes) -> Sized | None:
        """None if the launches were recorded on an assumption that these sizes break."""
        if not self._assumptions.hold_for(sizes):
            return None
        for (function, arguments), choice in self._choices.items():
            if function(*sizes.of(arguments)) != choice:
                return None
        native = self.program.at_sizes([*map(sizes.of, self._formulas)])
        return Sized(native, sizes, [self._reader(view, sizes) for view in self._outputs], {})

    def run(
        self,
        program: _native.Program,
        sized: Sized,
        given: Sequence[Array],
        kept: Sequence[Array] = (),
        observer: Observer | None = None,
    ) -> list[Array] | None:
        """The outputs, or None if an array does not lie as recorded. `program` holds `kept`."""
        run = program.start(sized.native, given)
        if run is None:
            return None
        try:
            while run.advance(None) if observer is None else self._watch(run, sized, observer):
                if run.position - 1 in self._host_steps:
                    self._host_step(run, sized, (given, kept), observer)
        except (ValueError, WingradError) as error:
            raise self._explained(error, run, sized, (given, kept)) from None
        return [read(run, given, kept) for read in sized.outputs]

    def _watch(self, run: _native.Run, sized: Sized, observer: Observer) -> bool:
        seconds, began = np.zeros(2 * len(self._sites)), perf_counter()
        goes_on = run.advance(seconds)
        observer.launched(self._sites, sized.sizes, began, seconds)
        return goes_on

    def _reader(self, view: View, sizes: Sizes) -> _Reader:
        """An array from Python is passed on as the very object, which carries what is known."""
        buffer = view.buffer
        if buffer.source == Source.GIVEN and view.is_whole:
            return partial(_given, self.given.index(buffer))
        if buffer.source == Source.KEPT and view.is_whole:
            return partial(_kept, self.kept.index(buffer))
        layout = self._numbers[buffer], *sizes.of((view.offset, view.shape, view.strides))
        is_own = buffer.source in (Source.OUTPUT, Source.HOST)
        return partial(_own if is_own else _borrowed, layout)

    def _host_step(
        self, run: _native.Run, sized: Sized, arrays: tuple[Any, Any], observer: Observer | None
    ) -> None:
        index, sizes = run.position - 1, sized.sizes
        step, site = self._host_steps[index], self._sites[index]
        if index not in sized.host_steps:
            readers = [self._reader(view, sizes) for view in step.operands]
            sized.host_steps[index] = step.function or _kernel_of(site, sizes), readers
        kernel, readers = sized.host_steps[index]
        operands = [read(run, *arrays) for read in readers]
        if observer is None:
            results = kernel(*operands)
        else:
            results = observer.op(site.node, kernel, operands, sizes)
        listed = results if isinstance(results, list | tuple) else [results]
        for view, result in zip(step.results, listed, strict=False):
            number = self._numbers[view.buffer]
            if not run.bind(number, private(as_array(result))):
                run.bind(number, laid_out(result, order_of(view)))
        for buffer in self._dying[index]:
            run.bind(self._numbers[buffer], None)

    def _explained(
        self, error: Exception, run: _native.Run, sized: Sized, arrays: tuple[Any, Any]
    ) -> Exception:
        """A native kernel only refuses. The op's shape rule or its reference can say why."""
        index, sizes = run.position - 1, sized.sizes
        site = self._sites[index]
        if index not in self._host_steps:
            try:
                attrs = {name: sizes.of(value) for name, value in site.attrs.items()}
                site.op.output_specs([sizes.of(view.spec) for view in site.operands], attrs)
                readable = all(view.buffer in self._numbers for view in site.operands)
                if readable:
                    operands = [self._reader(view, sizes)(run, *arrays) for view in site.operands]
                    site.op.reference(*operands, **attrs)
            except WingradError as reason:
                error = reason
        if self._blame and isinstance(error, WingradError):
            return self._blame(site.node, error)
        return error


def _given(position: int, run: _native.Run, given: Sequence[Array], kept: Any) -> Array:
    return given[position]


def _kept(position: int, run: _native.Run, given: Any, kept: Sequence[Array]) -> Array:
    return kept[position]


def _own(layout: tuple[Any, ...], run: _native.Run, given: Any, kept: Any) -> Array:
    return run.array(*layout)


def _borrowed(layout: tuple[Any, ...], run: _native.Run, given: Any, kept: Any) -> Array:
    return shared(run.array(*layout))  # later launches write there again


def laid_out(array: Array, order: Sequence[int]) -> Array:
    """A dense, aligned copy with its axes in this order."""
    return np.asarray(array).transpose(order).copy(order="C").transpose(np.argsort(order))


def _kernel_of(site: Site, sizes: Sizes) -> Kernel:
    attrs = {name: sizes.of(value) for name, value in site.attrs.items()}
    kernel = plan_of_node(site.op, [sizes.of(view.spec) for view in site.operands], attrs).kernel
    return kernel or partial(site.op.reference, **attrs)


def _own_block(launches: Launches, view: View) -> View:
    """A result must not keep a larger buffer alive, nor show an array that may change."""
    buffer = view.buffer
    if buffer.source in (Source.KEPT, Source.GIVEN) and view.is_whole:
        return view
    pairs = zip(view.shape, view.strides, strict=True)
    distinct = view._replace(shape=tuple(1 if stride == 0 else size for size, stride in pairs))
    if buffer.source in (Source.KEPT, Source.GIVEN) or prod(distinct.shape) != buffer.size:
        copy = launches.empty(distinct.shape, order_of(distinct), view.dtype)
        view = launches.copy(distinct, copy).broadcast_to(view.shape)
    if view.buffer.source == Source.ARENA:
        view.buffer.source = Source.OUTPUT
    return view


def _successors(launches: Launches) -> dict[Buffer, Buffer]:
    """For each buffer that a result is written over, the last one that has its place."""
    following: dict[Buffer, Buffer] = {}
    for old, new, end in launches.successions:
        if old.source == Source.ARENA and 0 <= old.last < end:
            following[old], new.first = new, old.first
    for old, new in reversed(following.items()):
        following[old] = following.get(new, new)
    return following


def _dying_at(steps: dict[int, HostStep], returned: set[Buffer]) -> dict[int, list[Buffer]]:
    """The results of host steps that each host step can let go of."""
    dying: dict[int, list[Buffer]] = {}
    alive: list[Buffer] = []
    for index, step in steps.items():
        alive += [view.buffer for view in step.results if view.buffer not in returned]
        dying[index] = [buffer for buffer in alive if buffer.last <= index]
        alive = [buffer for buffer in alive if buffer.last > index]
    return dying
