"""Running Wingrad's kernels on PyTorch's threads."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from wingrad.backends.cpu import _native


@cache
def _openmp() -> tuple[int, int] | None:
    """The addresses of two functions in the OpenMP runtime that PyTorch is linked to, if any."""
    library = ctypes.CDLL(torch._C.__file__)  # a search in it goes on through its dependencies
    parallel, thread_number = (
        ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value
        for name in ("GOMP_parallel", "omp_get_thread_num")
    )
    return (parallel, thread_number) if parallel and thread_number else None


@contextmanager
def pytorch_threads() -> Iterator[None]:
    """PyTorch's idle workers spin for milliseconds, so they get the work in place of Wingrad's."""
    try:
        if openmp := _openmp():
            _native.borrow_threads(*openmp, min(torch.get_num_threads(), _native.MOST_THREADS))
        yield
    finally:
        _native.borrow_threads(0, 0, 0)
