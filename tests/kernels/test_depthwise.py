"""Depthwise convolution, narrow groups and the fused middle of an inverted residual block."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import wingrad as wg
from kernels.convolutions import assert_accurate, passes
from kernels.harness import LAYOUTS, assert_close, channels_last, exact, native, normal
from wingrad.backends.cpu.convolution import algorithm_for
from wingrad.ops import activations as ops
from wingrad.ops.convolution import Geometry
from wingrad.ops.elementwise import MUL
from wingrad.ops.fused import FUSED_DEPTHWISE, Formula, Instruction

pytestmark = pytest.mark.usefixtures("each_instruction_set")

ACTIVATIONS = [
    (None, lambda x: x),
    (Formula.of(ops.HARDTANH, min_val=0.0, max_val=2.0), lambda x: x.clamp(0, 2)),
    (Formula.of(ops.SILU), F.silu),
    (Formula.of(ops.SIGMOID), torch.sigmoid),  # it would turn padding into a half
    (
        Formula(1, (Instruction(ops.TANH, (), (0,)), Instruction(MUL, (), (0, 1))), (2,)),
        lambda x: x * x.tanh(),
    ),
]


def any_window(rng):
    """A size, a kernel, strides, padding before and after, and dilations."""
    rank = int(rng.choice([1, 2, 2, 2]))
    kernel = (
        [int(rng.choice([3, 3, 5, 7]))] * rank if rng.integers(3) else rng.integers(1, 10, rank)
    )
    stride, dilation = (rng.choice(each, rank) for each in ([1, 1, 2, 2, 3], [1, 1, 1, 1, 2, 9]))
    padding = rng.integers(0, 1 + np.multiply(kernel, dilation), (2, rank)).T
    spare = rng.integers(0, rng.choice([4, 12, 40] if rank == 2 else [30, 700]), rank)
    size = np.maximum(dilation * np.subtract(kernel, 1) + 1 - padding.sum(1), 1) + spare
    size, kernel, stride, dilation = (
        (*map(int, each),) for each in (size, kernel, stride, dilation)
    )
    return size, kernel, stride, (*map(tuple, padding.tolist()),), dilation


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (1, 3), (2, 2), (2, 6), (4, 4), (8, 8)])
def test_narrow_groups_in_any_geometry(inputs, outputs, threads):
    rng = np.random.default_rng([inputs, outputs])
    for _ in range(20 if outputs == 1 else 5):
        threads(int(rng.integers(1, 6)))
        size, kernel, stride, padding, dilation = any_window(rng)
        groups = int(rng.choice([2, 7, 16, 37, 256])) // outputs + 1 - (outputs == 1)
        options = {"stride": stride, "dilation": dilation, "padding": [*map(max, padding)]}
        x, weight = (int(rng.integers(1, 3)), groups * inputs, *size), (groups * outputs, inputs)
        assert_accurate(x, (*weight, *kernel), groups=groups, **options)


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "dilation"),
    [((33, 150), (3, 3), 1, 1), ((70, 70), (3, 3), 1, 30), ((620, 3), (2, 3), 300, 1)],
    ids=["strips", "taps beyond a patch", "a stride beyond a patch"],
)
def test_a_narrow_weight_gradient_over_many_patches(size, kernel, stride, dilation):
    options = {"stride": stride, "dilation": dilation, "padding": dilation, "groups": 5}
    assert_accurate((2, 10, *size), (20, 2, *kernel), **options)


def test_a_weight_gradient_does_not_stage_the_gaps_of_a_huge_stride():
    x, weight = wg.tensor(normal((1, 2, 64, 5), 0)), wg.ones(2, 1, 1, 3).requires_grad_()
    wg.nn.functional.conv2d(x, weight, None, (1, 10**8), (0, 10**8), groups=2).sum().backward()
    assert_close(weight.grad.numpy().reshape(2, 3), exact(x.numpy())[0, ..., :3].sum(1))


@pytest.mark.parametrize(
    ("inputs", "outputs", "algorithm"),
    [(1, 1, "depthwise"), (1, 40, "diagonals"), (4, 4, "diagonals"), (4, 2, "direct")],
)
def test_which_groups_are_narrow(inputs, outputs, algorithm):
    shapes = (1, 8 * inputs, 28, 28), (8 * outputs, inputs, 3, 3)
    assert algorithm_for(*shapes, (2, 2), ((1, 1), (1, 1)), (1, 1), 8) == algorithm


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("spoilt", [0, 1], ids=["input", "weight"])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (1, 2), (4, 4)])
def test_what_is_not_finite_stays_in_its_group(inputs, outputs, spoilt, value):
    arrays = normal((2, 16 * inputs, 6, 9), 0), normal((16 * outputs, inputs, 3, 3), 1)
    arrays[spoilt][1, -1, 0, 0] = value
    arrays = np.pad(arrays[0], ((0, 0), (0, 0), (1, 1), (1, 1))), arrays[1]
    ours = passes(wg, arrays[0][..., 1:-1, 1:-1], arrays[1], groups=16, padding=1)[0]
    assert_close(ours, torch.conv2d(*map(exact, arrays), groups=16))


def assert_block(rng, x, channels, window, expands=True):
    kernel, *sliding = window
    (first, before), (second, after) = (ACTIVATIONS[i] for i in rng.integers(5, size=2))
    weight = normal((channels, 1, *kernel), 1) / np.float32(np.sqrt(np.prod(kernel)))
    product = normal((channels, x.shape[1], *[1] * len(kernel)), 2) / np.float32(x.shape[1] ** 0.5)
    weights = [weight, normal(channels, 3), *[product, normal(channels, 4)] * expands]
    convolve, (stride, padding, dilation) = getattr(F, f"conv{len(kernel)}d"), sliding
    expected, *exact_weights = map(exact, (x, *weights))
    expected = before(convolve(expected, *exact_weights[2:])) if expands else expected
    expected = F.pad(expected, [amount for pads in padding[::-1] for amount in pads])
    expected = after(convolve(expected, *exact_weights[:2], stride, 0, dilation, channels))
    attrs = {"activation": second, "expansion_activation": first if expands else None}
    geometry = Geometry(*sliding, channels)
    y, sums = native(FUSED_DEPTHWISE, x, *weights, geometry=geometry, with_sums=True, **attrs)
    assert_close(y, expected, 5e-6, (x.shape, channels, window))
    # The rounding error of a sum is that of its terms, which may cancel.
    terms = expected.flatten(2)
    scale = terms.abs().sum(2).nan_to_num(1, 1).numpy() + 1e-3
    np.testing.assert_allclose(sums / scale, terms.sum(2).numpy() / scale, 0, 2e-5)


def test_blocks_in_any_geometry_and_layout(threads):
    rng = np.random.default_rng(0)
    for turn in range(45):
        threads(int(rng.integers(1, 6)))
        size, *window = any_window(rng)
        channels, expands = int(rng.choice([2, 16, 21, 72, 130])), turn % 4 > 0
        shape = int(rng.integers(1, 3)), int(rng.integers(1, 50)) if expands else channels, *size
        x = LAYOUTS[turn % len(LAYOUTS)](normal(shape, 0))
        assert_block(rng, x, channels, window, expands)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("expands", [False, True])
def test_a_block_that_is_cut_into_bands_strips_and_slices(stride, expands, threads):
    threads(4)
    x = channels_last(normal((1, 5 if expands else 203, 40, 150), 0))
    window = (3, 3), (stride, stride), ((0, 1), (1, 0)), (1, 1)
    assert_block(np.random.default_rng(stride), x, 203, window, expands)


@pytest.mark.parametrize(("inputs", "size"), [(96, (14, 13)), (163, (7, 9)), (256, (30, 19))])
def test_an_expansion_that_is_deep_enough_for_paired_products(inputs, size, threads):
    threads(2)
    x = normal((1, inputs, *size), 0)
    x[0, 5, 2, 3], x[0, :, 4, 1], x[0, 9, 6, 8] = np.inf, 0, 30  # these get the plain sum
    window = (3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1)
    assert_block(np.random.default_rng(inputs), channels_last(x), 500, window)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_block_spreads_what_is_not_finite_as_its_parts_do(value):
    rng, x = np.random.default_rng(1), normal((2, 6, 9, 8), 0)
    x[1, 3, 8, 0] = value
    for _ in range(6):
        assert_block(rng, x, 21, ((3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1)))
