"""Times every algorithm on random shapes, and holds the cost model's choices against the fastest.

    python tests/winograd/fit_cost.py [SHAPES]

It also searches for better constants on half of the shapes, and tries them on the other half.
"""

import sys
import timeit
from itertools import product
from unittest import mock

import numpy as np

from wingrad.backends.cpu import _native, correlation
from wingrad.backends.cpu.arrays import empty_channels_last
from wingrad.winograd import cost

CONSTANTS = "_INPUT_TRANSFORM", "_OUTPUT_TRANSFORM", "_WEIGHT_TRANSFORM", "_WEIGHT_STREAM"


def problems(count):
    random = np.random.default_rng(0)
    while count:
        batch, side, inputs = np.exp(random.uniform(np.log([1, 3, 3]), np.log([33, 200, 900])))
        sizes = batch, side, side * random.uniform(0.7, 1.5), inputs, inputs * 2 ** random.normal()
        problem = cost.Problem(*(max(int(size), 2) for size in sizes), (3, 3))
        if 1e7 < cost.multiplications(problem, None) < 2e9:
            count -= 1
            yield problem


def seconds(problem, tile, transforms_weights):
    batch, height, width, inputs, outputs, kernel = problem
    shapes = (
        (batch, inputs, height, width),
        (outputs, inputs, *kernel),
        (batch, outputs, height, width),
    )
    x, weight, y = map(empty_channels_last, shapes)
    x[...] = weight[...] = 0.5
    window = correlation.Window(kernel, (1, 1), (1, 1), (1, 1))
    with mock.patch.object(correlation, "choose_tile", lambda *_, **__: tile):
        plan = correlation.Correlation(inputs, y.shape, window, 1, "auto", transforms_weights=False)
    packed = plan.pack(weight)

    def run():
        weights = plan.pack(weight) if transforms_weights else packed
        plan.run(x, weight.view, weights, y, correlation.Epilogue())

    return min(timeit.repeat(run, number=1, repeat=7))


def losses(measured, constants):
    """Each choice's time over the least, less 1."""

    def loss(problem, transforms, times):
        options = {"algorithm": "auto", "transforms_weights": transforms}
        return (
            times[cost.choose_tile(problem, _native.lanes(), **options)] / min(times.values()) - 1
        )

    with mock.patch.multiple(cost, **dict(zip(CONSTANTS, constants, strict=True))):
        return np.array([loss(*each) for each in measured])


measured = [
    (problem, mode, {t: seconds(problem, t, mode) for t in cost.allowed_tiles(problem, "auto")})
    for problem in problems(int(sys.argv[1]) if sys.argv[1:] else 200)
    for mode in (False, True)
]
fitted, unseen = measured[: len(measured) // 2], measured[len(measured) // 2 :]
present = np.array([getattr(cost, name) for name in CONSTANTS])
candidates = (present * factors for factors in product((1, 0.3, 0.6, 1.5, 2.2), repeat=4))
best = min(candidates, key=lambda constants: losses(fitted, constants).mean())
for label, constants in (("present", present), ("fitted", best)):
    lost = losses(unseen, constants)
    print(label, constants, f"lose {lost.mean():.1%} to the best choice, at worst {lost.max():.0%}")
