"""Putting a tree of modules back as it was, whatever their own loading code has done to it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from typing import TYPE_CHECKING, Any

from wingrad.core.tensor import Tensor
from wingrad.nn.state import extra_state_copy

if TYPE_CHECKING:
    from wingrad.nn.module import Module

_CONTAINERS = (dict, OrderedDict, list, set)


@contextmanager
def rollback_on_error(root: Module) -> Iterator[None]:
    """If the block raises, restore each module's attributes, tensors and extra state."""
    modules = list(root.modules())
    extra_states = []
    for module in modules:
        if module._overrides("get_extra_state") and module._overrides("set_extra_state"):
            with suppress(Exception):  # a module may have none until it is loaded
                extra_states.append((module, extra_state_copy(module.get_extra_state())))
    contents = [(each, copy(each)) for each in _containers(map(vars, modules))]
    try:
        yield
    except BaseException:
        try:
            for module, state in extra_states:
                module.set_extra_state(state)
        finally:
            for container, items in contents:
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(items)
        raise


def _containers(roots: Iterable[object]) -> Iterable[Any]:
    """Those within `roots`. A tensor's array never changes, so its attributes stand for it."""
    found: dict[int, Any] = {}
    pending: list[Any] = list(roots)
    while pending:
        item = pending.pop()
        if isinstance(item, Tensor):
            attributes = vars(item._current())
            found[id(attributes)] = attributes
        elif type(item) in _CONTAINERS and id(item) not in found:
            found[id(item)] = item
            pending.extend(item.values() if isinstance(item, dict) else item)
    return found.values()
