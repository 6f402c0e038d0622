"""How long a run would take on this machine, from a few of its steps."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from wingrad import cuda
from wingrad.backends.cpu.runtime import get_num_threads
from wingrad.core.device import DeviceLike, as_device
from wingrad.data import DataLoader
from wingrad.distribute import Strategy
from wingrad.recipes.fitting import loaders_for, trainer_for
from wingrad.recipes.outputs import write_model
from wingrad.recipes.preparing import task_for
from wingrad.recipes.task import Settings

_WARM_UP = 2  # steps, which trace and fill the caches
_LEAST_STEPS, _SECONDS = 3, 3.0


def estimate(data: str, settings: Settings, workers: int | None, device: DeviceLike) -> float:
    """The seconds of all epochs, with preparing and exporting. Nothing is kept."""
    start = perf_counter()
    task, *_ = task_for(Path(data), settings, Strategy())
    task.model.to(as_device(device))
    training, validation = loaders_for(task, workers)
    trainer = trainer_for(task, task.epochs * len(training) + 10**6, Strategy())
    seconds = perf_counter() - start
    seconds += _passes(lambda batches: trainer.fit(batches, verbose=False), training, task.epochs)
    if validation is not None:  # after each epoch, and for the report
        seconds += _passes(trainer.evaluate, validation, task.epochs + 1)
    start = perf_counter()
    with TemporaryDirectory() as folder:
        write_model(task, Path(folder))
    return seconds + perf_counter() - start


def _passes(consume: Callable[[Any], object], loader: DataLoader[Any], count: int) -> float:
    times = [perf_counter()]

    def batches() -> Iterator[Any]:
        while True:
            with closing(iter(loader)) as one_pass:
                for batch in one_pass:
                    yield batch
                    times.append(perf_counter())
                    is_enough = (
                        len(times) > _WARM_UP + _LEAST_STEPS
                        and times[-1] > times[_WARM_UP] + _SECONDS
                    )
                    if is_enough or len(times) > max(count * len(loader), _WARM_UP + 1):
                        return

    consume(batches())
    steps = [later - earlier for earlier, later in pairwise(times)]
    rest = max(count * len(loader) - _WARM_UP, 0)
    return sum(steps[:_WARM_UP]) + rest * fmean(steps[_WARM_UP:])


def resource(device: DeviceLike) -> str:
    """As the catalogs name it: "NVIDIA A100-SXM4-80GB" is "A100-80GB"."""
    if as_device(device).type == "cpu":
        return f"cpu:{get_num_threads()}"
    name = cuda.get_device_name(device)
    short = (
        match[0]
        if (match := re.search(r"\b[A-Z]{1,2}\d+[A-Z]?\b", name))
        else re.sub(r"\W|NVIDIA", "", name)
    )
    return f"{short}{'-80GB' * (short == 'A100' and '80GB' in name)}:1"
