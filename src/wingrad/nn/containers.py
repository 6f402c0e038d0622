"""Modules that only hold other modules or parameters."""

from __future__ import annotations

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Generic, Self, TypeVar, overload

from wingrad.core.tensor import Tensor
from wingrad.errors import IndexingError
from wingrad.nn.module import Module
from wingrad.nn.parameter import Parameter

_Item = TypeVar("_Item")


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
        number = len(self)
        while str(number) in self._members():  # a slice of a Sequential keeps its numbers
            number += 1
        self._put(str(number), item)
        return self

    def extend(self, items: Iterable[_Item]) -> Self:
        for item in list(items):
            self.append(item)
        return self

    def insert(self, index: int, item: _Item) -> Self:
        *items, checked = self.append(item)
        items.insert(index, checked)
        self._renumber(items)
        return self

    def pop(self, index: int = -1) -> _Item:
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
        self.register_parameter(name, item if isinstance(item, Parameter) else Parameter(item))

    def extra_repr(self) -> str:
        return "\n".join(f"({index}): {item._spec}" for index, item in enumerate(self))


_Named = Mapping[str, Module] | Iterable[tuple[str, Module]]


class ModuleDict(Module):
    """A dict whose modules are registered."""

    _modules: dict[str, Module]  # type: ignore[assignment]

    def __init__(self, modules: _Named | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)

    def __getitem__(self, key: str) -> Module:
        return self._modules[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        del self._modules[key]

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def keys(self) -> KeysView[str]:
        return self._modules.keys()

    def values(self) -> ValuesView[Module]:
        return self._modules.values()

    def items(self) -> ItemsView[str, Module]:
        return self._modules.items()

    def pop(self, key: str) -> Module:
        return self._modules.pop(key)

    def clear(self) -> None:
        self._modules.clear()

    def update(self, modules: _Named) -> None:
        for key, module in dict(modules).items():
            self[key] = module
