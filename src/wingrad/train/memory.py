"""Having a callback start afresh for each run."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy, deepcopy
from typing import Any

from wingrad.train.callbacks import Callback

_ABSENT = Ellipsis  # which stays itself in a copy of a callback


def names_its_state(callback: Callback) -> bool:
    """An inherited `state_dict` knows nothing of what a subclass has added."""
    return "state_dict" in vars(type(callback))


@contextmanager
def afresh(callback: Callback) -> Iterator[None]:
    """Around a run. It first takes back what the callback's last run has done to it."""
    _undo(callback, *callback._last_run)
    own, state = vars(callback), {}
    with suppress(AttributeError):  # then it makes its state in `on_train_begin`, and so anew
        state = deepcopy(callback.state_dict())
    before = dict(own)
    containers = {
        name: copy(value)
        for name, value in before.items()
        if isinstance(value, list | dict | set | deque)
        and not any(value is given for given in callback._arguments)
    }
    try:
        yield
    finally:
        changes = {
            name: (containers.get(name, before.get(name, _ABSENT)), value)
            for name, value in own.items()
            if not names_its_state(callback)
            if before.get(name, _ABSENT) is not value or _has_changed(containers.get(name), value)
        }
        object.__setattr__(callback, "_last_run", (state, changes))


def _has_changed(earlier: Any, container: Any) -> bool:
    if earlier is None:
        return False
    old, new = ([*x, *(x.values() if isinstance(x, dict) else ())] for x in (earlier, container))
    return list(map(id, old)) != list(map(id, new))


def _undo(callback: Callback, state: dict[str, Any], changes: dict[str, tuple[Any, Any]]) -> None:
    """A container is replaced and not emptied, so whoever holds the last run's log keeps it."""
    own = vars(callback)
    for name, (old, new) in changes.items():
        if own.get(name, _ABSENT) is new:  # or the caller has set it since
            del own[name]
            own.update({} if old is _ABSENT else {name: old})
    if state:
        callback.load_state_dict(state)
