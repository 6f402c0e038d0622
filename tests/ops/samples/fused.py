from ops.samples import Sample, normal

from wingrad.core.dispatch import apply, apply_multi
from wingrad.ops import activations, fused
from wingrad.ops.convolution import Geometry
from wingrad.ops.elementwise import ADD, MUL
from wingrad.ops.reductions import SUM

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
    attrs["activation"] = activate and fused.Formula.of(activate, **options)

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


def affine(name, *inputs):
    def call(m, *tensors):
        return apply(fused.FUSED_AFFINE, *tensors, activation=fused.Formula.of(activations.RELU))

    def oracle(m, x, center, scale, shift, *residual):
        center, scale, shift = (each[:, None, None] for each in (center, scale, shift))
        return sum(residual, (x - center) * scale + shift).relu()

    return Sample(name, call, *inputs, oracle=oracle)


def channel_sums(name, *inputs):
    formula = fused.Formula.of(MUL, 2)

    def joined(grad, total, moment):
        return grad + (total + 2 * moment)[:, None, None]

    def call(m, *tensors):
        return joined(*apply_multi(fused.FUSED_CHANNEL_SUMS, *tensors, formula=formula))

    def oracle(m, x, center, scale, shift, factor):
        deviation = x - center[:, None, None]
        grad = (deviation * scale[:, None, None] + shift[:, None, None]) * factor
        return joined(grad, grad.sum((0, 2, 3)), (grad * deviation).sum((0, 2, 3)))

    return Sample(name, call, *inputs, oracle=oracle)


def depthwise(name, *inputs, stride=1, with_sums=False):
    """Padded by 1. An expansion ends in a ReLU, and the whole in a SiLU."""
    rank, groups = inputs[0].ndim - 2, len(inputs[1])
    attrs = {
        "geometry": Geometry((stride,) * rank, ((1, 1),) * rank, (1,) * rank, groups),
        "activation": fused.Formula.of(activations.SILU),
        "expansion_activation": fused.Formula.of(activations.RELU) if inputs[3:] else None,
        "with_sums": with_sums,
    }

    def joined(y, *sums):
        return sum((each.reshape(*each.shape, *[1] * rank) for each in sums), y)

    def call(m, *tensors):
        return joined(*apply_multi(fused.FUSED_DEPTHWISE, *tensors, **attrs))

    def oracle(m, x, weight, bias, *expansion):
        convolve = getattr(m.nn.functional, f"conv{rank}d")
        x = convolve(x, *expansion).relu() if expansion else x
        y = m.nn.functional.silu(convolve(x, weight, bias, stride, 1, groups=groups))
        return joined(y, y.flatten(2).sum(2)) if with_sums else y

    return Sample(name, call, *inputs, oracle=oracle, symbolic=(0,))


def prologue(name, op, before, *operands, **attrs):
    """A 1x1 convolution of `before(x, *operands)`, with a residual and a SiLU."""
    attrs["geometry"] = Geometry((1, 1), ((0, 0), (0, 0)), (1, 1))
    attrs["activation"] = fused.Formula.of(activations.SILU)

    def oracle(m, x, weight, bias, *others):
        functional = m.nn.functional
        return functional.silu(
            functional.conv2d(before(x, *others[:-1]), weight, bias) + others[-1]
        )

    inputs = IMAGE, normal(3, 4, 1, 1) / 2, normal(3), *operands, normal(2, 3, 7, 6)
    return Sample(name, lambda m, *tensors: apply(op, *tensors, **attrs), *inputs, oracle=oracle)


def normed(x, *vectors):
    center, scale, shift = (each[:, None, None] for each in vectors)
    return ((x - center) * scale + shift).relu()


def elementwise(name, oracle, *inputs, reduction=None, results=(4,)):
    """Of `a * b`, `tanh(a * b)` and `tanh(a * b) + a`, which are the values 2 to 4."""
    steps = [(MUL, (0, 1)), (activations.TANH, (2,)), (ADD, (3, 0))]
    formula = fused.Formula(2, tuple(fused.Instruction(op, (), at) for op, at in steps), results)

    def call(m, *tensors):
        made = apply_multi(fused.FUSED_ELEMENTWISE, *tensors, formula=formula, reduction=reduction)
        return sum(made[1:], made[0])

    return Sample(name, call, *inputs, oracle=lambda m, a, b: oracle(a * b, (a * b).tanh() + a))


ROW_SUMS = fused.Reduction(SUM, (("axes", (2, 3)), ("keepdims", False)))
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
    depthwise("depthwise_sums", IMAGE, normal(4, 1, 3, 3) / 3, normal(4), stride=2, with_sums=True),
    depthwise(
        "depthwise_expanded", SIGNAL, normal(6, 1, 3), normal(6), normal(6, 4, 1) / 2, normal(6) / 2
    ),
    prologue("gated_conv", fused.FUSED_GATED_CONV, lambda x, gate: x * gate, normal(2, 4, 1, 1)),
    prologue(
        "normed_conv",
        fused.FUSED_NORMED_CONV,
        normed,
        *normal(3, 4),
        clamp=fused.Formula.of(activations.RELU),
    ),
    affine("affine", IMAGE, *normal(3, 4)),
    affine("affine_residual", IMAGE, *normal(3, 4), IMAGE[::-1] * 2),
    channel_sums("channel_sums", IMAGE, *normal(3, 4), normal(2, 4, 1, 1) / 8),
    elementwise("formula", lambda _, last: last, IMAGE, normal(4, 1, 1)),
    elementwise(
        "formula_of_two", lambda first, last: first + last, IMAGE, normal(6), results=(2, 4)
    ),
    elementwise(
        "formula_reduced", lambda _, y: y.sum((2, 3)), IMAGE, normal(6), reduction=ROW_SUMS
    ),
]
