"""A model's inputs and outputs as it declares them, and the checks of what it is given."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from onnx import ValueInfoProto

from wingrad.core.device import Device
from wingrad.core.dim import Sizes, differ, named_dim
from wingrad.core.dtype import DType, float16
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, ShapeError
from wingrad.onnx.tensors import stored_dtype
from wingrad.ops.creation import tensor


class Port(NamedTuple):
    """An input or an output. A size is a number, a name or None. The shape may be unknown."""

    name: str
    dtype: DType | None  # None for a sequence or an optional
    shape: tuple[int | str | None, ...] | None

    @classmethod
    def of(cls, value: ValueInfoProto) -> Port:
        declared = value.type.tensor_type
        if not declared.elem_type:
            return cls(value.name, None, None)
        sizes = tuple(
            dim.dim_value if dim.dim_value > 0 else dim.dim_param or None
            for dim in declared.shape.dim
        )
        return cls(
            value.name,
            stored_dtype(declared.elem_type),
            sizes if declared.HasField("shape") else None,
        )

    def __str__(self) -> str:
        shape = "" if self.shape is None else str(self.shape).replace("'", "")
        return f"{self.name!r}: {self.dtype.name if self.dtype else 'sequence'}{shape}"

    def take(self, given: Any, device: Device) -> Any:
        """`given` as the model works on it. The first size is left to `OnnxModule` to judge."""
        if self.dtype is None:
            if isinstance(given, list | tuple):
                return [self.take(item, device) for item in given]
            if given is None:
                return None
            value = given if isinstance(given, Tensor) else tensor(given, device=device)
            return value.float() if value.dtype is float16 else value
        value = given if isinstance(given, Tensor) else tensor(np.asarray(given), device=device)
        if value.dtype.kind > self.dtype.kind:
            raise DTypeError(f"the input {self} cannot take {value.dtype.name}; cast that first")
        if self.shape is not None and (
            value.ndim != len(self.shape) or any(map(_misfits, self.shape[1:], value.shape[1:]))
        ):
            raise ShapeError(f"the input {self} cannot take the shape {value.shape}")
        return value.float() if self.dtype is float16 else value.to(self.dtype)

    def free_shape(self, shape: Shape, sizes: Sizes) -> Shape:
        """`shape` with a Dim for each size that the model leaves open, which `sizes` then holds.

        A first size of 0 or 1 stays a number: it is most often a batch that never changes.
        """
        if self.shape is None or len(self.shape) != len(shape):
            return shape
        result = list(shape)
        for axis, (declared, size) in enumerate(zip(self.shape, shape, strict=True)):
            if (size > 1 or axis > 0) and not isinstance(declared, int):
                name = _identifier(declared or f"{self.name}_{axis}")
                while sizes.setdefault(name, size) != size:  # files use one name for several sizes
                    name += "'"
                result[axis] = named_dim(name)
        return tuple(result)

    def has_other_batch(self, value: Any) -> bool:
        """Whether the first size is fixed, and that of `value` is another or is dynamic."""
        declared = self.shape[0] if self.shape else None
        return isinstance(declared, int) and value.shape[0] != declared

    def give(self, value: Any, device: Device) -> Any:
        """A result in the declared type, and no view of anything that the model holds."""
        if isinstance(value, list):
            return [self.give(item, device) for item in value]
        if not isinstance(value, Tensor):
            return value
        return (value.half() if self.dtype is float16 else value.clone()).to(device)


@lru_cache(maxsize=1024)
def _identifier(name: str) -> str:
    """A name such as "past + 1" must not read as arithmetic."""
    return re.sub(r"\W+|^(?=\d)", "_", name)


def _misfits(declared: int | str | None, size: int) -> bool:
    return isinstance(declared, int) and differ(declared, size)
