"""Strided-batched matrix products by cuBLAS.

The library is called directly, because CuPy's wrapper refuses to run while a graph is captured.
"""

from __future__ import annotations

import ctypes
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

from wingrad.backends.cuda import driver, layouts
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.folds import SUM
from wingrad.backends.cuda.gpu import Gpu
from wingrad.backends.cuda.operands import Out
from wingrad.errors import DeviceError

# From cublas_api.h and library_types.h.
_AS_IT_IS, _TRANSPOSED = 0, 1
_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM = -1
_NO_SUMS_IN_FLOAT16 = 16

_WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends for Hopper, and more than older GPUs need
_LEAST_RUN = 256

_MATRICES = [c_void_p, c_int, c_int64, c_int64]  # address, type, leading dimension, batch stride
_SIGNATURES: dict[str, list[Any]] = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmStridedBatchedEx_64": [
        *(c_void_p, c_int, c_int, c_int64, c_int64, c_int64),
        *(c_void_p, *_MATRICES, *_MATRICES, c_void_p, *_MATRICES),
        *(c_int64, c_int, c_int),
    ],
}


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(driver.library_path("cublas"))
    library.cublasGetStatusString.restype = ctypes.c_char_p

    def check(status: Any, function: Any, _: object) -> Any:
        if status:
            reason = library.cublasGetStatusString(status).decode()
            raise DeviceError(f"{function.__name__} failed: {reason}")

    for name, types in _SIGNATURES.items():
        function = getattr(library, name)
        function.argtypes, function.errcheck = types, check
    return library


class _Handle:
    def __init__(self, gpu: Gpu) -> None:
        gpu.require_eager()
        self._pointer, self._stream = c_void_p(), None
        self._workspace = gpu.allocate(_WORKSPACE_BYTES)  # cuBLAS would allocate inside a graph
        _library().cublasCreate_v2(byref(self._pointer))
        _library().cublasSetMathMode(self._pointer, _NO_SUMS_IN_FLOAT16)

    def on(self, stream: Any) -> c_void_p:
        if stream is not self._stream:
            _library().cublasSetStream_v2(self._pointer, stream.ptr)  # this forgets the workspace
            _library().cublasSetWorkspace_v2(self._pointer, self._workspace.ptr, _WORKSPACE_BYTES)
            self._stream = stream
        return self._pointer


_handle_of = cache(_Handle)


def transposed(matrices: GpuArray) -> GpuArray:
    return matrices.transpose((0, 2, 1))


def _leading_dimension(matrices: GpuArray) -> int | None:
    """The distance between columns, if the matrices are column-major."""
    (batch, rows, columns), (between, down, across) = matrices.layout
    leading = across if columns > 1 else rows
    fits = (down == 1 or rows == 1) and leading >= rows and (between >= 0 or batch == 1)
    return leading if fits else None


def _as_factor(matrices: GpuArray) -> tuple[GpuArray, int, int]:
    if leading := _leading_dimension(matrices):
        return matrices, _AS_IT_IS, leading
    if leading := _leading_dimension(transposed(matrices)):
        return matrices, _TRANSPOSED, leading
    return _as_factor(matrices.copy())


def multiply(
    a: GpuArray, b: GpuArray, c: GpuArray, *, tf32: bool, accumulates: bool = False
) -> GpuArray:
    """`c = a @ b`, for (batch, rows, columns) of floats. `c` needs adjacent rows or columns."""
    if not (c.size and a.size):
        return c if accumulates else c.fill(0)
    result, leading = c, _leading_dimension(c)
    if leading is None:  # a row-major matrix is its transpose in column-major order
        a, b, c = transposed(b), transposed(a), transposed(c)
        leading = _leading_dimension(c)
    (a, form_a, leading_a), (b, form_b, leading_b) = _as_factor(a), _as_factor(b)
    (batch, rows, columns), depth, gpu = c.shape, a.shape[2], c.gpu
    number = c_double if c.type == "float64" else c_float
    compute = {"float64": _COMPUTE_64F, "float32": _COMPUTE_TF32 if tf32 else _COMPUTE_32F}

    def described(x: GpuArray, leading: int | None) -> tuple[int | None, ...]:
        return x.address, _DATA_TYPES[x.type], leading, x.strides[0] if batch > 1 else 0

    with gpu.lock, gpu.current():
        _library().cublasGemmStridedBatchedEx_64(
            *(_handle_of(gpu).on(gpu.stream), form_a, form_b, rows, columns, depth),
            *(byref(number(1)), *described(a, leading_a), *described(b, leading_b)),
            *(byref(number(accumulates)), *described(c, leading)),
            *(batch, compute.get(c.type, _COMPUTE_32F), _DEFAULT_ALGORITHM),
        )
    return result


def product(a: GpuArray, b: GpuArray, *, tf32: bool) -> GpuArray:
    return multiply(a, b, a.new(layouts.dense((*a.shape[:2], b.shape[2]))), tf32=tf32)


def runs_for(rows: int, first_columns: int, second_columns: int) -> int:
    """Into how many runs to cut a long sum, so that their results are smaller than its factors."""
    return max(rows // max(2 * min(first_columns, second_columns), _LEAST_RUN), 1)


def sum_over_rows(
    a: GpuArray, b: GpuArray, runs: int, earlier: GpuArray | None, *, tf32: bool
) -> GpuArray:
    """`earlier + aᵀ @ b`, where the rows are many, as in the gradient of a weight.

    One small product over all of them would leave most of the GPU idle, and its float32 sum would
    drift. So each run of rows is a product of its own, and those are added in float64.
    """
    (batch, rows, height), width = a.shape, b.shape[2]
    length = rows // runs
    whole = runs * length
    a_runs, b_runs = (x[:, :whole].reshape((batch * runs, length, x.shape[2])) for x in (a, b))
    shares = product(transposed(a_runs), b_runs, tf32=tf32).reshape((batch, runs, height, width))
    multiply(transposed(a[:, whole:]), b[:, whole:], shares[:, 0], tf32=tf32, accumulates=True)
    if earlier is None and runs == 1:
        return shares[:, 0]
    total = a.new(layouts.dense((batch, 1, height, width)))
    if earlier is None:
        SUM((1,), x=shares, y=Out(total))
    else:
        add = SUM._replace(finish="y = total + earlier;")
        add((1,), x=shares, y=Out(total), earlier=earlier[:, None])
    return total[:, 0]
