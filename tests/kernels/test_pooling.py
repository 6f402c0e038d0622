import numpy as np
import pytest

from kernels.harness import assert_passes_match, normal

pytestmark = pytest.mark.usefixtures("each_build")


def assert_pools(name, x, *arguments, **options):
    def pool(api, x):
        return getattr(api.nn.functional, f"{name}{x.ndim - 2}d")(x, *arguments, **options)

    assert_passes_match(pool, x)


@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_any_window(name, threads):
    rng = np.random.default_rng(0)
    for seed in range(12):
        threads(int(rng.choice([1, 3, 5])))
        rank = 1 + (seed % 3 > 0)
        kernel, stride, dilation = rng.integers(1, [[6], [5], [3]], (3, rank)).tolist()
        padding = [int(rng.integers(size // 2 + 1)) for size in kernel]
        options = {"ceil_mode": bool(rng.integers(2))}
        if name == "max_pool":
            options["dilation"] = dilation
        else:
            options["count_include_pad"] = bool(rng.integers(2))
        shape = (*rng.integers(1, [4, 70]), *rng.integers(9, 20, rank))
        assert_pools(name, normal(shape, seed), kernel, stride, padding, **options)


@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_one_image_is_shared_out_by_channels(name):
    assert_pools(name, normal((1, 83, 21, 19), 0), 3, 2, 1)


def test_the_first_of_equal_maxima_wins_and_so_does_nan():
    x = normal((2, 19, 11, 9), 0).round()
    for value, replacement in ((2, np.nan), (1, np.inf), (0, -np.inf)):
        x[x == value] = replacement
    x[0, :, :4] = -np.inf
    assert_pools("max_pool", x, 3, 2, 1)


def test_a_global_average_stays_accurate():
    assert_pools("adaptive_avg_pool", np.full((1, 3, 301, 203), 0.1, np.float32), 1)
