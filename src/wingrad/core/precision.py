"""How float32 products may be computed: by Winograd's algorithms, in TF32 or in bfloat16."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from wingrad.core.device import backend
from wingrad.core.op import plan
from wingrad.errors import ArgumentError

_PRECISIONS = ("highest", "high", "medium")
_precision = "highest"
_ALGORITHMS = ("auto", "direct", "winograd")
_algorithm = ContextVar("conv_algorithm", default="auto")


@contextmanager
def conv_algorithm(name: str) -> Iterator[None]:
    """Choose how convolutions called in this block, and later their gradients, are computed.

    "auto" follows a cost model. "winograd" uses Winograd's algorithm for every convolution that has
    a kernel for it. "direct" takes the plain sum of products, in matrix products too.

    ```python
    images, weight = wg.randn(1, 16, 14, 14), wg.randn(16, 16, 3, 3) / 12
    with wg.conv_algorithm("winograd"):
        fast = F.conv2d(images, weight)
    with wg.conv_algorithm("direct"):
        assert wg.allclose(fast, F.conv2d(images, weight), atol=1e-4)
    ```
    """
    if name not in _ALGORITHMS:
        raise ArgumentError(f"conv_algorithm must be one of {_ALGORITHMS}, not {name!r}")
    token = _algorithm.set(name)
    try:
        yield
    finally:
        _algorithm.reset(token)


def current_conv_algorithm() -> str:
    return _algorithm.get()


def set_float32_matmul_precision(precision: str) -> None:
    """Choose how float32 matrix products and convolutions are computed.

    "highest", the default, is strict float32. "high" and "medium" allow a GPU's tensor cores,
    whose TF32 keeps 10 of a factor's 23 bits. "medium" also lets a CPU with AVX-512 BF16 round the
    factors of large products to bfloat16, which keeps 7. Sums and results are always float32.

    ```python
    a, b = wg.randn(64, 256), wg.randn(256, 256)
    wg.set_float32_matmul_precision("medium")
    rounded = a @ b
    wg.set_float32_matmul_precision("highest")
    assert (rounded - a @ b).norm() < 0.01 * rounded.norm()
    ```
    """
    global _precision
    if precision not in _PRECISIONS:
        raise ArgumentError(f"the precision must be one of {_PRECISIONS}, not {precision!r}")
    _precision = precision
    backend("cpu").runtime.allow_bfloat16(precision == "medium")
    plan.cache_clear()


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` last chose."""
    """What `set_float32_matmul_precision` last chose; at first, "highest"."""
    return _precision


def allows_tf32() -> bool:
    return _precision != "highest"
