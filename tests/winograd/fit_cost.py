"""Times every algorithm on random shapes, and holds the cost model's choices against the fastest.

    python tests/winograd/fit_cost.py [SHAPES [FILE]]

It also fits the constants on half of the shapes, and tries them on the other half. FILE keeps the
times, so that another run need only add to them.
"""

import json
import sys
import timeit
from math import prod
from pathlib import Path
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

CONSTANTS = [
    *("_INPUT_TRANSFORM", "_OUTPUT_TRANSFORM", "_WEIGHT_TRANSFORM", "_TILE", "_SHORT_SUM"),
    *("_TAP", "_DIRECT_OUTPUT", "_ODD_VECTOR", "_WEIGHT_STREAM", "_LATE_TRANSFORM"),
]
KERNELS = [
    *[(3, 3)] * 6,
    *[(3, 3, 3)] * 2,
    *[(5, 5), (7, 7), (2, 2), (1, 3), (1, 7), (7, 1)],
    *[(3,), (5,), (7,), (11,), (31,)],
]


def layers(count):
    """The shapes of an input and a weight, and their geometry."""
    random = np.random.default_rng(0)
    while count:
        kernel = KERNELS[random.integers(len(KERNELS))]
        longest = (20_000, 200, 50)[len(kernel) - 1]
        batch, side, inputs = np.exp(random.uniform(np.log([1, 3, 3]), np.log([17, longest, 900])))
        groups = int(random.choice([1, 1, 1, 1, 4, 16]))
        dilation = int(random.choice([1, 1, 1, 1, 2, 5]))
        inputs, outputs = (max(int(each), 2) for each in (inputs, inputs * 2 ** random.normal()))
        if random.random() < 0.7:
            inputs, outputs = (-(-each // 8) * 8 for each in (inputs, outputs))
        size = [max(int(side * random.uniform(0.7, 1.5)), 2) for _ in kernel]
        x, weight = (int(batch), groups * inputs, *size), (groups * outputs, inputs, *kernel)
        padding = tuple((dilation * (taps // 2), dilation * ((taps - 1) // 2)) for taps in kernel)
        if 1e7 < x[0] * prod(size) * prod(weight) < 6e8 and prod(weight) < 6e6:
            count -= 1
            yield x, weight, Geometry((1,) * len(size), padding, (dilation,) * len(size), groups)


def problem_of(x, weight, geometry):
    with mock.patch.object(correlation, "choose_tile", return_value=None) as choose:
        _method.__wrapped__(x, weight, geometry, True, _native.lanes())
    return choose.call_args and choose.call_args.args[0]


def seconds(layer, tiles, transforms_weights):
    *shapes, geometry = layer
    x, weight = (
        np.moveaxis(np.full((n, *size, c), 0.5, np.float32), -1, 1) for n, c, *size in shapes
    )
    specs, times = [Spec(shape, float32) for shape in shapes], []
    for tile in tiles:
        own = weight if transforms_weights else stored(weight.copy("K"))  # keeps its packed form
        attrs = {"geometry": geometry}
        _method.cache_clear()
        with mock.patch.object(correlation, "choose_tile", return_value=tile):
            convolve = EagerKernel(CONV, specs, attrs)
            times.append(min(timeit.repeat(lambda: convolve(x, own), number=1, repeat=5)))  # noqa: B023
    return times


def measure(count, file):
    """For each shape and way to keep weights: the problem, its tiles and their times."""
    known, measured = json.loads(file.read_text()) if file and file.exists() else {}, []
    for layer in layers(count):
        if not (problem := problem_of(*layer)):  # narrow groups have a kernel of their own
            continue
        tiles = cost.allowed_tiles(problem, "auto")
        for transforms in (False, True):
            if (key := str((layer, transforms))) not in known:
                known[key] = seconds(layer, tiles, transforms)
                if file:
                    file.write_text(json.dumps(known))
            measured.append((problem, transforms, tiles, np.array(known[key])))
    return measured


def modelled(measured, constants):
    """Each problem's times and costs."""
    with mock.patch.multiple(cost, **dict(zip(CONSTANTS, constants, strict=True))):
        for problem, transforms, tiles, times in measured:
            options = {"lanes": _native.lanes(), "transforms_weights": transforms}
            yield times, np.array([cost.cost(problem, tile, **options) for tile in tiles])


def misfit(measured, constants):
    """Only ratios within a problem matter, and most those among its quicker algorithms."""
    parts = []
    for times, costs in modelled(measured, constants):
        errors, weights = np.log(costs / times), (times.min() / times) ** 2
        parts.append(weights * (errors - np.average(errors, weights=weights)))
    return np.concatenate(parts)


def fit(measured, start):
    """Gauss-Newton on the constants' logarithms, held loosely to where they start."""
    logs, identity = np.log(start), np.eye(len(start))
    for _ in range(5):
        here = misfit(measured, np.exp(logs))
        slopes = [(misfit(measured, np.exp(logs + 0.01 * row)) - here) / 0.01 for row in identity]
        matrix = np.vstack([np.transpose(slopes), 0.1 * identity])
        logs -= np.linalg.lstsq(matrix, np.concatenate([here, 0.1 * (logs - np.log(start))]))[0]
    return np.exp(logs).round(2)


count, file = int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2:] and Path(sys.argv[2])
measured = measure(count, file)
fitted, unseen = measured[: len(measured) // 2], measured[len(measured) // 2 :]
present = np.array([getattr(cost, name) for name in CONSTANTS])
for label, constants in (("present", present), ("fitted", fit(fitted, present))):
    lost = np.array([t[c.argmin()] / t.min() - 1 for t, c in modelled(unseen, constants)])
    print(label, dict(zip(CONSTANTS, constants.tolist(), strict=True)))
    print(f"  lose {lost.mean():.1%} to the best choice, at worst {lost.max():.0%}")
