"""Modules that only hold other modules or parameters."""

from __future__ import annotations

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Generic, Self, TypeVar, overload

from wingrad.core.complexes import Complex, RealOnlyError
from wingrad.core.tensor import Tensor
from wingrad.errors import IndexingError
from wingrad.nn.module import Module
from wingrad.nn.parameter import Parameter

_Item = TypeVar("_Item")
_Named = Mapping[str, _Item] | Iterable[tuple[str, _Item]]


class _List(Module, Generic[_Item]):
    """A module whose members, in the order of their registration, act as a list."""

    _uncalled = ("_get_abs_string_index", "_get_item_by_idx")

    def _members(self) -> dict[str, Any]:
        return self._modules

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def _sliced(self, members: dict[str, Any]) -> Self:
        return type(self)().extend(members.values())

    def _name_at(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexingError(
                f"index {index} is out of range for a {type(self).__name__} of {len(self)}"
            )
        return list(self._members())[index]

    def _renumber(self, items: list[_Item]) -> None:
        self._members().clear()
        self.extend(items)

    def __len__(self) -> int:
        return len(self._members())

    def __iter__(self) -> Iterator[_Item]:
        return iter(self._members().values())

    @overload
    def __getitem__(self, index: int) -> _Item: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._sliced(dict(list(self._members().items())[index]))
        return self._members()[self._name_at(index)]

    def __setitem__(self, index: int, item: _Item) -> None:
        self._put(self._name_at(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __iadd__(self, items: Iterable[_Item]) -> Self:
        return self.extend(items)

    def __add__(self, items: Iterable[_Item]) -> Self:
        return type(self)().extend(self).extend(items)

    def append(self, item: _Item) -> Self:
        """Add a member at the end."""
        number = len(self)
        while str(number) in self._members():  # a slice of a Sequential keeps its numbers
            number += 1
        self._put(str(number), item)
        return self

    def extend(self, items: Iterable[_Item]) -> Self:
        """Add several members at the end."""
        for item in list(items):
            self.append(item)
        return self

    def insert(self, index: int, item: _Item) -> Self:
        """Add a member before `index`. All are numbered afresh."""
        *items, checked = self.append(item)
        items.insert(index, checked)
        self._renumber(items)
        return self

    def pop(self, index: int = -1) -> _Item:
        """Remove a member, and return it. The rest are numbered afresh."""
        item = self[index]
        del self[index]
        return item


class Sequential(_List[Module]):
    """Feeds each module's output to the next. Takes the modules, or one dict that names them."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        named = modules[0] if len(modules) == 1 else None
        for name, module in named.items() if isinstance(named, Mapping) else enumerate(modules):
            self._put(str(name), module)

    def _sliced(self, members: dict[str, Any]) -> Self:
        return type(self)(members)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List[Module]):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)


class ParameterList(_List[Tensor]):
    """A list whose tensors are registered as parameters."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def _members(self) -> dict[str, Any]:
        return self._parameters

    def _put(self, name: str, item: Any) -> None:
        self.register_parameter(name, _as_parameter(item))

    def extra_repr(self) -> str:
        return "\n".join(
            f"({index}): {item._spec}" for index, item in enumerate(self) if item is not None
        )


class _Dict(Module, Generic[_Item]):
    """A module whose members act as a dict."""

    def __init__(self, items: _Named[_Item] | None) -> None:
        super().__init__()
        self.update(() if items is None else items)

    def _members(self) -> dict[str, Any]:
        return self._modules

    def __getitem__(self, key: str) -> _Item:
        return self._members()[key]  # type: ignore[no-any-return]

    def __setitem__(self, key: str, item: Any) -> None:
        self.add_module(key, item)

    def __delitem__(self, key: str) -> None:
        del self._members()[key]

    def __len__(self) -> int:
        return len(self._members())

    def __iter__(self) -> Iterator[str]:
        return iter(self._members())

    def keys(self) -> KeysView[str]:
        """The members' names, in the order in which they were added."""
        return self._members().keys()

    def values(self) -> ValuesView[_Item]:
        """The members, in the order in which they were added."""
        return self._members().values()

    def items(self) -> ItemsView[str, _Item]:
        """The members, each with its name."""
        return self._members().items()

    def pop(self, key: str) -> _Item:
        """Remove a member, and return it."""
        return self._members().pop(key)  # type: ignore[no-any-return]

    def clear(self) -> None:
        """Remove all members."""
        self._members().clear()

    def update(self, modules: _Named[_Item]) -> None:
        """Add the members of a dict, or of pairs of a name and a member."""
        for key, item in dict(modules).items():
            self[key] = item


class ModuleDict(_Dict[Module]):
    """A dict whose modules are registered."""

    def __init__(self, modules: _Named[Module] | None = None) -> None:
        super().__init__(modules)


class ParameterDict(_Dict[Tensor]):
    """A dict whose tensors are registered as parameters."""

    _uncalled = ("_key_to_attr", "copy")

    def __init__(self, parameters: _Named[Tensor] | None = None) -> None:
        super().__init__(parameters)

    def update(self, parameters: _Named[Tensor]) -> None:
        """Add parameters. As in PyTorch, those of a plain dict are sorted by name first."""
        is_plain = type(parameters) is dict
        super().update(sorted(dict(parameters).items()) if is_plain else parameters)

    def _members(self) -> dict[str, Any]:
        return self._parameters

    def __setitem__(self, key: str, item: Any) -> None:
        self.register_parameter(key, _as_parameter(item))

    def get(self, key: str, default: Any = None) -> Any:
        """The parameter of that name, or `default`."""
        return self._parameters.get(key, default)

    def extra_repr(self) -> str:
        return "\n".join(f"({key}): {item._spec}" for key, item in self.items() if item is not None)


def _as_parameter(item: Tensor | None) -> Parameter | None:
    if isinstance(item, Complex):
        raise RealOnlyError("a list or dict of parameters")
    return item if isinstance(item, Parameter | None) else Parameter(item)
