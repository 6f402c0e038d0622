"""Whether a GPU may round the factors of float32 products to TF32."""

from wingrad.core.op import plan
from wingrad.errors import ArgumentError

_PRECISIONS = ("highest", "high", "medium")
_precision = "highest"


def set_float32_matmul_precision(precision: str) -> None:
    """Choose how a GPU computes float32 matrix products and convolutions.

    "highest", the default, is strict float32. "high" and "medium" allow tensor cores, whose TF32
    keeps 10 of a factor's 23 bits. The CPU always computes in float32.
    """
    global _precision
    if precision not in _PRECISIONS:
        raise ArgumentError(f"the precision must be one of {_PRECISIONS}, not {precision!r}")
    _precision = precision
    plan.cache_clear()


def get_float32_matmul_precision() -> str:
    return _precision


def allows_tf32() -> bool:
    return _precision != "highest"
