"""Questions about a tensor's storage, and about the limits of a dtype."""

from __future__ import annotations

import numpy as np

from wingrad.core.device import CPU, Device
from wingrad.core.dtype import DType, Kind, bfloat16, float32
from wingrad.core.formats import Layout, MemoryFormat, lies_in
from wingrad.core.spec import canonical_axis
from wingrad.core.strides import spelt_out
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, DTypeError

__all__ = [
    "can_cast",
    "finfo",
    "get_default_device",
    "get_default_dtype",
    "get_device",
    "iinfo",
    "is_floating_point",
    "is_nonzero",
    "is_same_size",
    "is_signed",
    "numel",
    "set_default_dtype",
]


class finfo:  # noqa: N801
    """A floating-point dtype's `bits`, `eps`, `max`, `min`, `tiny` and `resolution`."""

    def __init__(self, type: DType = float32) -> None:
        type = getattr(type, "real", type)  # a complex dtype has the limits of its parts
        if not (isinstance(type, DType) and type.is_floating_point):
            raise DTypeError(f"finfo takes a floating-point dtype, not {type!r}; or use iinfo")
        # bfloat16 is float32 without the last 16 bits of the fraction.
        limits = np.finfo((float32 if type is bfloat16 else type).numpy)
        self.dtype, self.bits = type.name, 8 * type.itemsize
        self.eps = 2.0 ** (limits.bits - self.bits - limits.nmant)
        self.max = (2 - self.eps) * 2.0 ** (limits.maxexp - 1)
        self.min = -self.max
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.resolution = 10.0 ** -int(-np.log10(self.eps))

    def __repr__(self) -> str:
        return f"finfo(dtype={self.dtype}, eps={self.eps:g}, max={self.max:g}, tiny={self.tiny:g})"


class iinfo:  # noqa: N801
    """An integer dtype's `bits`, `max` and `min`."""

    def __init__(self, type: DType) -> None:
        if not (isinstance(type, DType) and type.kind is Kind.INTEGER):
            raise DTypeError(f"iinfo takes an integer dtype, not {type!r}; or use finfo")
        limits = np.iinfo(type.numpy)
        self.dtype, self.bits, self.min, self.max = type.name, limits.bits, limits.min, limits.max

    def __repr__(self) -> str:
        return f"iinfo(dtype={self.dtype}, min={self.min}, max={self.max})"


def get_default_dtype() -> DType:
    """The dtype of Python's floats and of new weights, which is always float32."""
    return float32


def set_default_dtype(d: DType) -> None:
    """Accepts only float32. For another dtype, pass `dtype=` or cast the model."""
    if d is not float32:
        raise ArgumentError(
            f"the default dtype is always float32; for {d!r}, pass dtype= or use model.to(dtype)"
        )


def get_default_device() -> Device:
    """Where tensors are made if no device is named, which is always the CPU."""
    return CPU


def can_cast(from_: DType, to: DType) -> bool:
    """Whether an in-place operation may write the first dtype into the second."""
    return from_.kind <= to.kind


@register_method("nelement")
def numel(input: Tensor) -> int:
    """The number of elements."""
    return input.numel()


def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is float16, float32 or float64."""
    return input.is_floating_point()


@register_method("get_device")
def get_device(input: Tensor) -> int:
    """The index of the tensor's GPU, or -1 on the CPU."""
    return -1 if input.device.index is None else input.device.index


@register_method("is_nonzero")
def is_nonzero(input: Tensor) -> bool:
    """`bool(input)`, for a tensor of one element."""
    return bool(input)


@register_method("is_same_size")
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the two have one shape."""
    return input.shape == other.shape


@register_method("is_signed")
def is_signed(input: Tensor) -> bool:
    """Whether the dtype holds negative numbers."""
    return input.dtype.is_signed


@register_method("is_contiguous")
def _is_contiguous(
    self: Tensor, memory_format: MemoryFormat = MemoryFormat.contiguous_format
) -> bool:
    """Whether `contiguous(memory_format=...)` would return the tensor itself."""
    return lies_in(memory_format, self._spec.shape, self._current()._strides)


@register_method("stride")
def _stride(self: Tensor, dim: int | None = None) -> tuple[int, ...] | int:
    """The steps between elements as PyTorch would lay them out, whatever the real memory is."""
    strides = spelt_out(self._spec.shape, self._current()._strides)
    return strides if dim is None else strides[canonical_axis(dim, self.ndim)]


@register_method("pin_memory")
def _pin_memory(self: Tensor) -> Tensor:
    """The tensor itself: a transfer to a GPU needs no preparation."""
    return self


@register_method("is_pinned")
def _is_pinned(self: Tensor) -> bool:
    """False: no tensor is in page-locked memory."""
    return False


register_method("ndimension")(Tensor.dim)

for _name, _read, _meaning in [
    ("layout", lambda x: Layout.strided, "Always `strided`."),
    ("is_cpu", lambda x: x.device == CPU, "Whether the tensor is in the host's memory."),
    ("itemsize", lambda x: x.dtype.itemsize, "The bytes of one element."),
    ("nbytes", lambda x: x._spec.nbytes, "The bytes of all elements."),
    ("retains_grad", lambda x: x._retainer is not None, "Whether `retain_grad` was called."),
    *(
        (f"is_{kind}", lambda x: False, f"False: there are no {kind} tensors.")
        for kind in ("meta", "mkldnn", "mps", "nested", "quantized", "sparse", "xpu")
    ),
]:
    setattr(Tensor, _name, property(_read, doc=_meaning))
