"""Version counters for layers, by which a traced function knows that it may skip their Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from inspect import isfunction
from operator import attrgetter, itemgetter
from types import ModuleType
from typing import Any, ClassVar
from weakref import ref

from wingrad.core.size import Size


class Revision:
    """Counts the changes to one layer's attributes, members and hooks."""

    count = 0
    latest: ClassVar[list[object]] = [None]  # another object after each change to any layer

    def __setattr__(self, name: str, value: int) -> None:
        super().__setattr__(name, value)
        self.latest[0] = object()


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


class Watched(ModuleType):
    """A Python module whose functions the layers call, and which programs patch."""

    revision = Revision()
    patches: ClassVar[dict[str, object]] = {}

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__all__:
            self.patches[name] = value
            self.revision.count += 1
        super().__setattr__(name, value)


def methods_of(kind: type) -> list[str]:
    """The names of the methods that a call of such a layer may run."""
    module = [base for base in kind.__mro__ if "_call_impl" in vars(base)][-1]
    own = [base for base in kind.__mro__ if base not in module.__mro__]
    names = {name for base in own for name, value in vars(base).items() if isfunction(value)}
    helpers = [name for name in names if name.startswith("_") and not name.endswith("__")]
    return ["__call__", "_call_impl", *helpers, *(names & {"forward"})]


class Stamp:
    """The present state of some layers. It does not keep them alive.

    A write to a layer's `__dict__` passes its counter by, so the attributes are compared too.
    """

    __slots__ = ("_code", "_counts", "_latest", "_layers", "_objects")

    def __init__(self, layers: Sequence[Any]) -> None:
        self._latest = Revision.latest[0]
        revisions = [Watched.revision, *(layer._revision for layer in layers)]
        self._counts = [(revision, revision.count) for revision in revisions]
        # The others only hold members, as the hundreds in an imported model do.
        callable_ = [layer for layer in layers if hasattr(layer, "forward")]
        readers = {kind: attrgetter(*methods_of(kind)) for kind in set(map(type, callable_))}
        self._code = [(kind, read, read(kind)) for kind, read in readers.items()]
        self._layers = []
        self._objects: list[tuple[ref[Any], str, int]] = []  # attributes that must not be held
        for layer in callable_:
            attributes = vars(layer)
            plain = [name for name, value in attributes.items() if _is_plain(value)]
            read = itemgetter("_revision", *plain)
            self._layers.append((ref(layer), type(layer), read, len(attributes), read(attributes)))
            self._objects += [
                (ref(layer), name, id(value))
                for name, value in attributes.items()
                if not (name in plain or isinstance(value, Registry | Revision | list | set))
            ]

    def holds(self) -> bool:
        if (latest := Revision.latest[0]) is not self._latest:
            if any(revision.count != count for revision, count in self._counts):
                return False
            self._latest = latest
        try:
            for reference, kind, read, size, values in self._layers:
                if type(layer := reference()) is not kind:
                    return False
                attributes = layer.__dict__
                if len(attributes) != size or read(attributes) != values:
                    return False
            for kind, read_code, code in self._code:
                if read_code(kind) != code:
                    return False
            return not self._objects or all(id(vars(a())[b]) == c for a, b, c in self._objects)
        except (AttributeError, KeyError):  # a method or an attribute is gone
            return False


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, Size):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)
