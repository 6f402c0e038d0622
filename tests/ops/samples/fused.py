from ops.samples import Sample, normal

from wingrad.core.dispatch import apply
from wingrad.ops import activations, fused
from wingrad.ops.convolution import Geometry

IMAGE, SIGNAL, MATRIX = normal(2, 4, 7, 6), normal(2, 4, 9), normal(5, 7)

# By the name of the function that does the same: the op, and the attributes of both.
ACTIVATIONS = {
    "relu": (activations.RELU, {}),
    "hardtanh": (activations.HARDTANH, {"min_val": -0.5, "max_val": 2.0}),
    "leaky_relu": (activations.LEAKY_RELU, {"negative_slope": 0.2}),
    "gelu": (activations.GELU, {"approximate": "tanh"}),
    "hardswish": (activations.HARDSWISH, {}),
    "sigmoid": (activations.SIGMOID, {}),
    "silu": (activations.SILU, {}),
    "tanh": (activations.TANH, {}),
}
assert {op for op, _ in ACTIVATIONS.values()} == fused.FUSABLE_ACTIVATIONS


def product(name, op, unfused, inputs, activation, **attrs):
    """A sample with the weights packed at each call, and one with them packed once."""
    activate, options = ACTIVATIONS.get(activation, (None, {}))
    attrs["activation"] = activate and fused.Activation(activate, tuple(options.items()))

    def oracle(m, x, weight, bias, *residual):
        result = sum(residual, unfused(m.nn.functional, x, weight, bias))
        return getattr(m.nn.functional, activation)(result, **options) if activation else result

    def sample(label, packs_once):
        def call(m, *tensors):
            return apply(op, *tensors, packs_once=packs_once, **attrs)

        batched = (0, 3)[: len(inputs) - 2]
        return Sample(label, call, *inputs, oracle=oracle, symbolic=batched)

    return [sample(name, False), sample(f"{name}_packed", True)]


def convolution(name, *inputs, activation=None, size=None, stride=1, groups=1, algorithm="auto"):
    """Padded by 1. With a `size` it is transposed."""
    rank = inputs[0].ndim - 2
    geometry = Geometry((stride,) * rank, ((1, 1),) * rank, (1,) * rank, groups, algorithm)
    function = f"conv_transpose{rank}d" if size else f"conv{rank}d"

    def unfused(functional, *tensors):
        return getattr(functional, function)(*tensors, stride=stride, padding=1, groups=groups)

    op, attrs = (fused.FUSED_CONV_TRANSPOSE, {"size": size}) if size else (fused.FUSED_CONV, {})
    return product(name, op, unfused, inputs, activation, geometry=geometry, **attrs)


def matmul(name, *inputs, activation=None):
    return product(name, fused.FUSED_MATMUL, lambda _, a, b, c: a @ b + c, inputs, activation)


def joined(name, *pieces):
    def call(m, *pieces):
        return apply(fused.CAT_IN_PLACE, *pieces)

    return Sample(name, call, *pieces, oracle=lambda m, *pieces: m.cat(pieces, 1))


def reordered(name, x):
    return Sample(name, lambda m, x: apply(fused.CHANNELS_LAST, x), x, oracle=lambda m, x: x)


def affine(name, *inputs):
    def call(m, *tensors):
        return apply(fused.FUSED_AFFINE, *tensors, activation=fused.Activation(activations.RELU))

    def oracle(m, x, center, scale, shift, *residual):
        center, scale, shift = (each[:, None, None] for each in (center, scale, shift))
        return sum(residual, (x - center) * scale + shift).relu()

    return Sample(name, call, *inputs, oracle=oracle)


GATED_ADD = Sample(
    "gated_add",
    lambda m, a, b: apply(fused.GATED_ADD, a, b, a.detach()),
    IMAGE,
    IMAGE[::-1] * 2,
    oracle=lambda m, a, b: (a + b) * (a > 0),
)
BLOCK = IMAGE, normal(3, 4, 3, 3) / 6, normal(3), normal(2, 3, 7, 6)
LAYER = MATRIX, normal(7, 3) / 3, normal(3), normal(5, 3)
DOUBLING = IMAGE, normal(4, 3, 4, 4) / 4, normal(3), normal(2, 3, 14, 12)

SAMPLES = [
    *convolution("conv", *BLOCK[:3]),
    *convolution("conv_direct", *BLOCK, activation="relu", algorithm="direct"),
    *convolution("conv_winograd", *BLOCK, activation="silu", algorithm="winograd"),
    *convolution("conv_depthwise", IMAGE, normal(4, 1, 3, 3), normal(4), IMAGE, groups=4),
    *convolution("conv_signal", SIGNAL, normal(5, 4, 3), normal(5), stride=2, activation="relu"),
    *convolution("transpose", *DOUBLING, stride=2, size=(14, 12), activation="leaky_relu"),
    *convolution(
        "transpose_gaps",
        SIGNAL,
        normal(4, 2, 2),
        normal(2),
        stride=3,
        size=(24,),
        activation="tanh",
    ),
    *matmul("matmul", *LAYER[:3]),
    *matmul("matmul_column", MATRIX, normal(7, 1), normal(1), normal(5, 1)),
    *(each for name in ACTIVATIONS for each in matmul(f"matmul_{name}", *LAYER, activation=name)),
    joined("cat_in_place", IMAGE, normal(2, 1, 7, 6), normal(2, 17, 7, 6)),
    joined("cat_in_place_matrices", MATRIX, normal(5, 2)),
    joined("cat_in_place_empty_piece", SIGNAL, SIGNAL[:, :0]),
    reordered("channels_last", IMAGE),
    reordered("channels_last_signal", SIGNAL),
    reordered("channels_last_volume", normal(2, 3, 2, 2, 2)),
    affine("affine", IMAGE, *normal(3, 4)),
    affine("affine_residual", IMAGE, *normal(3, 4), IMAGE[::-1] * 2),
    GATED_ADD,
]
