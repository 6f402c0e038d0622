"""Cases with smaller arrays and plainer numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from wingrad.check.case import Case, attributes, edited
from wingrad.check.oracle import Oracle
from wingrad.check.shrink.settings import lowered
from wingrad.core.op import Array

_Axis = tuple[str, int]

_BY_AXIS = ("dilations", "kernel_shape", "output_padding", "pads", "strides")
_FEW = 8  # numbers, which are then simplified one by one
_MOST_PAIRED = 8
_VECTOR = 16  # floats, beyond whose multiples a kernel has a tail


def _is_setting(case: Case, name: str) -> bool:
    """A shape, axes or indices."""
    return case.arrays[name].dtype.kind == "i" and all(n.input[:1] != [name] for n in case.nodes)


def _tied(axes: Sequence[_Axis]) -> Iterator[Sequence[_Axis]]:
    """Guesses at which axes of one length must shrink together. The oracle refuses the wrong."""
    count = len(axes)
    counts = (count, 1, count - 1, *((2, count - 2) if count <= _MOST_PAIRED else ()))
    for chosen in dict.fromkeys(n for n in counts if 0 < n <= count):
        yield from combinations(axes, chosen)


def _shorter(size: int) -> list[int]:
    nearer = [size - (size >> shift) for shift in range(1, size.bit_length())]
    same_tail = range(size % _VECTOR, 5 * _VECTOR, _VECTOR)
    return sorted(n for n in {1, 2, 3, size - 2, *nearer, *same_tail} if 0 < n < size)


def _cut(case: Case, axes: Sequence[_Axis], kept: slice) -> Case:
    arrays = dict(case.arrays)
    for name, axis in axes:
        arrays[name] = arrays[name][(slice(None),) * axis + (kept,)].copy()
    return case.with_arrays(arrays)


def _following(case: Case, old: int, new: int) -> Case:
    """With the shapes and the indices that the graph holds fitted to an axis' new length."""
    settings = {name: x for name, x in case.arrays.items() if _is_setting(case, name)}
    return case.with_arrays(
        {
            name: np.where(x == old, new, x.clip(-new, new - 1) if x.size > _FEW else x).astype(
                x.dtype
            )
            for name, x in settings.items()
        }
    )


def shorter_axes(case: Case, oracle: Oracle) -> Iterator[Case]:
    by_size: dict[int, list[_Axis]] = {}
    for name, x in case.arrays.items():
        for axis, size in enumerate(x.shape):
            by_size.setdefault(size, []).append((name, axis))
    for size in sorted(by_size, reverse=True):
        for new in _shorter(size):
            for axes in _tied(by_size[size]):
                yield (first := _cut(case, axes, slice(new)))
                yield _following(first, size, new)
                if new in (1, size - size // 2, size - 1):  # what fails may lie at the end
                    yield _cut(case, axes, slice(size - new, None))


def fewer_axes(case: Case, oracle: Oracle) -> Iterator[Case]:
    """Flat, or without an axis of length 1, counted from the end as broadcasting does."""
    data = {name: x for name, x in case.arrays.items() if not _is_setting(case, name)}
    rank = max((x.ndim for x in data.values()), default=0)
    if rank > 1:
        yield case.with_arrays({name: x.flatten() for name, x in data.items() if x.ndim})
    for axis in range(-rank, 0):
        full = {name: x for name, x in data.items() if x.ndim == rank}
        if any(x.shape[axis] != 1 for x in full.values()):
            continue
        nodes = []
        for node in case.nodes:
            lists = {name: x for name, x in attributes(node).items() if name in _BY_AXIS}
            spatial = max(rank - 2, 1)
            kept = {
                name: [n for i, n in enumerate(values) if i % spatial != axis % spatial] or None
                for name, values in lists.items()
            }
            nodes.append(edited(node, **kept))
        yield case.changed(nodes=nodes).with_arrays({n: x.squeeze(axis) for n, x in full.items()})
    for name, x in data.items():
        if x.shape[:1] == (1,):
            yield case.with_arrays({name: x.reshape(x.shape[1:])})


def _plainer(x: Array) -> Iterator[Array]:
    """The plainest first."""
    yield np.zeros_like(x)
    yield np.ones_like(x)
    if x.dtype.kind == "f":
        yield np.arange(1, x.size + 1).reshape(x.shape)
        yield np.sign(x)
        yield from (np.round(x.astype(np.float64), digits) for digits in (0, 1, 3))


def plainer_numbers(case: Case, oracle: Oracle) -> Iterator[Case]:
    for name, x in case.arrays.items():
        with np.errstate(all="ignore"):
            forms = [np.asarray(form).astype(x.dtype) for form in _plainer(x)]
        for form in forms:
            if np.array_equal(form, x, equal_nan=x.dtype.kind == "f"):
                break
            yield case.with_arrays({name: form})
        if x.dtype.kind in "iu" and x.size <= _FEW:
            for values in lowered(x.ravel().tolist(), 0):
                yield case.with_arrays({name: np.array(values, x.dtype).reshape(x.shape)})
