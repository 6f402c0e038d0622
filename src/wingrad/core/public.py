"""The types, constants, switches and errors that users find as `wg.<name>`."""

from math import e, inf, nan, pi

from wingrad.core.device import Device
from wingrad.core.dtype import (
    DType,
    bfloat16,
    bool_,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    uint8,
    uint16,
    uint32,
    uint64,
)
from wingrad.core.formats import Layout, MemoryFormat
from wingrad.core.mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from wingrad.core.precision import (
    conv_algorithm,
    get_float32_matmul_precision,
    set_float32_matmul_precision,
)
from wingrad.core.size import Size
from wingrad.core.tensor import Tensor
from wingrad.errors import (
    ArgumentError,
    AutogradError,
    DeviceError,
    DistributedError,
    DTypeError,
    FileError,
    GraphError,
    IndexingError,
    MissingDependencyError,
    OutOfMemoryError,
    ShapeError,
    TrainingError,
    WingradError,
    WriteError,
)

__all__ = [
    "ArgumentError",
    "AutogradError",
    "DTypeError",
    "DeviceError",
    "DistributedError",
    "FileError",
    "GraphError",
    "IndexingError",
    "MissingDependencyError",
    "OutOfMemoryError",
    "ShapeError",
    "Size",
    "Tensor",
    "TrainingError",
    "WingradError",
    "WriteError",
    "bfloat16",
    "bool",
    "channels_last",
    "channels_last_3d",
    "contiguous_format",
    "conv_algorithm",
    "device",
    "double",
    "dtype",
    "e",
    "enable_grad",
    "float",
    "float16",
    "float32",
    "float64",
    "get_float32_matmul_precision",
    "half",
    "inf",
    "inference_mode",
    "int",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_grad_enabled",
    "layout",
    "legacy_contiguous_format",
    "long",
    "memory_format",
    "nan",
    "newaxis",
    "no_grad",
    "pi",
    "preserve_format",
    "promote_types",
    "set_float32_matmul_precision",
    "set_grad_enabled",
    "short",
    "strided",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]

device = Device
dtype = DType
layout = Layout
memory_format = MemoryFormat

bool, half, float, double = bool_, float16, float32, float64
short, int, long = int16, int32, int64
contiguous_format, channels_last, channels_last_3d, preserve_format = MemoryFormat
legacy_contiguous_format, strided, newaxis = contiguous_format, Layout.strided, None
