"""Version counters for layers, by which a traced function knows that it may skip their Python."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Sequence
from functools import wraps
from types import NoneType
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


_PLAIN = (int, float, str, NoneType)


class Stamp:
    """The present state of some layers. It does not keep them alive."""

    __slots__ = ("_forwards", "_layers")

    def __init__(self, layers: Sequence[Any]) -> None:
        self._layers = [
            (ref(each), each._revision, each._revision.count, len(vars(each)), _plain_items(each))
            for each in layers
        ]
        kinds = {*map(type, layers)}
        self._forwards = [(kind, kind.forward) for kind in kinds if hasattr(kind, "forward")]

    def holds(self) -> bool:
        for reference, revision, count, size, items in self._layers:
            if revision.count != count or (layer := reference()) is None:
                return False
            attributes = layer.__dict__  # a write to that passes the counter by
            if len(attributes) != size or not items <= attributes.items():
                return False
        for kind, forward in self._forwards:  # noqa: SIM110  # a generator would take longer
            if kind.forward is not forward:
                return False
        return True


def _plain_items(layer: Any) -> ItemsView[str, Any]:
    def is_plain(value: object) -> bool:
        return all(map(is_plain, value)) if type(value) is tuple else isinstance(value, _PLAIN)

    return {name: value for name, value in vars(layer).items() if is_plain(value)}.items()


class BuiltInTest:
    """Says whether a module is wholly Wingrad's, and looks again only once it has changed."""

    def __init__(self) -> None:
        self._known: tuple[Revision, Stamp, bool] | None = None

    def __call__(self, module: Any) -> bool:
        if not getattr(type(module), "_is_built_in", False):
            return False
        known = self._known
        if known is None or known[0] is not module._revision or not known[1].holds():
            stamp = Stamp([*module.modules()])
            known = self._known = module._revision, stamp, module._is_wholly_built_in()
        return known[2]

    def __reduce__(self) -> tuple[Any, ...]:
        return BuiltInTest, ()
