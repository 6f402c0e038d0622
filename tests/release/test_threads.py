"""One model, called from many threads at once."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest

import wingrad as wg


@pytest.mark.parametrize("calls", [8, pytest.param(500, marks=pytest.mark.slow)])
def test_eight_threads_get_right_answers(calls):
    model = wg.models.resnet18(num_classes=10).eval()
    images = [wg.randn(1 + i % 2, 3, 32 + 8 * (i % 3), 40) for i in range(8)]
    with wg.no_grad():
        expected = [
            each.numpy() for each in map(deepcopy(model).double(), map(wg.Tensor.double, images))
        ]
    functions = model, wg.function(model)

    @wg.no_grad()
    def call(seed):
        for number, chosen in enumerate(
            np.random.default_rng(seed).integers(len(images), size=calls)
        ):
            found, right = functions[number % 2](images[chosen]).numpy(), expected[chosen]
            np.testing.assert_allclose(found, right, atol=1e-5 * np.abs(right).max())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(8)))
