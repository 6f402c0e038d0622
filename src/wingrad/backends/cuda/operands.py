"""The operands of a generated kernel, and what their names mean in its C++.

an array            its element at the thread's position, with float16 widened to float
Out(array)          that element, to assign to
Cursor(array)       a pointer to that element, from which the thread may go its own way
Count(shape)        the position itself, counted row by row in `shape`
Table(array)        a pointer to the first element
an int or a float   an Index or a double
a Fault             where to `report` it

The first four broadcast together, and their common shape gives the positions.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wingrad.backends.cuda import layouts
from wingrad.backends.cuda.faults import Fault
from wingrad.backends.cuda.gpu import Argument, Gpu
from wingrad.backends.cuda.layouts import Layout, Strides
from wingrad.core.spec import Shape

if TYPE_CHECKING:
    from wingrad.backends.cuda.arrays import GpuArray


class Out(NamedTuple):
    array: GpuArray


class Cursor(NamedTuple):
    array: GpuArray


class Table(NamedTuple):
    array: GpuArray


class Count(NamedTuple):
    shape: Shape


if TYPE_CHECKING:
    Operand = GpuArray | Out | Cursor | Table | Count | Fault | int | float


class Parameter(NamedTuple):
    name: str
    role: str  # "in", "out", "moving" for a cursor or a count, or "fixed"
    type: str

    @property
    def declaration(self) -> str:
        """The plain name is left for the value at the thread's position."""
        if self.role == "fixed":
            return f"{self.type} {self.name}"
        return f"{self.type}{'' if self.role == 'moving' else '*'} {self.name}_start"


class Bound(NamedTuple):
    gpu: Gpu
    parameters: tuple[Parameter, ...]
    layouts: tuple[Layout, ...]  # of the parameters that are not fixed
    arguments: list[Argument]


def bind(operands: dict[str, Operand]) -> Bound:
    """The first operand must have an array, whose GPU does the work."""
    first = next(iter(operands.values()))
    gpu: Gpu = getattr(first, "array", first).gpu  # type: ignore[union-attr]
    parameters, walked = [], []
    arguments: list[Argument] = []
    for name, operand in operands.items():
        argument: Argument
        if isinstance(operand, float):
            role, kind, argument = "fixed", "double", float(operand)
        elif isinstance(operand, int):
            role, kind, argument = "fixed", "Index", (operand + 2**63) % 2**64 - 2**63
        elif isinstance(operand, Fault):
            role, kind, argument = "fixed", "int64*", gpu.place_for(operand)
        elif isinstance(operand, Count):
            role, kind, argument = "moving", "Index", 0
            walked.append(layouts.dense(operand.shape))
        elif isinstance(operand, Table):
            role, kind, argument = "fixed", f"{operand.array.type}*", operand.array.address
        else:
            array = operand.array if isinstance(operand, Out | Cursor) else operand
            role, kind, argument = "in" if array is operand else "out", array.type, array.address
            if isinstance(operand, Cursor):
                role, kind = "moving", f"{kind}*"
            walked.append(array.layout)
        parameters.append(Parameter(name, role, kind))
        arguments.append(argument)
    return Bound(gpu, tuple(parameters), tuple(walked), arguments)


def in_step(walked: tuple[Layout, ...]) -> tuple[Shape, list[Strides]]:
    """The common shape, and the strides of each operand in it."""
    shape = np.broadcast_shapes(*(layout.shape for layout in walked))
    return shape, [layouts.stretched(layout, shape).strides for layout in walked]


def walked_of(parameters: tuple[Parameter, ...]) -> list[Parameter]:
    return [parameter for parameter in parameters if parameter.role != "fixed"]
