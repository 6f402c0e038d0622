"""Writing to a tensor: back through the ops that lead to it, into the cell that its views share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from wingrad.core.device import CPU, backend
from wingrad.core.dim import known
from wingrad.core.dispatch import apply
from wingrad.core.locks import write_lock
from wingrad.core.mode import Symbol, grad_mode, mode
from wingrad.core.op import Op
from wingrad.core.outdated import Outdated, outdated_error
from wingrad.core.storage import LEAST_DONATED, Storage, apart_from, storage_of
from wingrad.core.strides import overlaps
from wingrad.core.tensor import Tensor, placed, register_method, wrap
from wingrad.core.views import Alias, Cell, Limit, View, alias_of, follow, overwrite, path
from wingrad.errors import WriteError
from wingrad.ops.cast import REINTERPRET
from wingrad.ops.creation import arange, graph_of, zeros_like
from wingrad.ops.movement import EXPAND, PERMUTE, RESHAPE
from wingrad.ops.slicing import SLICE, SLICE_PUT
from wingrad.ops.taking import PUT, TAKE, Lookup

__all__: list[str] = []


def _unpermute(parent: Tensor, part: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    return apply(PERMUTE, part, axes=tuple(map(axes.index, range(len(axes)))))


def _unshape(parent: Tensor, part: Tensor, **_: Any) -> Tensor:
    return apply(RESHAPE, part, shape=parent.shape)


# For each op that makes a view: `parent`, once the view holds `part`.
_INVERSES: dict[Op, Callable[..., Tensor]] = {
    RESHAPE: _unshape,
    EXPAND: _unshape,  # one that repeats nothing
    PERMUTE: _unpermute,
    REINTERPRET: lambda parent, part, dtype: apply(REINTERPRET, part, dtype=parent.dtype),
    SLICE: lambda parent, part, key: apply(SLICE_PUT, parent, part, key=key),
    TAKE: lambda parent, part, *at, lookup: apply(
        PUT, parent, part, *at, lookup=lookup, reduce=None
    ),
}


def _may_repeat(step: View) -> bool:
    """Windows that overlap hold an element twice, and a copy that was not written must not win."""
    return step.op is TAKE and any(index.ndim for index in step.indices)


def scatter(whole: Tensor, steps: Sequence[View], value: Tensor) -> Tensor:
    """`whole`, with `value` in the place to which `steps` lead."""
    parents = [whole]
    for number, step in enumerate(steps):
        is_stretched = step.op is EXPAND and prod(step.attrs["shape"]) != parents[-1].numel()
        if is_stretched or (_may_repeat(step) and step is not steps[-1]):
            steps, value = steps[:number], _scatter_by_position(parents[-1], steps[number:], value)
            break
        if step is not steps[-1]:
            parents.append(step.of(parents[-1]))
    for step, parent in reversed(list(zip(steps, parents, strict=False))):
        value = _INVERSES[step.op](parent, value, *step.indices, **step.attrs)
    return value


def _scatter_by_position(whole: Tensor, steps: Sequence[View], value: Tensor) -> Tensor:
    """A repetition has no inverse, so this follows the elements' numbers through the steps."""
    if any(step.op is REINTERPRET for step in steps):
        raise WriteError("an expanded tensor cannot be written as another dtype; .clone() it first")
    with graph_of(whole):
        numbers = arange(whole.numel(), device=whole.device)
    positions = follow(apply(RESHAPE, numbers, shape=whole.shape), steps)
    flat = apply(RESHAPE, whole, shape=numbers.shape)
    return _unshape(whole, apply(PUT, flat, value, positions, lookup=Lookup((0,), 0), reduce=None))


@register_method("_assign")
def assign(self: Tensor, value: Tensor, *, may_overlap: bool = False) -> Tensor:
    """Every in-place operation ends here, or in `assign_part`. `value` has the spec of `self`."""
    tensor, value = self._current(), value._current()
    if isinstance(value._data, Symbol) and not isinstance(tensor._data, Symbol):
        self._require_recorded(value)
    if tensor._strides and not may_overlap:
        require_no_overlap(tensor.shape, tensor._strides)
    alias = tensor._alias
    if alias is not None and (alias.view or alias.base is not None or alias.limit):
        _write(tensor, alias, alias.view, value)
        return self
    is_taped = _require_writable(tensor, tensor, value)
    store(tensor, value._data)
    if is_taped:
        tensor._take_history(value)
        if mode.recorder is not None:
            mode.recorder.changed(tensor)
    return self


def assign_part(self: Tensor, steps: Sequence[tuple[Any, ...]], value: Tensor) -> None:
    """Write `value`, which may broadcast, to the part of `self` that ops select."""
    tensor, value = self._current(), value._current()
    self._require_recorded(value)
    alias = alias_of(tensor)
    view = alias.view
    for step in steps:
        view = View(view, *step)
    _write(tensor, alias, view, value)


def store(tensor: Tensor, data: Any) -> None:
    """Give `tensor` and all that shares its memory new values, unchecked and off the tape."""
    with write_lock:  # or another thread may give it a cell in between
        if (alias := tensor._alias) is None:
            tensor._data = data
    if alias is None:
        if mode.recorder is not None:
            mode.recorder.changed(tensor)
    elif alias.view is None:
        alias.cell.replace(data)
    else:
        _replace_part(alias.cell, alias.view, None, None, placed(data, tensor._spec))


def require_no_overlap(shape: tuple[int, ...], strides: tuple[int, ...] | None) -> None:
    if strides is not None and (overlaps(shape, strides) or _is_crowded(shape, strides)):
        raise WriteError(
            "several elements of this tensor are one place in memory, as after expand() or "
            "unfold(), so it cannot be written in place; .clone() it first"
        )


@lru_cache(maxsize=1024)
def _is_crowded(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether some of the innermost axes have more elements than they span places."""
    if not known(*shape) or 0 in shape:
        return False
    count = span = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        count, span = count * size, span + (size - 1) * stride
        if count > span:
            return True
    return False


def _require_writable(tensor: Tensor, base: Tensor, value: Tensor) -> bool:
    """Returns whether the write goes on the tape."""
    if type(tensor._data) is Outdated:
        raise outdated_error("write to")
    is_taped = mode.grad_enabled and (base._requires_grad or value._requires_grad)
    if is_taped and base._requires_grad and base._edge is None:
        raise WriteError(
            f"{'a' if base is tensor else 'a view of a'} leaf that requires a gradient cannot be "
            "written in place; write under wg.no_grad() or through .data"
        )
    limit = tensor._alias and tensor._alias.limit
    if limit and is_taped and limit is not Limit.FOREIGN:
        raise WriteError(f"a gradient cannot follow this write: the tensor is {limit.value}")
    return is_taped


def _foreign_storage(cell: Cell) -> Storage:
    storage = None if mode.recorder is not None else cell.unwatched_storage()
    if storage is None:
        raise WriteError(f"the tensor is {Limit.FOREIGN.value}")
    return storage


def _write_in_storage(cell: Cell, storage: Storage, view: View | None, value: Tensor) -> bool:
    """Write to the part alone, where it is a view for NumPy too."""
    part = follow(cell.whole(), path(view))._data
    if is_view := storage_of(part) is storage:
        np.copyto(part, value._data)
        cell.move(cell.data)
    return is_view


def _write(tensor: Tensor, alias: Alias, view: View | None, value: Tensor) -> None:
    base, base_view = alias.present_base(), alias.base_view
    if base is None:
        base, base_view = tensor, alias.view
    is_taped = _require_writable(tensor, base, value)
    if mode.recorder is not None and base is not tensor:
        mode.recorder.require_writable(base)
    if _is_there_already(value, base, view):
        return
    with write_lock:
        foreign = _foreign_storage(alias.cell) if alias.limit is Limit.FOREIGN else None
        if foreign and not is_taped and _write_in_storage(alias.cell, foreign, view, value):
            return
        if view is None:
            alias.cell.replace(value._data)
        else:
            value = _replace_part(alias.cell, view, base if is_taped else None, base_view, value)
        if foreign:
            np.copyto(foreign.memory, alias.cell.data)
            alias.cell.move(foreign.lend())
        if is_taped:
            base._take_history(value)
            if mode.recorder is not None:
                mode.recorder.changed(base)


def _is_there_already(value: Tensor, base: Tensor, view: View | None) -> bool:
    """Python runs `x[i] += y` as `t = x[i]; t += y; x[i] = t`."""
    alias = value._alias
    if not (alias and alias.view and view) or alias.limit or view.indices:
        return False
    is_same_step = alias.view.parent is view.parent and alias.view[1:3] == view[1:3]
    return is_same_step and alias.present_base() is base


def _replace_part(
    cell: Cell, view: View, base: Tensor | None, base_view: View | None, value: Tensor
) -> Tensor:
    """Returns a tensor with the history that `base` has after the write."""
    outer, inner = path(base_view), path(view, base_view)
    is_large = not isinstance(cell.data, Symbol) and prod(cell.spec.shape) >= LEAST_DONATED
    is_in_place = is_large and any(step.op in (SLICE, TAKE) for step in (*outer, *inner))
    if not (is_in_place or base is not None or value._requires_grad):
        cell.replace(scatter(cell.whole(), [*outer, *inner], value)._data)
        return value
    given = placed(value._data, value._spec)
    given._take_history(value)
    if is_in_place:
        given._data = apart_from(cell.data, given._data)
    written = wrap(None, value._spec)

    def compute(whole: Tensor) -> list[Any]:
        start = follow(whole, outer)._snapshot()
        if base is not None:
            start._take_history(base)
        with grad_mode(base is not None):
            written._take_history(part := scatter(start, inner, given))
        with grad_mode(False):
            if any(map(_may_repeat, outer)):
                data = scatter(whole, [*outer, *inner], given)._data
            else:
                data = scatter(whole, outer, part)._data
        return [whole._data if is_in_place and _is_all_of(data, whole._data) else data]

    if is_in_place:
        overwrite([cell], compute, may_copy=True)  # the first write of a loop pays for one copy
    else:
        cell.replace(*compute(cell.whole()))
    return written


def _is_all_of(array: Any, lease: Any) -> bool:
    """For an array of the lease's spec: undoing the steps has led back to the same layout."""
    axes = zip(lease.shape, array.strides, lease.strides, strict=True)
    return storage_of(array) is storage_of(lease) and all(n == 1 or a == b for n, a, b in axes)


def update(
    tensors: Sequence[Tensor], compute: Callable[..., Sequence[Tensor]], may_copy: bool = False
) -> None:
    """Write `compute(*tensors)` to `tensors`, off the tape. Large ones are donated to it."""
    is_large = mode.recorder is None and tensors[0].numel() >= LEAST_DONATED
    with grad_mode(False):
        if is_large and all(map(_is_whole_and_real, tensors)):
            cells = [alias_of(each).cell for each in tensors]
            overwrite(cells, lambda *old: [each._data for each in compute(*old)], may_copy)
        else:
            for tensor, result in zip(tensors, compute(*tensors), strict=True):
                tensor._assign(result)


def _is_whole_and_real(tensor: Tensor) -> bool:
    alias = tensor._alias
    return not (isinstance(tensor._data, Symbol) or (alias and (alias.view or alias.limit)))


def make_donatable(tensor: Tensor) -> Tensor:
    """Move a large tensor to memory of its own now, so that its first update needs no more."""
    if mode.recorder is None and _is_large_on_cpu(tensor):
        with write_lock:
            cell = alias_of(tensor).cell
            storage = storage_of(cell.data)
            if storage is None or not (storage.is_exclusive or storage.is_shared):
                cell.move(backend("cpu").optimizer.donatable_copy(cell.data))
    return tensor


def _is_large_on_cpu(tensor: Tensor) -> bool:
    is_large = tensor.numel() >= LEAST_DONATED and tensor.device == CPU
    return is_large and _is_whole_and_real(tensor)


def load(target: Tensor, value: Tensor) -> None:
    """Give `target` the values of `value`: in its memory, as views expect, if that can be done."""
    tensor = target._current()
    is_foreign = tensor._alias is not None and tensor._alias.limit is Limit.FOREIGN
    is_locked = is_foreign or overlaps(tensor.shape, tensor._strides)
    with grad_mode(False):
        if is_locked or type(tensor._data) is Outdated or tensor._spec != value._spec:
            target.data = value.clone()
        elif _is_large_on_cpu(tensor) and (own := storage_of(tensor._data)) and own.is_exclusive:
            assign_part(target, [(SLICE, {"key": ()})], value._snapshot())  # it stays donatable
        else:
            assign(target, value.clone())


def clear_grad(parameter: Tensor, set_to_none: bool) -> None:
    if set_to_none:
        parameter.grad = None
    elif (gradient := parameter.grad) is not None:
        if not gradient.is_leaf:
            gradient = parameter.grad = gradient.detach()
        load(gradient, zeros_like(gradient))
