"""Element types and PyTorch's rules for promoting them."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NoReturn

import numpy as np

from wingrad.core.complexes import COMPLEX, Complex, RealOnlyError
from wingrad.core.dim import Dim
from wingrad.errors import DTypeError, type_name


class Kind(IntEnum):
    """Promotion never goes down this ladder."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2


_BY_NUMPY: dict[np.dtype[Any], DType] = {}


class DType:
    """An element type. There is one instance of each, so they compare by identity."""

    __slots__ = ("is_floating_point", "itemsize", "kind", "name", "numpy")

    def __init__(self, name: str, kind: Kind) -> None:
        if np.dtype(name) in _BY_NUMPY:
            raise DTypeError(f"element types cannot be made; use wg.{np.dtype(name)}")
        self.name = name
        self.kind = kind
        self.numpy: np.dtype[Any] = np.dtype(name)
        self.itemsize: int = self.numpy.itemsize
        self.is_floating_point = kind is Kind.FLOAT
        _BY_NUMPY[self.numpy] = self

    is_complex = False  # the dtypes of complex tensors are of another class

    @property
    def is_signed(self) -> bool:
        """Whether it holds negative numbers."""
        return self.is_floating_point or self.numpy.kind == "i"

    def __repr__(self) -> str:
        return f"wingrad.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


class _Bfloat16(DType):
    """Programs compare dtypes with it, and no tensor has it."""

    def __init__(self) -> None:
        self.name, self.kind, self.itemsize = "bfloat16", Kind.FLOAT, 2
        self.is_floating_point = True

    @property
    def numpy(self) -> NoReturn:  # type: ignore[override]
        raise DTypeError(
            "bfloat16 tensors are not supported; keep float32, and let products round their "
            'factors to bfloat16 with wg.set_float32_matmul_precision("medium")'
        )

    def __reduce__(self) -> str:  # type: ignore[override]
        return "bfloat16"


bfloat16 = _Bfloat16()
bool_ = DType("bool", Kind.BOOL)
uint8 = DType("uint8", Kind.INTEGER)
uint16 = DType("uint16", Kind.INTEGER)
uint32 = DType("uint32", Kind.INTEGER)
uint64 = DType("uint64", Kind.INTEGER)
int8 = DType("int8", Kind.INTEGER)
int16 = DType("int16", Kind.INTEGER)
int32 = DType("int32", Kind.INTEGER)
int64 = DType("int64", Kind.INTEGER)
float16 = DType("float16", Kind.FLOAT)
float32 = DType("float32", Kind.FLOAT)
float64 = DType("float64", Kind.FLOAT)

DEFAULT_OF_KIND = {Kind.BOOL: bool_, Kind.INTEGER: int64, Kind.FLOAT: float32}


def as_dtype(dtype: Any) -> DType:
    """The DType for a DType, a NumPy dtype or its name."""
    if isinstance(dtype, DType):
        return _BY_NUMPY[dtype.numpy] if dtype is bfloat16 else dtype
    try:
        return _BY_NUMPY[np.dtype(dtype).newbyteorder("=")]
    except (KeyError, TypeError):
        if isinstance(dtype, Complex):
            raise RealOnlyError("this function") from None
        names = ", ".join(known.name for known in _BY_NUMPY.values())
        raise DTypeError(f"the element type {dtype} is not supported; use one of {names}") from None


def promote_types(type1: DType, type2: DType) -> DType:
    """The type in which two tensors of equal standing are combined."""
    if type1 is type2:
        return type1
    if type1.kind != type2.kind:
        return type1 if type1.kind > type2.kind else type2
    promoted = as_dtype(np.promote_types(type1.numpy, type2.numpy))
    if promoted.kind != type1.kind:
        raise DTypeError(f"no integer type holds both {type1.name} and {type2.name}; cast one")
    return promoted


def kind_of_number(number: object) -> Kind:
    """Where a Python or NumPy scalar, or a Dim, stands on the promotion ladder."""
    if isinstance(number, float | np.floating):
        return Kind.FLOAT
    if isinstance(number, bool | np.bool_):
        return Kind.BOOL
    if isinstance(number, int | np.integer | Dim):
        return Kind.INTEGER
    if isinstance(number, COMPLEX):
        raise RealOnlyError("this function")
    raise DTypeError(f"expected a tensor or a number, not {type_name(number)}")
