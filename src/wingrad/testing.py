"""Comparing tensors in tests."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from wingrad import pytorch
from wingrad.errors import ArgumentError
from wingrad.ops.exchange import as_tensor

__all__ = ["assert_close"]

# PyTorch's, as (rtol, atol). Integers must be equal.
_TOLERANCES = {"float16": (1e-3, 1e-5), "float32": (1.3e-6, 1e-5), "float64": (1e-7, 1e-7)}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    msg: str | None = None,
) -> None:
    """Raise AssertionError unless two tensors, or two dicts or sequences of them, nearly agree."""
    if (rtol is None) != (atol is None):
        raise ArgumentError("give both rtol and atol, or neither")

    def require_equal(what: str, first: object, second: object, path: str) -> None:
        if first != second:
            raise AssertionError(msg or f"the {what} of actual{path} is {first}, not {second}")

    def compare(first: Any, second: Any, path: str) -> None:
        if isinstance(first, list | tuple) and isinstance(second, list | tuple):
            first, second = dict(enumerate(first)), dict(enumerate(second))
        if isinstance(first, Mapping) and isinstance(second, Mapping):
            require_equal("set of keys", set(first), set(second), path)
            for key in first:
                compare(first[key], second[key], f"{path}[{key!r}]")
            return
        a, b = (as_tensor(np.array(x) if isinstance(x, float) else x) for x in (first, second))
        for what, is_checked in ("shape", True), ("dtype", check_dtype), ("device", check_device):
            if is_checked:
                require_equal(what, getattr(a, what), getattr(b, what), path)
        relative, absolute = max(_TOLERANCES.get(x.dtype.name, (0.0, 0.0)) for x in (a, b))
        np.testing.assert_allclose(
            a.numpy(force=True),
            b.numpy(force=True),
            rtol=relative if rtol is None else rtol,
            atol=absolute if atol is None else atol,
            equal_nan=equal_nan,
            err_msg=msg or f"in actual{path}",
        )

    compare(actual, expected, "")


pytorch.mirror(__name__)
