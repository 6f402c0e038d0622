"""The 8-bit kernels that are no products, against NumPy, bit for bit."""

import numpy as np
import pytest
import torch

import wingrad as wg
from wingrad.core.dispatch import apply, apply_multi
from wingrad.ops.pooling import MAX_POOL
from wingrad.ops.quantization import (
    DEQUANTIZE,
    QUANTIZE,
    QUANTIZE_DYNAMICALLY,
    QUANTIZED_AVG_POOL,
)
from wingrad.ops.windows import Window

pytestmark = pytest.mark.usefixtures("each_build")
each_dtype = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def levels(rng, dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def launched(op, *arrays, **attrs):
    """In a graph, where no tensor is too small for its kernel."""
    results = wg.function(lambda *xs: apply_multi(op, *xs, **attrs))(*map(wg.tensor, arrays))
    return [each.numpy() for each in results]


@np.errstate(all="ignore")
def quantized(x, scale, zero_point):
    limits, steps = np.iinfo(zero_point.dtype), np.rint(x / scale) + zero_point
    return np.fmax(steps, limits.min).clip(max=limits.max).astype(zero_point.dtype)


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@each_dtype
@pytest.mark.parametrize("columns", [1, 7, 37, 1100])
def test_quantize_and_dequantize(dtype, columns):
    rng = np.random.default_rng(columns)
    for shape in ((), (columns,), (40, 1)):
        scale, zero = rng.uniform(0.01, 3, shape).astype(np.float32), levels(rng, dtype, *shape)
        # These lie at or next to a tie, where a product with the reciprocal would differ.
        x = (rng.integers(-300, 300, (40, columns)) + 0.5).astype(np.float32) * scale
        x.flat[:8] = np.nan, -np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -0.0
        assert_equal(launched(QUANTIZE, x, scale, zero)[0], quantized(x, scale, zero))
        stored = levels(rng, dtype, 40, columns)
        numbers = (stored.astype(np.float32) - zero) * scale
        assert_equal(launched(DEQUANTIZE, stored, scale, zero)[0], numbers)


@each_dtype
@pytest.mark.parametrize("channels", [3, 77])
@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y, vector, gate: x + y,
        lambda x, y, vector, gate: gate * x,
        lambda x, y, vector, gate: vector + x * y,
        lambda x, y, vector, gate: (x * gate + vector).clip(-2.2, 1.9),
        lambda x, y, vector, gate: (gate * vector + y).clip(0, None),
    ],
)
def test_each_step_before_rounding_is_rounded_by_itself(dtype, channels, formula):
    """Numbers in tenths give many results near a tie, which a fused multiply-add would move."""
    rng, scale = np.random.default_rng(channels), np.float32(0.1)
    x, y = levels(rng, dtype, 2, 70, channels), levels(rng, np.int8, 2, 70, channels) // 8
    shapes = (channels,), (2, 1, channels)
    floats = [rng.integers(-9, 9, shape).astype(np.float32) * scale for shape in shapes]
    floats[0][0] = np.nan
    zeros = dtype(np.iinfo(dtype).max - 127), np.int8(1)

    def function(x, y, *floats):
        pairs = zip((x, y), map(wg.tensor, zeros), strict=True)
        x, y = (apply(DEQUANTIZE, each, wg.tensor(scale), zero) for each, zero in pairs)
        return apply(QUANTIZE, formula(x, y, *floats), wg.tensor(2 * scale), wg.tensor(zeros[0]))

    numbers = [
        (each.astype(np.float32) - zero) * scale for each, zero in zip((x, y), zeros, strict=True)
    ]
    expected = quantized(formula(*numbers, *floats), 2 * scale, zeros[0])
    assert_equal(wg.function(function)(*map(wg.tensor, (x, y, *floats))).numpy(), expected)


@pytest.mark.parametrize("size", [1, 13, 100, 70001])
def test_dynamic_quantisation(size):
    rng = np.random.default_rng(size)
    for odd, place in ((9, 0), (-9, -1), (9, size // 2), (np.inf, -1), (np.nan, 0), (np.nan, -1)):
        x = rng.standard_normal(size, np.float32)
        x[place] = odd
        least, most = x.min(initial=0), x.max(initial=0)
        scale = np.asarray((most - least) / np.float32(255))
        zero = np.asarray(quantized(-least, scale, np.uint8(0)))
        expected = quantized(x, scale, zero), scale, zero
        for ours, wanted in zip(launched(QUANTIZE_DYNAMICALLY, x), expected, strict=True):
            assert_equal(ours, wanted)


@pytest.mark.parametrize("size", [0, 9])
def test_nothing_but_zeros_has_a_scale_of_one(size):
    stored, scale, zero = launched(QUANTIZE_DYNAMICALLY, np.zeros((2, size), np.float32))
    assert (stored.shape, stored.any(), scale, zero) == ((2, size), False, 1, 0)


def windows(rng, dtype, ranks):
    for channels in (1, 7, 16, 24, 70, 133):
        rank = int(rng.choice(ranks))
        kernel, stride = map(tuple, rng.integers(1, [[5], [4]], (2, rank)).tolist())
        padding = tuple(int(rng.integers(size // 2 + 1)) for size in kernel)
        ceil_mode = bool(rng.integers(2))
        window = Window(kernel, stride, tuple((n, n) for n in padding), (1,) * rank, ceil_mode)
        x = levels(rng, dtype, 2, channels, *rng.integers(4, 9, rank))
        yield (
            x,
            window,
            {"kernel_size": kernel, "stride": stride, "padding": padding, "ceil_mode": ceil_mode},
        )


@each_dtype
def test_max_pool(dtype):
    for x, window, options in windows(np.random.default_rng(0), dtype, (1, 2, 2, 3)):
        pool = getattr(torch.nn.functional, f"max_pool{window.rank}d")
        expected = pool(torch.tensor(x).float(), **options).numpy().astype(dtype)
        assert_equal(launched(MAX_POOL, x, window=window)[0], expected)


@each_dtype
@pytest.mark.parametrize("count_include_pad", [False, True])
def test_average_pool(dtype, count_include_pad):
    rng = np.random.default_rng(1)
    for x, window, options in windows(rng, dtype, (1, 2, 2)):
        pool = getattr(torch.nn.functional, f"avg_pool{window.rank}d")
        scale, zero = np.float32(0.013), levels(rng, dtype)
        steps = torch.tensor(x.astype(np.float64) - zero)
        means = pool(steps, count_include_pad=count_include_pad, **options).float().numpy() * scale
        attrs = {"window": window, "count_include_pad": count_include_pad}
        assert_equal(launched(QUANTIZED_AVG_POOL, x, scale, zero, **attrs)[0], means)
        result = scale, levels(rng, rng.choice([np.uint8, np.int8]))
        (rounded,) = launched(QUANTIZED_AVG_POOL, x, scale, zero, *result, **attrs)
        assert_equal(rounded, quantized(means, *result))


def test_a_sum_that_no_float_holds_is_exact():
    x = np.random.default_rng(0).integers(250, 256, (1, 3, 400, 401)).astype(np.uint8)
    window = Window(x.shape[2:], (1, 1), ((0, 0), (0, 0)), (1, 1), False)
    inputs = map(wg.tensor, (x, np.float32(1), np.uint8(1)))
    means = apply(QUANTIZED_AVG_POOL, *inputs, window=window, count_include_pad=True)
    assert_equal(means.numpy(), (x.mean((2, 3), np.float64, keepdims=True) - 1).astype(np.float32))


@pytest.mark.parametrize("planes", [2, 3, 4, 5])
def test_planes_of_bytes_are_interleaved(planes):
    x = levels(np.random.default_rng(0), np.uint8, 2, planes, 41, 53)
    moved = wg.function(lambda x: x.permute(0, 2, 3, 1).flatten())(wg.tensor(x))
    assert_equal(moved.numpy(), x.transpose(0, 2, 3, 1).ravel())
