"""What a trace has assumed about the sizes of its inputs."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import torch

from wingrad.core.dim import deferred, is_assuming, known
from wingrad.core.spec import Shape
from wingrad.errors import GraphError
from wingrad.interop.converting.signature import Port

_NAME = re.compile(r"\bsize_\d+\b")


@dataclass(frozen=True)
class Guards:
    ports: tuple[Port, ...]
    conditions: tuple[str, ...]  # Python's expressions in the names of the ports' sizes

    def fault(self, shapes: Sequence[Shape]) -> str | None:
        """Why the trace does not serve inputs of these shapes, if it does not.

        A Dim passes wherever a size may vary.
        """
        return _fault(self, tuple(shapes))

    def hold_for(self, shapes: Sequence[Shape]) -> bool:
        """Where some sizes are Dims, the answer becomes a guard of what is being recorded."""
        sizes = [size for shape in shapes for size in shape]
        ranks = [len(port.shape) for port in self.ports]
        if is_assuming() and ranks == [*map(len, shapes)]:
            return bool(deferred(self._admit, *sizes))
        return self.fault(shapes) is None

    def _admit(self, *sizes: int) -> int:
        each = iter(sizes)
        return self.fault([tuple(islice(each, len(port.shape))) for port in self.ports]) is None

    def unchecked(self, shapes: Sequence[Shape]) -> list[str]:
        """The conditions that Dims leave open, but for those that only rule out empty tensors."""
        pairs = zip(self.ports, shapes, strict=True)
        named = (pair for port, shape in pairs for pair in zip(port.shape, shape, strict=True))
        sizes = {str(name): size for name, size in named}
        if not (dynamic := {name for name, size in sizes.items() if not known(size)}):
            return []
        asked = (each for each in self.conditions if "%" in each or not each.endswith(" != 0"))
        return [self.shown(x) for x in asked if _names(x) & dynamic and not _is_certain(x, sizes)]

    def shown(self, condition: str) -> str:
        places: dict[int | str, str] = {}
        for port in self.ports:
            for axis, size in enumerate(port.shape):
                places.setdefault(size, f"{port.name}.shape[{axis}]")
        return _NAME.sub(lambda match: places[match[0]], condition)


def _names(condition: str) -> set[str]:
    return set(_NAME.findall(condition))


def _holds(condition: str, sizes: dict[str, int]) -> bool:
    try:
        return bool(eval(condition, {"math": math, "torch": torch}, sizes))
    except ZeroDivisionError:
        return False


def _is_certain(condition: str, sizes: dict[str, int]) -> bool:
    """Dims say `==` only where it is certain, and refuse to be ordered."""
    try:
        return "!=" not in condition and "not" not in condition and _holds(condition, sizes)
    except (GraphError, TypeError):
        return False


@lru_cache(maxsize=256)
def _fault(guards: Guards, shapes: tuple[Shape, ...]) -> str | None:
    sizes: dict[str, int] = {}
    for port, shape in zip(guards.ports, shapes, strict=True):
        if len(shape) != len(port.shape):
            return f"{port.name} must have {len(port.shape)} dimensions"
        for axis, (own, size) in enumerate(zip(port.shape, shape, strict=True)):
            if isinstance(own, str) and not known(size):
                continue
            if (own if isinstance(own, int) else sizes.setdefault(own, size)) != size:
                return f"{port.name}.shape[{axis}] must be {guards.shown(str(own))}"
    settled = (each for each in guards.conditions if _names(each) <= sizes.keys())
    unmet = next((each for each in settled if not _holds(each, sizes)), None)
    return unmet and f"its trace holds only where {guards.shown(unmet)}"


def size_name(number: int) -> str:
    return f"size_{number}"
