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
from wingrad.backends.cpu.convolution import _method
from wingrad.backends.cpu.kernels import EagerKernel
from wingrad.core.dtype import float32
from wingrad.core.spec import Spec
from wingrad.core.storage import stored
from wingrad.ops.convolution import CONV, Geometry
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
    shapes = (batch, height, width, inputs), (outputs, *kernel, inputs)
    x, weight = (np.full(shape, 0.5, np.float32).transpose(0, 3, 1, 2) for shape in shapes)
    weight = weight if transforms_weights else stored(weight)  # which keeps its packed form
    specs = [Spec(each.shape, float32) for each in (x, weight)]
    convolve = EagerKernel(CONV, specs, {"geometry": Geometry((1, 1), ((1, 1), (1, 1)), (1, 1))})
    _method.cache_clear()
    with mock.patch.object(correlation, "choose_tile", lambda *_, **__: tile):
        return min(timeit.repeat(lambda: convolve(x, weight), number=1, repeat=9))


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
