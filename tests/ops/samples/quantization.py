import numpy as np
from ops.samples import Sample, integers, normal, uniform

import wingrad as wg
from wingrad.core.dispatch import apply, apply_multi
from wingrad.ops.quantization import DEQUANTIZE, QUANTIZE, QUANTIZE_DYNAMICALLY, QUANTIZED_AVG_POOL
from wingrad.ops.windows import Window


def levels(dtype, *shape):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


def floats(values):
    """In float64 some would round to other levels, so these are not run in both precisions."""
    return np.asarray(values, np.float32)


def quantized(m, x, scale, zero_point):
    limits = m.iinfo(zero_point.dtype)
    return ((x / scale).round() + zero_point).clamp(limits.min, limits.max).to(zero_point.dtype)


def quantize(name, *inputs, **options):
    return Sample(name, lambda m, *xs: apply(QUANTIZE, *xs), *inputs, oracle=quantized, **options)


def dequantize(name, *inputs, **options):
    def oracle(m, x, scale, zero_point):
        return (x.long() - zero_point.long()) * scale

    return Sample(name, lambda m, *xs: apply(DEQUANTIZE, *xs), *inputs, oracle=oracle, **options)


def dynamically(name, x):
    def oracle(m, x):
        least, most = x.min().clamp(max=0), x.max().clamp(min=0)
        scale = (most - least) / 255
        zero_point = (-least / scale).round().to(m.uint8)
        return [quantized(m, x, scale, zero_point), scale, zero_point]

    return Sample(name, lambda m, x: apply_multi(QUANTIZE_DYNAMICALLY, x), floats(x), oracle=oracle)


def average(name, x, zero_point, *result):
    window = Window((3, 3), (2, 2), ((1, 1), (1, 1)), (1, 1), False)

    def call(m, *tensors):
        return apply(QUANTIZED_AVG_POOL, *tensors, window=window, count_include_pad=True)

    def oracle(m, x, scale, zero_point, *result):
        means = m.nn.functional.avg_pool2d((x.long() - zero_point.long()) * scale, 3, 2, 1)
        return quantized(m, means, *result) if result else means

    return Sample(name, call, x, floats(0.013), zero_point, *result, oracle=oracle)


IMAGE, SCALES = floats(normal(2, 3, 7, 6)), floats(uniform(0.01, 0.02, 3, 1, 1))

SAMPLES = [
    quantize("quantize", IMAGE, floats(0.013), np.uint8(100)),
    quantize("quantize_by_channel", IMAGE, SCALES, levels(np.int8, 3, 1, 1)),
    quantize("quantize_halves", floats(np.arange(-9, 9) / 2), floats(1), np.int8(3)),
    quantize("quantize_wide", IMAGE, floats(5e-5), np.int16(-7)),
    dequantize("dequantize", levels(np.uint8, 2, 3, 7, 6), np.float64(0.013), np.uint8(100)),
    dequantize("dequantize_by_column", levels(np.int8, 5, 9), normal(9), levels(np.int8, 9)),
    dequantize("dequantize_sums", integers(-9999, 9999, 5, dtype=np.int32), SCALES, np.int32(0)),
    dynamically("dynamically", IMAGE),
    dynamically("dynamically_positive", uniform(1, 2, 5, 7)),
    dynamically("dynamically_negative", uniform(-2, -1, 37)),
    average("average", levels(np.uint8, 2, 3, 7, 6), np.uint8(100)),
    average(
        "average_rounded", levels(np.int8, 2, 3, 7, 6), np.int8(9), floats(0.00713), np.uint8(99)
    ),
    Sample(
        "quantize_to_floats",
        lambda m, *xs: apply(QUANTIZE, *xs),
        IMAGE,
        floats(1),
        floats(0),
        oracle=False,
        error=wg.DTypeError,
        match="must be integers",
    ),
]
