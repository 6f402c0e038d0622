import numpy as np
from ops.samples import Sample, integers, normal, uniform

import wingrad as wg
from wingrad.core.dispatch import apply
from wingrad.ops.activations import RELU
from wingrad.ops.convolution import Geometry
from wingrad.ops.fused import Formula
from wingrad.ops.fused_integer import QUANTIZED_CONV, QUANTIZED_MATMUL, Levels, Requantization
from wingrad.ops.quantization import INTEGER_CONV, INTEGER_MATMUL, LOOK_UP


def levels(*shape, dtype=np.uint8):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


def geometry(groups=1, algorithm="auto"):
    return Geometry((1, 1), ((1, 1), (1, 1)), (1, 1), groups, algorithm)


def convolved(m, x, weight, x_zero, zeros):
    factors = x.double() - x_zero, weight.double() - zeros.reshape(-1, 1, 1, 1)
    return m.nn.functional.conv2d(*factors, padding=1, groups=x.shape[1] // weight.shape[1]).int()


def multiplied(m, a, b, a_zero, b_zero):
    return ((a.long() - a_zero) @ (b.long() - b_zero)).int()


def sample(name, op, *inputs, oracle=None, attrs=(), **options):
    def call(m, *tensors):
        return apply(op, *tensors, **dict(attrs))

    return Sample(name, call, *inputs, oracle=oracle, **{"symbolic": (0,)} | options)


def conv(name, weight, **options):
    inputs = IMAGE, weight, np.uint8(97), levels(len(weight), dtype=weight.dtype)
    attrs = {"geometry": geometry(**options)}
    return sample(name, INTEGER_CONV, *inputs, oracle=convolved, attrs=attrs)


def scaling(channels):
    floats = np.float32([normal(channels), uniform(1e-3, 2e-3, channels)])
    return *floats, integers(-999, 999, channels, dtype=np.int32)


def requantized(m, x, weight, bias, scale, offset, x_zero, zeros, residual):
    sums = convolved(m, x, weight, x_zero, zeros).permute(0, 2, 3, 1)
    own = (((sums + offset) * scale + bias).round().clamp(-100, 155) * 0.5).permute(0, 3, 1, 2)
    return (((own + (residual - 7.0) * 0.25) / 2).round() - 3).clamp(-3, 127).to(m.int8)


def rectified(m, a, b, bias, scale, offset, *zeros):
    return ((multiplied(m, a, b, *zeros) + offset) * scale + bias).relu()


IMAGE, MATRIX, WEIGHT = levels(2, 4, 7, 6), levels(5, 9), levels(9, 6, dtype=np.int8)
ZEROS = np.uint8(131), np.zeros(6, np.int8)
SUM = Requantization(
    Levels(wg.uint8, 0.5, 100, 0, 255),
    Levels(wg.uint8, 0.25, 7, 0, 255),
    Levels(wg.int8, 2.0, -3, -3, 127),
)

SAMPLES = [
    conv("conv", levels(5, 4, 3, 3, dtype=np.int8)),
    conv("conv_tiles", levels(5, 4, 3, 3), algorithm="winograd"),
    conv("conv_groups", levels(6, 2, 2, 3), groups=2),
    conv("conv_depthwise", levels(4, 1, 3, 3, dtype=np.int8), groups=4),
    sample("matmul", INTEGER_MATMUL, MATRIX, WEIGHT, *ZEROS, oracle=multiplied),
    sample(
        "matmul_zero_points_by_row",
        INTEGER_MATMUL,
        *(MATRIX, WEIGHT, levels(5, 1), np.int8(2)),
        oracle=multiplied,
        symbolic=(0, 2),
    ),
    sample(
        "matmul_of_floats",
        INTEGER_MATMUL,
        *(np.float32(MATRIX), WEIGHT, *ZEROS),
        oracle=False,
        error=wg.DTypeError,
        match="int8 or uint8",
    ),
    sample(
        "conv_requantized",
        QUANTIZED_CONV,
        *(IMAGE, levels(6, 4, 3, 3, dtype=np.int8), *scaling(6), *ZEROS, levels(2, 6, 7, 6)),
        oracle=requantized,
        attrs={"geometry": geometry(), "activation": None, "requantization": SUM},
        symbolic=(0, 7),
    ),
    sample(
        "matmul_to_floats",
        QUANTIZED_MATMUL,
        *(MATRIX, WEIGHT, *scaling(6), *ZEROS),
        oracle=rectified,
        attrs={"activation": Formula.of(RELU), "requantization": None},
    ),
    sample(
        "look_up",
        LOOK_UP,
        *(WEIGHT, levels(256)),
        oracle=lambda m, x, table: table[x.long() + 128],
    ),
]
