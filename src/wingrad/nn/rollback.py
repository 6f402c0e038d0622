"""Putting a tree of modules back as it was, whatever their own loading code has done to it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from wingrad.core.revision import Registry
from wingrad.core.tensor import Tensor
from wingrad.core.views import restorer
from wingrad.graph.building.builder import same_objects
from wingrad.nn.state import extra_state_copy

if TYPE_CHECKING:
    from wingrad.nn.module import Module

_CONTAINERS = (dict, OrderedDict, Registry, list, set)


@contextmanager
def rollback_on_error(root: Module) -> Iterator[None]:
    """If the block raises, restore each module's attributes, tensors and extra state."""
    modules = list(root.modules())
    extra_states = []
    for module in modules:
        if module._overrides("get_extra_state") and module._overrides("set_extra_state"):
            with suppress(Exception):  # a module may have none until it is loaded
                extra_states.append((module, extra_state_copy(module.get_extra_state())))
    found = _containers_and_tensors(map(vars, modules))
    restorers = [restorer(each) for each in found if isinstance(each, Tensor)]
    contents = [(each, each.copy()) for each in found if not isinstance(each, Tensor)]
    try:
        yield
    except BaseException:
        try:
            for module, state in extra_states:
                module.set_extra_state(state)
        finally:
            _refill(contents)
            for restore in restorers:
                restore()
        raise


@contextmanager
def preserved(root: Module) -> Iterator[None]:
    """Undo what the block assigns to the modules' attributes, or puts in their containers."""
    found = _containers_and_tensors(map(vars, root.modules()))
    contents = [(each, each.copy()) for each in found if not isinstance(each, Tensor)]
    try:
        yield
    finally:
        _refill(contents)


def _refill(contents: Iterable[tuple[Any, Any]]) -> None:
    for container, items in contents:
        now, then = ([*c, *(c.values() if isinstance(c, dict) else ())] for c in (container, items))
        if not same_objects(now, then):
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(items)


def _containers_and_tensors(roots: Iterable[object]) -> list[Any]:
    found: dict[int, Any] = {}
    pending: list[Any] = list(roots)
    while pending:
        item = pending.pop()
        if isinstance(item, Tensor):
            found[id(item)] = item
        elif type(item) in _CONTAINERS and id(item) not in found:
            found[id(item)] = item
            pending.extend(item.values() if isinstance(item, dict) else item)
    return list(found.values())
