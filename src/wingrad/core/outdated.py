"""The values in an entry of `state_dict()` once its model has moved on.

PyTorch's entry would follow the model, while a program that keeps its best weights wants the old
values. Which is meant is clear for loading, saving, copying, printing and comparing; anything else
raises.
"""

from __future__ import annotations

from typing import Any

from wingrad.core.mode import Symbol
from wingrad.errors import WriteError


class Outdated(Symbol):
    __slots__ = ("data",)

    def __init__(self, data: Any) -> None:
        self.data = data  # an array, or a graph's value

    def read(self) -> Any:
        return self.data.read() if isinstance(self.data, Symbol) else self.data


def thawed(data: Any) -> Any:
    return data.data if type(data) is Outdated else data


def outdated_error(action: str) -> WriteError:
    return WriteError(
        f"cannot {action} an entry of state_dict() whose tensor has changed since: to keep the "
        "old values, .clone() the entry when it is taken; for the new ones, call state_dict() again"
    )
