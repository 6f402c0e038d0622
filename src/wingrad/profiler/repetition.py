"""Profiling a model over many runs, and measuring what the profiling costs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from wingrad import cuda
from wingrad.core.device import CPU, Device
from wingrad.core.mode import no_grad
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.graph import function
from wingrad.graph.nested import flatten
from wingrad.nn import Module
from wingrad.optim import SGD
from wingrad.profiler.results import profile

_WARM_UP = 3  # runs, which trace, make an optimiser's state and pack the weights
_LEAST_RUNS = 5
_MOST_RUNS = 500  # unless asked for, as each run's events stay in memory


class Overhead(NamedTuple):
    """What profiling adds to a run, as a fraction: the median over pairs of runs."""

    fraction: float
    margin: float  # of about 95% confidence
    unprofiled_seconds: float


def workload(
    model: Module, inputs: Sequence[Any], train: bool, eager: bool
) -> Callable[[], object]:
    """Inference, or a step of SGD with momentum on the mean square of the outputs."""
    if not train:
        forward = model if eager else function(model)
        return no_grad()(lambda: forward(*inputs))
    parameters = [each for each in model.train().parameters() if each.requires_grad]
    if not parameters:
        raise ArgumentError("the model has no weights to train; leave out --train")
    optimizer = SGD(parameters, lr=1e-9, momentum=0.9)  # too slow to diverge on a made-up loss

    def step(*inputs: Any) -> None:
        optimizer.zero_grad()
        outputs = [y for y in flatten(model(*inputs))[0] if isinstance(y, Tensor)]
        losses = [(y * y).mean() for y in outputs if y.requires_grad]
        if not losses:
            raise ArgumentError("no output of the model has a gradient; leave out --train")
        sum(losses[1:], losses[0]).backward()
        optimizer.step()

    run = step if eager else function(step)
    return lambda: run(*inputs)


def repeat(
    run: Callable[[], object],
    device: Device,
    runs: int | None,
    seconds: float = 2,
    file_names: Sequence[str] = (),
) -> tuple[profile, Overhead]:
    """Profile `runs` runs, or as many as fit in `seconds`, each beside one that is not profiled."""
    profiled = profile()
    profiled._file_names = file_names

    def timed(is_profiled: bool) -> float:
        start = perf_counter()
        with profiled if is_profiled else nullcontext():
            run()
            if device != CPU:
                cuda.synchronize(device)
        return perf_counter() - start

    usual = min(timed(False) for _ in range(_WARM_UP))
    runs = runs or min(max(round(seconds / 2 / usual), _LEAST_RUNS), _MOST_RUNS)
    # Each goes first in turn, so that neither gains from the other's warming of the caches.
    pairs = [{on: timed(on) for on in (index % 2 == 0, index % 2 == 1)} for index in range(runs)]
    low, middle, high = np.percentile([pair[True] / pair[False] for pair in pairs], (25, 50, 75))
    margin = 1.57 * (high - low) / runs**0.5  # the notch of a box plot
    unprofiled = np.median([pair[False] for pair in pairs])
    return profiled, Overhead(float(middle - 1), float(margin), float(unprofiled))
