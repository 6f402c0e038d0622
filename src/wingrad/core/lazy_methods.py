"""Stand-ins for the Tensor methods that `import wingrad` does not load, or that Wingrad lacks.

`Tensor.__getattr__` would be shorter, but would slow every other attribute of a tensor down.
"""

from __future__ import annotations

from typing import Any

from wingrad import pytorch
from wingrad.importing import import_in_turn


class _LazyMethod:
    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, tensor: object, owner: type) -> Any:
        import_in_turn("wingrad.compositions")
        method = next(vars(kind)[self.name] for kind in owner.__mro__ if self.name in vars(kind))
        if method is self:
            raise AttributeError(pytorch.explanation("torch.Tensor", self.name), name=None)
        return method.__get__(tensor, owner)


class LazyMethods:
    """Tensor derives from this, so whatever it defines or is given comes first."""

    def __dir__(self) -> list[str]:
        return [
            name for name in super().__dir__() if hasattr(type(self), name) or name in vars(self)
        ]


for _name in pytorch.names_in("torch.Tensor"):
    setattr(LazyMethods, _name, _LazyMethod(_name))
