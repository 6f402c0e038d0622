import numpy as np
import pytest

from kernels.harness import assert_close, assert_passes_match, in_layouts, native, normal
from wingrad.ops.activations import SILU_GRAD
from wingrad.ops.batch_norm import BATCH_NORM_TRAINING
from wingrad.ops.elementwise import MUL
from wingrad.ops.fused import FUSED_CHANNEL_SUMS, Formula, Instruction
from wingrad.ops.normalization import LAYER_NORM
from wingrad.ops.reductions import SUM

pytestmark = pytest.mark.usefixtures("each_build")


@pytest.mark.parametrize("shape", [(17, 3), (5, 67, 33), (3, 19, 25, 27), (7, 1, 9, 5, 2)], ids=str)
@pytest.mark.parametrize("training", [True, False])
def test_both_passes(shape, training):
    weight, bias, mean, spread = normal((4, shape[1]), 1)

    def batch_norm(api, x, weight, bias):
        statistics = (api.tensor(array, dtype=x.dtype) for array in (mean, np.exp(spread)))
        return api.nn.functional.batch_norm(x, *statistics, weight, bias, training)

    assert_passes_match(batch_norm, normal(shape, 0) + 2, weight, bias)


@pytest.mark.parametrize("shape", [(9, 1), (3, 5, 67), (40, 384), (2, 1500)], ids=str)
@pytest.mark.parametrize("offset", [0, 1000])
def test_layer_norm(shape, offset):
    arrays = normal(shape, 0) + np.float32(offset), *normal((2, shape[-1]), 1)
    x, weight, bias = (array.astype(np.float64) for array in arrays)
    centred = x - x.mean(-1, keepdims=True)
    expected = centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias
    np.testing.assert_allclose(native(LAYER_NORM, *arrays, eps=1e-5), expected, 0, 3e-6)


def statistics(x):
    ones = np.ones(x.shape[1], np.float32)
    return native(BATCH_NORM_TRAINING, x, ones, 0 * ones, eps=1e-5)


def assert_statistics(x, tolerance):
    _, *actual = statistics(x)
    for ours, expected in zip(actual, (x.mean(0, float), x.var(0, float)), strict=True):
        np.testing.assert_allclose(ours, expected, tolerance)


@pytest.mark.parametrize(
    ("mean", "deviation"), [(1e4, 1e-2), (-1e7, 3), (0.1, 0), (1e-12, 1e-15), (1e20, 1e16)]
)
def test_statistics_lose_nothing_to_a_large_mean(mean, deviation):
    assert_statistics(normal((20_011, 19), 0) * deviation + mean, 1e-6)


@pytest.mark.parametrize("row", [0, 5, 16])
def test_statistics_survive_an_outlier(row):
    x = normal((20_011, 19), 0) + 1
    x[row] = 1e4
    # Runs of 16 rows are summed about their first, so an outlier there counts 16 times over.
    assert_statistics(x, 1e-6 if row % 16 else 16e-6)


def test_a_large_mean_costs_the_output_only_its_own_rounding():
    x = normal((1001, 19), 0) * 0.1 + 1000
    scale = 1 / np.sqrt(x.var(0, float) + 1e-5)
    error = np.abs(statistics(x)[0] - (x - x.mean(0, float)) * scale)
    assert np.all(error <= np.spacing(np.float32(1000)) / 2 * scale + 1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 16, 40])
def test_a_non_finite_value_spoils_its_channel_alone(value, row):
    x = normal((41, 19), 0)
    x[row, 17] = value
    for result in statistics(x):
        assert np.all(np.isfinite(result) == (np.arange(19) != 17))


@pytest.mark.parametrize("keepdims", [False, True])
def test_sum_over_all_axes_but_one(keepdims):
    x = normal((7, 37, 131), 0) + 1
    for axes in ((0, 1), (0, 2), (1, 2)):
        expected = x.sum(axes, float, keepdims=keepdims)
        for (laid_out,) in in_layouts(x):
            assert_close(native(SUM, laid_out, axes=axes, keepdims=keepdims), expected)


def test_a_long_sum_stays_accurate():
    x = np.full((1_000_003, 3), 0.1, np.float32)
    assert_close(native(SUM, x, axes=(0,), keepdims=False), x.sum(0, float), 2e-7)


@pytest.mark.parametrize("shape", [(5, 3, 70), (3, 27, 5, 9), (2, 211, 7, 19)], ids=str)
def test_the_sums_of_a_gradient_that_is_made_on_the_way(shape):
    """That of a SiLU behind the gate of squeeze-and-excite."""
    (x, grad), vectors = normal((2, *shape), 0), normal((3, shape[1]), 1)
    ones = (1,) * (len(shape) - 2)
    gate, axes = normal(shape[:2] + ones, 2), (0, *range(2, len(shape)))
    formula = Formula(3, (Instruction(MUL, (), (1, 2)), Instruction(SILU_GRAD, (), (3, 0))), (4,))
    center, scale, shift = vectors.astype(float).reshape(3, -1, *ones)
    z = (x - center) * scale + shift
    sigmoid = 1 / (1 + np.exp(-z))
    made = sigmoid * (1 + z * (1 - sigmoid)) * grad * gate
    expected = made, made.sum(axes), (made * (x - center)).sum(axes)
    for source, *operands in in_layouts(x, grad, gate):
        actual = native(FUSED_CHANNEL_SUMS, source, *vectors, *operands, formula=formula)
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, 4e-6)
