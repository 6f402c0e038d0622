"""Version counters for layers, by which a traced function knows that it may skip their Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any
from weakref import ref


class Revision:
    """Counts the changes to one layer's attributes, members and hooks."""

    count = 0


def _counted(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def change(self: Registry, /, *args: Any, **kwargs: Any) -> Any:
        self.revision.count += 1
        return method(self, *args, **kwargs)

    return change


class Registry(dict[str, Any]):
    """A layer's parameters, buffers or children, which programs also edit directly."""

    revision = Revision()  # until its own is set, as while it is unpickled

    __setitem__, __delitem__ = _counted(dict.__setitem__), _counted(dict.__delitem__)
    __ior__, update = _counted(dict.__ior__), _counted(dict.update)
    pop, popitem = _counted(dict.pop), _counted(dict.popitem)
    clear, setdefault = _counted(dict.clear), _counted(dict.setdefault)

    @classmethod
    def of(cls, revision: Revision) -> Registry:
        registry = cls()
        registry.revision = revision
        return registry


class Stamp:
    """The present state of some layers. It does not keep them alive."""

    __slots__ = ("_forwards", "_layers", "_settings")

    def __init__(self, layers: Sequence[Any]) -> None:
        self._layers = [
            (ref(each), each._revision, each._revision.count, [*map(id, vars(each).values())])
            for each in layers
        ]
        # So that no other number or string takes the id of one of these.
        self._settings = [v for each in layers for v in vars(each).values() if _is_plain(v)]
        kinds = {*map(type, layers)}
        self._forwards = [(kind, kind.forward) for kind in kinds if hasattr(kind, "forward")]

    def holds(self) -> bool:
        for reference, revision, count, attributes in self._layers:
            if revision.count != count or (layer := reference()) is None:
                return False
            if [*map(id, layer.__dict__.values())] != attributes:  # which passes the counter by
                return False
        for kind, forward in self._forwards:  # noqa: SIM110  # a generator would take longer
            if kind.forward is not forward:
                return False
        return True


def _is_plain(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str)
