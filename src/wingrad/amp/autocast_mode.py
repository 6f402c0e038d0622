"""`autocast`, for the code that turns it off or asks about it. No op here changes its dtype."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any, Self

from wingrad import cuda
from wingrad.core.dtype import DType, float32
from wingrad.errors import ArgumentError, DTypeError


def can_enable(what: str, device_type: str) -> bool:
    if str(device_type).startswith("cuda") and not cuda.is_available():
        warnings.warn(f"{what} is for 'cuda', but there is no GPU; disabling it", stacklevel=3)
        return False
    return True


class autocast(ContextDecorator):  # noqa: N801
    """A block or a function that runs as it is written, as PyTorch's does when it is disabled.

    One for "cuda" disables itself where there is no GPU. Entering any other that is enabled raises.
    """

    def __init__(
        self,
        device_type: str,
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise DTypeError(f"autocast takes a string such as device.type, not {device_type!r}")
        self.device = device_type
        self._enabled = enabled and can_enable("autocast", device_type) and dtype is not float32

    def __enter__(self) -> Self:
        if self._enabled:
            raise ArgumentError(
                "an enabled autocast is not supported: pass enabled=False. For faster products "
                'with fewer bits, call wg.set_float32_matmul_precision("medium"), under which '
                "tensors stay float32 and need no GradScaler"
            )
        return self

    def __exit__(self, *_: object) -> None:
        pass


def is_autocast_available(device_type: str) -> bool:
    """False on every device, as `autocast` cannot be enabled."""
    return False


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Always False, so models take the path that they have for full precision."""
    return False


def get_autocast_dtype(device_type: str) -> DType:
    """Always float32, as `autocast` lowers nothing. PyTorch answers with a type of 16 bits."""
    return float32


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: DType | None = None
) -> Callable[..., Any]:
    """Decorates a `Function`'s `forward`. It acts only under autocast, so here it does nothing."""
    return fwd or (lambda function: function)


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Callable[..., Any]:
    """Decorates a `Function`'s `backward`. It acts only under autocast, so here it does nothing."""
    return bwd or (lambda function: function)
