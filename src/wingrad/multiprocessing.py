"""Python's `multiprocessing`, under PyTorch's name. A tensor goes to another process as a copy."""

import multiprocessing
from typing import Any


def __getattr__(name: str) -> Any:
    if name in multiprocessing.__all__:
        return getattr(multiprocessing, name)
    raise AttributeError(
        f"module {__name__!r} has no attribute {name!r}: it has only Python's names, as processes "
        "share no tensors here; `wingrad distribute` starts ranks"
    )
