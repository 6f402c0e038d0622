"""Registering an op's native kernels, and running them for one op in eager mode."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from math import prod
from typing import Any, NamedTuple, TypeVar

from wingrad.backends.cpu.launches import RECORDERS, Launches, Packing, Recorder, Site, is_native
from wingrad.backends.cpu.routine import Routine, Sized
from wingrad.backends.cpu.views import Order, Source, View, dense_strides
from wingrad.core.dim import Sizes
from wingrad.core.dtype import as_dtype, float32
from wingrad.core.op import Array, Op
from wingrad.core.spec import Spec
from wingrad.core.storage import packed_weights
from wingrad.ops.cast import CLONE

_Record = TypeVar("_Record", bound=Callable[..., View | Sequence[View]])

SMALL = 8192  # where NumPy needs a single call, it is quicker up to this many elements
NEVER = 1 << 62
_MOST_LAYOUTS = 16


def are_floats(*specs: Spec, **_: Any) -> bool:
    return all(spec.dtype is float32 for spec in specs)


def always(*specs: Spec, **_: Any) -> bool:
    return True


def native(
    *ops: Op,
    accepts: Callable[..., bool] = are_floats,
    takes_empty: bool = False,
    eager_from: int = 0,
) -> Callable[[_Record], _Record]:
    """Register `record(launches, *views, **attrs)`, which returns the views of the results.

    accepts: `(*specs, **attrs)`, whose sizes may be Dims. The op's reference serves all else.
    takes_empty: whether `record` can do without its tensors having elements.
    eager_from: in eager mode, NumPy serves tensors with fewer elements than this.
    """

    def register(record: _Record) -> _Record:
        for op in ops:
            RECORDERS[op] = Recorder(record, accepts, takes_empty)
            if eager_from < NEVER:
                op.kernel("cpu")(partial(_eager_kernel, op, eager_from))
        return record

    return register


def _eager_kernel(op: Op, least: int, /, *specs: Spec, **attrs: Any) -> EagerKernel | None:
    if not is_native(op, specs, attrs):
        return None
    kernel = EagerKernel(op, specs, attrs)
    sizes = [prod(spec.shape) for spec in (*specs, *kernel.results)]
    return kernel if max(sizes) >= least and min(sizes) > 0 else None


class _Prepared(NamedTuple):
    routine: Routine
    sized: Sized
    packings: list[tuple[int, Packing]]  # each with the position of its weight


class EagerKernel:
    """An op at one signature. It records its launches once for each layout that it meets."""

    def __init__(self, op: Op, specs: Sequence[Spec], attrs: dict[str, Any]) -> None:
        self._op, self._specs, self._attrs = op, specs, attrs
        results = op.infer(*specs, **attrs)
        self._has_several = isinstance(results, list)
        self.results = results if isinstance(results, list) else [results]
        self._prepared: dict[Hashable, _Prepared] = {}

    def __call__(self, *arrays: Array, donated: tuple[int, ...] = ()) -> Any:
        """Results may take the places of the arrays at the positions in `donated`."""
        key = donated, *[array.strides for array in arrays]
        routine, sized, packings = self._prepared.get(key) or self._prepare(key, arrays, donated)
        packed = [_kept_in_its_storage(arrays[position], each) for position, each in packings]
        results = routine.run(routine.program, sized, (*arrays, *packed))
        if results is None:
            del self._prepared[key]
            return self(*[each if each.flags.aligned else each.copy("K") for each in arrays])
        return results if self._has_several else results[0]

    def _record(self, launches: Launches, views: Sequence[View]) -> Sequence[View]:
        if self._op.packs:
            launches.packed_inputs = [view.buffer for view in views[self._op.packs]]
        return launches.step(Site(self._op, views, self._attrs, self.results))

    def _prepare(self, key: Hashable, arrays: Sequence[Array], donated: Sequence[int]) -> _Prepared:
        launches = Launches()
        views = [
            launches.input(*pair) for pair in zip(self._specs, map(strides_of, arrays), strict=True)
        ]
        for position in donated:
            views[position].buffer.is_donated = True
        routine = Routine(launches, self._record(launches, views))
        sized = routine.at_sizes(Sizes())
        assert sized is not None
        packings = [(launches.inputs.index(each.weight), each) for each in routine.packings]
        if len(self._prepared) >= _MOST_LAYOUTS:
            self._prepared.clear()
        return self._prepared.setdefault(key, _Prepared(routine, sized, packings))

    @cached_property
    def _example(self) -> Launches:
        launches = Launches()
        views = [launches.input(each, dense_strides(each.shape)) for each in self._specs]
        if self._attrs.get("packs_once"):
            views[1].buffer.source = Source.KEPT
        self._record(launches, views)
        return launches

    @property
    def algorithm(self) -> str | None:
        return self._example.algorithm

    @property
    def multiplications(self) -> int | None:
        return self._example.multiplications


def strides_of(array: Array) -> tuple[int, ...]:
    return tuple([stride // array.itemsize for stride in array.strides])


def run_once(record: Callable[..., View], *arrays: Array, specs: Sequence[Spec]) -> Array:
    """`record(launches, *views)` on these arrays. For work that no op stands for."""
    arrays = tuple(each if each.flags.aligned else each.copy("K") for each in arrays)
    routine, sized = _routine_for(record, *zip(specs, map(strides_of, arrays), strict=True))
    results = routine.run(routine.program, sized, arrays)
    if results is None:  # it was recorded for another instruction set
        _routine_for.cache_clear()
        return run_once(record, *arrays, specs=specs)
    return results[0]


@lru_cache(maxsize=1024)
def _routine_for(record: Callable[..., View], *layouts: Any) -> tuple[Routine, Sized]:
    launches = Launches()
    views = [launches.input(*layout) for layout in layouts]
    launches.site = Site(CLONE, views[:1], {}, [views[0].spec])
    routine = Routine(launches, [record(launches, *views)])
    sized = routine.at_sizes(Sizes())
    assert sized is not None
    return routine, sized


@dataclass(frozen=True)
class _Copier:
    order: Order

    def __call__(self, launches: Launches, x: View) -> View:
        return launches.copy(x, launches.empty(x.shape, self.order, x.dtype))


def copied(array: Array, order: Order) -> Array:
    """A dense copy with its axes in this order, made on all threads."""
    return run_once(_Copier(order), array, specs=[Spec(array.shape, as_dtype(array.dtype))])


def in_order(array: Array, order: Order) -> Array:
    return array if array.transpose(order).flags.c_contiguous else copied(array, order)


def pack_weight(weight: Array, packing: Packing) -> Array:
    return run_once(packing.pack, weight, specs=[packing.weight.view().spec])


def _kept_in_its_storage(weight: Array, packing: Packing) -> Array:
    packed: Array = packed_weights(weight, packing.pack, partial(pack_weight, packing=packing))
    return packed
