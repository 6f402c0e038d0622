"""The integer kernels against int64 arithmetic in NumPy. All comparisons are exact."""

import itertools

import numpy as np
import pytest

import wingrad as wg
from kernels.calls import overheard
from kernels.integers import DTYPES, Draws, exact_conv
from kernels.switches import dot_instructions
from wingrad.backends.cpu import _native, runtime
from wingrad.core.dispatch import apply
from wingrad.core.op import plan
from wingrad.ops.activations import GELU, RELU
from wingrad.ops.convolution import Geometry
from wingrad.ops.fused import Formula
from wingrad.ops.fused_integer import QUANTIZED_CONV, QUANTIZED_MATMUL, Levels, Requantization
from wingrad.ops.quantization import INTEGER_CONV, INTEGER_MATMUL, LOOK_UP


@pytest.fixture(autouse=True, params=["plain", "dots"])
def _each_way_of_multiplying(_each_build, request):
    if request.param == "dots" and not _native.has_dot_instructions():
        pytest.skip("neither VNNI nor dotprod")
    with dot_instructions(request.param == "dots"):
        yield


@pytest.fixture(params=runtime.instruction_sets())
def _each_build(request):
    """Not that of conftest.py, which needs PyTorch: these tests also run on emulated processors."""
    threads = wg.get_num_threads()
    wg.set_num_threads(3)
    with runtime.use_instruction_set(request.param):
        yield
    wg.set_num_threads(threads)


def plain(rank=2, padding=1, stride=1, dilation=1, groups=1, algorithm="auto"):
    pads = ((padding, padding),) * rank
    return Geometry((stride,) * rank, pads, (dilation,) * rank, groups, algorithm)


def run(op, *arrays, kernel=None, **attrs):
    plan.cache_clear()
    with overheard() as launched:
        result = apply(op, *[wg.from_numpy(np.asarray(each)) for each in arrays], **attrs).numpy()
    assert kernel in launched if kernel else launched
    return result


def check_conv(x, weight, x_zero, weight_zero, geometry, kernel=None):
    operands = x, weight, x.dtype.type(x_zero), np.full(len(weight), weight_zero, weight.dtype)
    sums = run(INTEGER_CONV, *operands, geometry=geometry, kernel=kernel)
    assert sums.dtype == np.int32
    np.testing.assert_array_equal(sums, exact_conv(*operands, geometry))


KERNELS = {
    "dense": "convolve_integers",
    "grouped": "convolve_integers",
    "depthwise": "convolve_depthwise_integers",
    "tiles": "convolve_integer_tiles",
}


@pytest.mark.parametrize("kind", KERNELS)
def test_random_convolutions(kind):
    for seed in range(40):
        operands, geometry = Draws(seed).convolution(kind)
        sums = run(INTEGER_CONV, *operands, geometry=geometry, kernel=KERNELS[kind])
        np.testing.assert_array_equal(sums, exact_conv(*operands, geometry), f"seed {seed}")


@pytest.mark.parametrize("kind", KERNELS)
@pytest.mark.parametrize(
    ("level", "x_zero", "weight", "weight_zero"),
    [
        *((np.uint8(255), 0, np.int8(weight), 0) for weight in (127, -128)),
        (np.uint8(0), 255, np.int8(-128), 127),
        (np.uint8(255), 0, np.uint8(255), 0),
        (np.int8(-128), 0, np.int8(-128), 0),
        (np.int8(127), -128, np.uint8(0), 255),
    ],
)
def test_operands_at_their_extremes(kind, level, x_zero, weight, weight_zero):
    groups = {"grouped": 75, "depthwise": 600}.get(kind, 1)
    filters = np.full((600 if groups > 1 else 9, 600 // groups, 3, 3), weight)
    geometry = plain(groups=groups, algorithm="winograd" if kind == "tiles" else "direct")
    check_conv(
        np.full((1, 600, 5, 6), level), filters, x_zero, weight_zero, geometry, KERNELS[kind]
    )


def test_tiles_whose_transforms_grow_most():
    """Each pattern of signs that some row of the two transforms has, along both axes."""
    of_levels = [(1, 0, 0, 0, 1, 0), (0, 0, 0, 1, 1, 0), (0, 1, 0, 0, 1, 0), (0, 1, 0, 0, 0, 1)]
    patterns = [np.equal.outer(a, b) for a, b in itertools.product(of_levels, repeat=2)]
    x = np.array([255 * each for each in (*patterns, *np.invert(patterns))], np.uint8)
    signs = [np.equal.outer(a, b) for a, b in itertools.product([(1, 1, 1), (1, 0, 1)], repeat=2)]
    weight = np.array([255 * each for each in (*signs, *np.invert(signs))], np.uint8)
    x, weight = (each[:, None].repeat(240, 1) for each in (x, weight))
    for zero in (0, 128, 255):
        check_conv(x, weight, zero, zero, plain(padding=0, algorithm="winograd"), KERNELS["tiles"])


@pytest.mark.parametrize("channels", [226, 228, 230])
def test_tiles_at_the_limit_of_one_division(channels):
    x, weight = np.zeros((1, channels, 6, 6), np.uint8), np.full((2, channels, 3, 3), -128, np.int8)
    check_conv(x, weight, 255, 0, plain(padding=0, algorithm="winograd"), KERNELS["tiles"])


@pytest.mark.parametrize("x_zero", [0, 76, 77, 128, 255])
def test_pairs_on_both_sides_of_saturation(x_zero):
    """One pair in each row, so that they are few enough to be multiplied apart."""
    near = np.arange(-2, 3)
    levels = np.unique(np.r_[near, near + 128, near + 255, near + x_zero - 76, near + x_zero + 52])
    pairs = [*itertools.product(levels[(levels >= 0) & (levels < 256)], repeat=2)]
    a = np.full((len(pairs), 128), x_zero, np.uint8)
    a[:, 6:8] = pairs
    for weights in ([127, -128], [64, -64], [65, -65]):
        b = np.tile(np.array(weights, np.int8), (128, 1))
        sums = run(INTEGER_MATMUL, a, b, np.uint8(x_zero), np.int8(0))
        np.testing.assert_array_equal(sums, (a.astype(np.int64) - x_zero) @ b)


def test_every_pair_of_levels_against_weights_that_can_just_saturate():
    a = np.zeros((1 << 16, 80), np.uint8)  # so that outliers are few
    a[:, 42:44] = np.indices((256, 256)).reshape(2, -1).T
    for pair in ([127, 2], [-128, -1], [64, 65], [-90, -77], [127, 127], [-128, -128]):
        b = np.ones((80, 2), np.int8)
        b[42:44, 1] = pair
        sums = run(INTEGER_MATMUL, a, b, np.uint8(0), np.int8(0))
        np.testing.assert_array_equal(sums, a[:, 42:44].astype(np.int64) @ b[42:44])


def test_random_matrix_products():
    for seed in range(40):
        draws = Draws(seed)
        rows, depth, columns = (draws.size(draws.pick(5, 150)) for _ in range(3))
        left, right = draws.pick(((), ()), ((2, 3), ()), ((3,), (3,)), ((2, 1), (3,)), ((), (2,)))
        operands = draws.factors((*left, rows, depth), (*right, depth, columns), columns)
        a, b, a_zero, b_zero = (np.asarray(each, np.int64) for each in operands)
        np.testing.assert_array_equal(run(INTEGER_MATMUL, *operands), (a - a_zero) @ (b - b_zero))


def _rounded(steps, levels):
    return (np.rint(steps) + np.float32(levels.zero_point)).clip(levels.lowest, levels.highest)


def _numbers(values, levels):
    return (values.astype(np.float32) - np.float32(levels.zero_point)) * np.float32(levels.scale)


def _scaling(draws, sums):
    """The bias, the scale and the offset, and what they make of the sums. Some values are ties."""
    channels, spread = sums.shape[1], sums.std() + 1
    offset = draws.rng.normal(0, spread, channels).astype(np.int32)
    scale = draws.pick(np.full(channels, 0.5), draws.rng.uniform(20, 80, channels) / spread)
    bias = draws.pick(0, 9) * draws.rng.standard_normal(channels)
    scale, bias = scale.astype(np.float32), bias.astype(np.float32)
    values = (np.moveaxis(sums, 1, -1) + offset).astype(np.float32) * scale + bias
    return (bias, scale, offset), np.moveaxis(values, -1, 1)


@pytest.mark.parametrize("kind", KERNELS)
def test_requantization_rounds_as_numpy_does(kind):
    for seed in range(24):
        draws = Draws(seed)
        (x, weight, *zeros), geometry = draws.convolution(kind)
        vectors, expected = _scaling(draws, exact_conv(x, weight, *zeros, geometry))
        steps, others = draws.requantization(expected.shape)
        product, residual, result, _ = steps
        if product:
            expected = _rounded(expected, product)
        if residual:
            own = _numbers(expected, product) if product else expected
            total = own + _numbers(others[0], residual)
            expected = _rounded(total / np.float32(result.scale), result)
        expected = expected.astype(steps.last.dtype.numpy)
        if steps.has_table:
            expected = others[-1][expected.astype(int) - np.iinfo(expected.dtype).min]
        attrs = {"geometry": geometry, "activation": None, "requantization": steps}
        levels = run(QUANTIZED_CONV, x, weight, *vectors, *zeros, *others, **attrs)
        np.testing.assert_array_equal(levels, expected, f"seed {seed}", strict=True)


@pytest.mark.parametrize(
    ("scale", "offset"),
    [
        ([1e30, -1e30, np.inf, -np.inf, np.nan], 0),
        ([1 - 2**-24, -0.9, 1e-3, -1e-3, -1 + 2**-24], 2**31 - 325),
    ],
)
def test_values_that_overflow_saturate(scale, offset):
    a, b = np.full((1, 4), 9, np.uint8), np.full((4, 5), 9, np.int8)
    vectors = np.zeros(5, np.float32), np.float32(scale), np.full(5, offset, np.int32)
    steps = Requantization(Levels(wg.int8, 1.0, 3, -128, 127))
    zeros = np.uint8(0), np.zeros(5, np.int8)
    levels = run(QUANTIZED_MATMUL, a, b, *vectors, *zeros, activation=None, requantization=steps)
    assert levels.tolist() == [[127, -128, 127, -128, -128]]


@pytest.mark.parametrize(
    "activation", [None, Formula.of(RELU), Formula.of(GELU, approximate="none")]
)
def test_float_results_take_a_residual_and_an_activation(activation):
    for seed in range(6):
        draws = Draws(seed)
        rows, depth, columns = (draws.size(150) for _ in range(3))
        a, b, *zeros = draws.factors((rows, depth), (depth, columns), columns)
        vectors, expected = _scaling(draws, (a.astype(int) - zeros[0]) @ (b.astype(int) - zeros[1]))
        residual = draws.rng.standard_normal((rows, columns), np.float32)
        attrs = {"activation": activation, "requantization": None}
        result = run(QUANTIZED_MATMUL, a, b, *vectors, *zeros, residual, **attrs)
        total = wg.from_numpy(expected + residual)
        expected = activation(total)[0] if activation else total
        np.testing.assert_allclose(result, expected.numpy(), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("dtype", "entries"), [*itertools.product(DTYPES, repeat=2)])
def test_tables(dtype, entries):
    draws = Draws(0)
    table = draws.level(entries, 256)
    for shape in ((1,), (3, 11), (2, 7, 41, 43)):
        levels = draws.level(dtype, *shape).T
        expected = table[levels.astype(int) - np.iinfo(dtype).min]
        np.testing.assert_array_equal(run(LOOK_UP, levels, table), expected, strict=True)
