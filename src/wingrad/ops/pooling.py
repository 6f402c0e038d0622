"""Maximum and average pooling. The ops take (batch, channels, ...) with any spatial rank."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np

from wingrad.core.dim import known
from wingrad.core.dispatch import apply
from wingrad.core.dtype import int64
from wingrad.core.op import Array, Call, Gradients, Op
from wingrad.core.spec import Shape, Spec, require_float
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.ops.resize import RESIZE, Sampling, adaptive_windows
from wingrad.ops.sizes import Sizes, as_size, below, size_per_axis
from wingrad.ops.windows import Window, average_divisors, output_shape, taps, without_overhang

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]

AdaptiveSizes = int | Sequence[int | None]  # None keeps a size


def _infer_max_pool(x: Spec, *, window: Window) -> Spec:
    if x.dtype.name == "bool":
        raise DTypeError("the input must hold numbers; use .float()")
    return x.with_shape(output_shape(window, x.shape))


def _lowest(x: Array, window: Window) -> Array:
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return np.full_like(x, lowest, shape=output_shape(window, x.shape))


def _max_pool(x: Array, *, window: Window) -> Array:
    result = _lowest(x, window)
    for outputs, inputs in taps(window, x.shape):
        np.maximum(result[outputs], x[inputs], out=result[outputs])
    return result


def _positions(sizes: Shape) -> Array:
    return np.arange(prod(sizes), dtype=np.int64).reshape(sizes)


def _max_pool_indices(x: Array, *, window: Window) -> Array:
    """As in PyTorch, the first maximum wins, or the last NaN. A window of padding alone has -1."""
    best, positions = _lowest(x, window), _positions(x.shape[-window.rank :])
    indices = np.full_like(best, -1, dtype=np.int64)
    for outputs, inputs in taps(window, x.shape):
        wins = (x[inputs] > best[outputs]) | np.isnan(x[inputs]) | (indices[outputs] < 0)
        np.copyto(best[outputs], x[inputs], where=wins)
        np.copyto(indices[outputs], positions[inputs], where=wins)
    return indices


def _infer_max_pool_grad(grad: Spec, x: Spec, *, window: Window) -> Spec:
    require_float(grad, x)
    return x


def _max_pool_grad(grad: Array, x: Array, *, window: Window) -> Array:
    indices, positions = _max_pool_indices(x, window=window), _positions(x.shape[-window.rank :])
    result = np.zeros_like(x)
    for outputs, inputs in taps(window, x.shape):
        result[inputs] += np.where(indices[outputs] == positions[inputs], grad[outputs], 0)
    return result


def _entries_at(x: Tensor, indices: Tensor) -> Tensor:
    """The entries that `indices` names in each flattened (batch, channel) plane."""
    return x.flatten(2).gather(2, indices.flatten(2)).reshape_as(indices)


def _max_pool_grad_gradient(call: Call, grad: Tensor, *, window: Window) -> Gradients:
    indices = apply(MAX_POOL_INDICES, call.inputs[1], window=window)
    return _entries_at(grad, indices.clamp(min=0)).masked_fill(indices < 0, 0), None


MAX_POOL = Op(
    "max_pool",
    _infer_max_pool,
    _max_pool,
    lambda call, grad, window: [apply(MAX_POOL_GRAD, grad, call.inputs[0], window=window)],
    keeps=(0,),
)
# It finds the maxima again, which costs less than keeping an int64 for every output.
MAX_POOL_GRAD: Op = Op(
    "max_pool_grad", _infer_max_pool_grad, _max_pool_grad, _max_pool_grad_gradient, keeps=(1,)
)
MAX_POOL_INDICES = Op(
    "max_pool_indices",
    lambda x, window: _infer_max_pool(x, window=window).with_dtype(int64),
    _max_pool_indices,
)


def _infer_avg_pool(x: Spec, *, window: Window, count_include_pad: bool) -> Spec:
    require_float(x)
    return x.with_shape(output_shape(window, x.shape))


def divisors(window: Window, shape: Shape, count_include_pad: bool) -> Array:
    sizes = enumerate(shape[-window.rank :])
    per_axis = (average_divisors(window, axis, size, count_include_pad) for axis, size in sizes)
    return reduce(np.multiply.outer, per_axis)


def _avg_pool(x: Array, *, window: Window, count_include_pad: bool) -> Array:
    total = np.zeros_like(x, dtype=np.float64, shape=output_shape(window, x.shape))
    for outputs, inputs in taps(window, x.shape):
        total[outputs] += x[inputs]
    total /= divisors(window, x.shape, count_include_pad)
    return total.astype(x.dtype, copy=False)


def _avg_pool_grad(
    grad: Array, *, input_shape: Shape, window: Window, count_include_pad: bool
) -> Array:
    shares = grad.astype(np.float64)
    shares /= divisors(window, input_shape, count_include_pad)
    result = np.zeros_like(shares, shape=input_shape)
    for outputs, inputs in taps(window, input_shape):
        result[inputs] += shares[outputs]
    return result.astype(grad.dtype, copy=False)


def _avg_pool_gradient(call: Call, grad: Tensor, **attrs: Any) -> Gradients:
    return [apply(AVG_POOL_GRAD, grad, input_shape=call.inputs[0].shape, **attrs)]


AVG_POOL = Op("avg_pool", _infer_avg_pool, _avg_pool, _avg_pool_gradient)
AVG_POOL_GRAD = Op(
    "avg_pool_grad",
    lambda grad, input_shape, **_: grad.with_shape(input_shape),
    _avg_pool_grad,
    lambda call, grad, input_shape, **attrs: [apply(AVG_POOL, grad, **attrs)],
)


def _infer_adaptive_max_indices(x: Spec, *, size: Shape) -> Spec:
    if any(below(length, 1) for length in x.shape[2:]):
        raise ShapeError(f"the pooled dimensions {x.shape[2:]} cannot be empty")
    return Spec(x.shape[:2] + size, int64, x.device)


def _adaptive_max_indices(x: Array, *, size: Shape) -> Array:
    positions = _positions(x.shape[2:])
    result = np.empty_like(x, dtype=np.int64, shape=x.shape[:2] + size)
    spans = (map(slice, *edges) for edges in map(adaptive_windows, x.shape[2:], size))
    for cell, region in zip(np.ndindex(size), product(*spans), strict=True):
        candidates = positions[region].ravel()
        entries = x[(slice(None), slice(None), *region)].reshape(*x.shape[:2], candidates.size)
        result[(..., *cell)] = candidates[entries.argmax(-1)]
    return result


ADAPTIVE_MAX_INDICES = Op(
    "adaptive_max_pool_indices", _infer_adaptive_max_indices, _adaptive_max_indices
)


def _with_batch(input: Tensor, rank: int) -> Tensor:
    if input.ndim not in (rank + 1, rank + 2):
        raise ShapeError(
            f"{rank}-D pooling takes (batch, channels) or (channels,) and {rank} further "
            f"dimensions, not {input._spec}"
        )
    return input if input.ndim == rank + 2 else input.unsqueeze(0)


def _batched_as(result: Tensor, input: Tensor) -> Tensor:
    """Undo `_with_batch`. The result is a tensor of its own, not a view."""
    return result if result.ndim == input.ndim else result.squeeze(0).clone()


def _pool(op: Op, input: Tensor, window: Window, **attrs: Any) -> Tensor:
    return _batched_as(apply(op, _with_batch(input, window.rank), window=window, **attrs), input)


def pooling_window(
    rank: int, kernel: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Window:
    kernel = size_per_axis("kernel_size", kernel, rank)
    padding = size_per_axis("padding", padding, rank)
    if any(below(p, 0) or below(k, 2 * p) for k, p in zip(kernel, padding, strict=True) if p != 0):
        raise ArgumentError(
            f"pooling's padding {padding} must be from 0 to half the kernel {kernel}"
        )
    return Window(
        kernel,
        kernel if stride is None or stride in ((), []) else size_per_axis("stride", stride, rank),
        tuple(zip(padding, padding, strict=True)),
        size_per_axis("dilation", dilation, rank),
        bool(ceil_mode),
    )


def _maxima(input: Tensor, window: Window, return_indices: bool) -> Any:
    values = _pool(MAX_POOL, input, window)
    return (values, _pool(MAX_POOL_INDICES, input, window)) if return_indices else values


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of (N, C, L); with `return_indices`, also where it is."""
    window = pooling_window(1, kernel_size, stride, padding, dilation, ceil_mode)
    return _maxima(input, window, return_indices)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of (N, C, H, W); with `return_indices`, also its `h * W + w`."""
    window = pooling_window(2, kernel_size, stride, padding, dilation, ceil_mode)
    return _maxima(input, window, return_indices)


def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of (N, C, D, H, W); with `return_indices`, also where it is."""
    window = pooling_window(3, kernel_size, stride, padding, dilation, ceil_mode)
    return _maxima(input, window, return_indices)


def _means(input: Tensor, window: Window, count_include_pad: bool, divisor: int | None) -> Tensor:
    if divisor is None:
        return _pool(AVG_POOL, input, window, count_include_pad=bool(count_include_pad))
    if not as_size(divisor):
        raise ArgumentError(f"avg_pool{window.rank}d: divisor_override cannot be 0")
    # Once the padding holds every window and counts, all the means share one divisor.
    window = without_overhang(window, _with_batch(input, window.rank).shape)
    means = _pool(AVG_POOL, input, window, count_include_pad=True)
    return means * (prod(window.kernel) / divisor)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of (N, C, L)."""
    window = pooling_window(1, kernel_size, stride, padding, 1, ceil_mode)
    return _pool(AVG_POOL, input, window, count_include_pad=bool(count_include_pad))


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of (N, C, H, W), or its sum over `divisor_override`."""
    window = pooling_window(2, kernel_size, stride, padding, 1, ceil_mode)
    return _means(input, window, count_include_pad, divisor_override)


def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of (N, C, D, H, W), or its sum over `divisor_override`."""
    window = pooling_window(3, kernel_size, stride, padding, 1, ceil_mode)
    return _means(input, window, count_include_pad, divisor_override)


def _adaptive_size(input: Tensor, output_size: AdaptiveSizes, rank: int) -> Shape:
    wanted = output_size if isinstance(output_size, Sequence) else [output_size] * rank
    if len(wanted) != rank or any(size is not None and below(as_size(size), 1) for size in wanted):
        raise ArgumentError(
            f"output_size needs one positive number, or one for each of {rank} axes, "
            f"not {output_size}"
        )
    pairs = zip(input.shape[2:], wanted, strict=True)
    return tuple(old if new is None else as_size(new) for old, new in pairs)


def _even_window(shape: Shape, size: Shape) -> Window | None:
    """The fixed window that takes `shape` to `size`, if the sizes divide evenly."""
    pairs = list(zip(shape[-len(size) :], size, strict=True))
    if any(new != 1 and (not known(new) or new == 0 or old % new != 0) for old, new in pairs):
        return None
    kernel = tuple(old // new for old, new in pairs)
    stride = tuple(1 if new == 1 else old // new for old, new in pairs)
    return Window(kernel, stride, ((0, 0),) * len(size), (1,) * len(size), ceil_mode=False)


def _adaptive_averages(input: Tensor, output_size: AdaptiveSizes, rank: int) -> Tensor:
    x = _with_batch(input, rank)
    size = _adaptive_size(x, output_size, rank)
    if window := _even_window(x.shape, size):
        return _pool(AVG_POOL, input, window, count_include_pad=True)
    return _batched_as(apply(RESIZE, x, size=size, sampling=Sampling("area")), input)


def _adaptive_maxima(
    input: Tensor, output_size: AdaptiveSizes, rank: int, return_indices: bool
) -> Any:
    x = _with_batch(input, rank)
    size = _adaptive_size(x, output_size, rank)
    if window := _even_window(x.shape, size):
        return _maxima(input, window, return_indices)
    indices = apply(ADAPTIVE_MAX_INDICES, x, size=size)
    values = _batched_as(_entries_at(x, indices).clone(), input)
    return (values, _batched_as(indices, input)) if return_indices else values


def adaptive_avg_pool1d(input: Tensor, output_size: AdaptiveSizes) -> Tensor:
    """The means of `output_size` windows that cover (N, C, L)."""
    return _adaptive_averages(input, output_size, 1)


def adaptive_avg_pool2d(input: Tensor, output_size: AdaptiveSizes) -> Tensor:
    """The means of a grid of `output_size` windows that covers (N, C, H, W)."""
    return _adaptive_averages(input, output_size, 2)


def adaptive_avg_pool3d(input: Tensor, output_size: AdaptiveSizes) -> Tensor:
    """The means of a grid of `output_size` windows that covers (N, C, D, H, W)."""
    return _adaptive_averages(input, output_size, 3)


def adaptive_max_pool1d(
    input: Tensor, output_size: AdaptiveSizes, return_indices: bool = False
) -> Any:
    """The maxima of `output_size` windows that cover (N, C, L)."""
    return _adaptive_maxima(input, output_size, 1, return_indices)


def adaptive_max_pool2d(
    input: Tensor, output_size: AdaptiveSizes, return_indices: bool = False
) -> Any:
    """The maxima of a grid of `output_size` windows that covers (N, C, H, W)."""
    return _adaptive_maxima(input, output_size, 2, return_indices)


def adaptive_max_pool3d(
    input: Tensor, output_size: AdaptiveSizes, return_indices: bool = False
) -> Any:
    """The maxima of a grid of `output_size` windows that covers (N, C, D, H, W)."""
    return _adaptive_maxima(input, output_size, 3, return_indices)
