"""How layers make their parameters."""

from __future__ import annotations

from wingrad.core.device import Device
from wingrad.core.dtype import DType
from wingrad.core.spec import Shape
from wingrad.nn.parameter import Parameter
from wingrad.ops.creation import zeros

DeviceLike = Device | str | None


def blank(shape: Shape, device: DeviceLike, dtype: DType | None) -> Parameter:
    """A parameter for `reset_parameters` to fill."""
    return Parameter(zeros(shape, dtype=dtype, device=device))
