import numpy as np
import pytest

from kernels.harness import assert_close, in_layouts, native, normal
from wingrad.ops.normalization import RMS_NORM

pytestmark = pytest.mark.usefixtures("each_build")


def expected(x, weight, eps):
    axes, wide = tuple(range(-weight.ndim, 0)), x.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return wide / np.sqrt(np.square(wide).mean(axes, keepdims=True) + eps) * weight


@pytest.mark.parametrize(
    ("shape", "rank"), [((9, 1), 1), ((3, 5, 67), 1), ((3, 5, 7), 2), ((40, 1500), 1)], ids=str
)
def test_sizes_and_layouts(shape, rank):
    for x, weight in in_layouts(normal(shape, 0) + 3, normal(shape[-rank:], 1)):
        assert_close(native(RMS_NORM, x, weight, eps=0.1), expected(x, weight, 0.1))


def test_a_row_that_is_not_finite_spoils_no_other():
    x, weight = normal((5, 19), 0), normal((19,), 1)
    x[0, 3], x[2, 18], x[4] = np.nan, np.inf, 0
    assert_close(native(RMS_NORM, x, weight, eps=0.0), expected(x, weight, 0.0))
