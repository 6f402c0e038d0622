"""One model, called from many threads at once."""

import time
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest

import wingrad as wg


@pytest.mark.parametrize("seconds", [1, pytest.param(60, marks=pytest.mark.slow)])
def test_eight_threads_get_right_answers(seconds):
    model = wg.models.resnet18(num_classes=10).eval()
    images = [wg.randn(1 + i % 2, 3, 32 + 8 * (i % 3), 40) for i in range(8)]
    with wg.no_grad():
        expected = [
            each.numpy() for each in map(deepcopy(model).double(), map(wg.Tensor.double, images))
        ]
    functions, end = (model, wg.function(model)), time.monotonic() + seconds

    @wg.no_grad()
    def call(seed):
        random, calls = np.random.default_rng(seed), 0
        while calls < 4 or time.monotonic() < end:
            chosen, calls = random.integers(len(images)), calls + 1
            found, right = functions[calls % 2](images[chosen]).numpy(), expected[chosen]
            np.testing.assert_allclose(found, right, atol=1e-5 * np.abs(right).max())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(8)))
