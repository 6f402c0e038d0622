"""On the GPU too, a weight that is not finite reaches just what it reaches in PyTorch."""

import numpy as np
import pytest
from kernels.harness import normal
from kernels.not_finite import assert_all_passes_alike, assert_any_geometry_alike

import wingrad as wg

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("on_gpu")]


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize("padding", [0, 1])
def test_an_infinite_corner_of_the_kernel(algorithm, name, padding):
    weight = normal((6, 6, 3, 3), 1)
    weight[0, 0, 0, 0], weight[1, 2, 2, 2] = np.inf, -np.inf
    with wg.conv_algorithm(algorithm):
        assert_all_passes_alike((2, 6, 7, 9), weight, name=name, padding=padding)


@pytest.mark.slow
@pytest.mark.parametrize("transposed", [False, True])
def test_any_geometry(transposed):
    assert_any_geometry_alike(transposed, 6)
