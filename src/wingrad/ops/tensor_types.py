"""PyTorch's classes that name a dtype and a kind of device, such as `LongTensor`."""

from __future__ import annotations

from typing import Any

from wingrad.core import dtype as dtypes
from wingrad.core.device import DeviceLike
from wingrad.core.dtype import DType
from wingrad.core.tensor import Tensor
from wingrad.ops.creation import from_data_or_size

_PREFIXES = {
    dtypes.bool_: "Bool",
    dtypes.uint8: "Byte",
    dtypes.int8: "Char",
    dtypes.int16: "Short",
    dtypes.int32: "Int",
    dtypes.int64: "Long",
    dtypes.float16: "Half",
    dtypes.float32: "Float",
    dtypes.float64: "Double",
}


class TensorType(type):
    """A class that stands for the tensors of one dtype on one kind of device."""

    dtype: DType
    device_type: str

    def __call__(cls, *data_or_size: Any, device: DeviceLike = None) -> Tensor:
        place = cls.device_type if device is None else device
        return from_data_or_size(data_or_size, cls.dtype, place)

    def __instancecheck__(cls, instance: object) -> bool:
        is_tensor = isinstance(instance, Tensor)
        return is_tensor and (instance.dtype, instance.device.type) == (cls.dtype, cls.device_type)  # type: ignore[attr-defined]


def type_name(dtype: DType, device_type: str) -> str:
    """As PyTorch spells it, since programs compare it with such text."""
    package = "torch" if device_type == "cpu" else f"torch.{device_type}"
    return f"{package}.{_PREFIXES.get(dtype, dtype.name.replace('uint', 'UInt'))}Tensor"


def _tensor_type(dtype: DType, device_type: str) -> TensorType:
    package, _, name = type_name(dtype, device_type).replace("torch", "wingrad").rpartition(".")
    place = "the CPU" if device_type == "cpu" else "a GPU"
    meaning = f"Makes {dtype.name} tensors on {place}, from data or sizes; also for `isinstance`."
    members = {"dtype": dtype, "device_type": device_type, "__module__": package}
    return TensorType(name, (), members | {"__doc__": meaning})


TENSOR_TYPES = {
    type_name(dtype, device_type): _tensor_type(dtype, device_type)
    for device_type in ("cpu", "cuda")
    for dtype in _PREFIXES
}
