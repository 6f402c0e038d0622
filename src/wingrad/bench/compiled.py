"""`torch.compile` with Wingrad's backend, beside eager PyTorch and its default compiler.

Each trains in a process of its own, where its first step finds no cache and its memory shows.
"""

import os
import resource
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch

from wingrad.backends.cpu.runtime import get_num_threads
from wingrad.bench.files import outputs, predictor
from wingrad.bench.frameworks import to_array
from wingrad.bench.method import Case, Contender, Result, SelfTimed, Trial, measure
from wingrad.bench.options import WINGRAD, Options, Peer
from wingrad.bench.pytorch_models import Workload
from wingrad.bench.training import SETTLING_STEPS, TOLERANCE
from wingrad.core.op import Array
from wingrad.graph import function
from wingrad.onnx import load

EAGER, DEFAULT_COMPILER = "eager", "inductor"
FROM_ONNX = "wingrad, from ONNX"


class Start(NamedTuple):
    """Of a training run."""

    first_seconds: float
    later_seconds: float
    peak_bytes: int  # resident, of the whole process


class Training(NamedTuple):
    result: Result
    channels_last: bool
    starts: dict[str, Start]  # by the backend


def _compiled(model: Any, backend: str) -> Any:
    return model if backend == EAGER else torch.compile(model, backend=backend)


def _loss(scores: torch.Tensor) -> torch.Tensor:
    shape = len(scores), *scores.shape[2:]
    labels = torch.randint(scores.shape[1], shape, generator=torch.Generator().manual_seed(0))
    return torch.nn.functional.cross_entropy(scores, labels)


_step: Callable[[], float]  # of the process's one training run


def _start(
    workload: Workload, backend: str, channels_last: bool, threads: int, cache: str
) -> Start:
    global _step
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
    torch.set_num_threads(threads)
    model, inputs = workload.build(channels_last)
    optimizer, run = torch.optim.AdamW(model.train().parameters(), 1e-4), None

    def step() -> float:
        nonlocal run
        began = perf_counter()
        run = _compiled(model, backend) if run is None else run
        optimizer.zero_grad()
        _loss(run(*inputs)).backward()
        optimizer.step()
        return perf_counter() - began

    _step = step
    first, *later = [step() for _ in range(1 + SETTLING_STEPS)]
    unit = 1 if sys.platform == "darwin" else 1024
    return Start(first, min(later), unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def _next_step() -> float:
    return _step()


def _gradients(workload: Workload, backend: str, channels_last: bool) -> Array:
    """Those of a fresh model. The one for text has dropout, which differs between backends."""
    model, inputs = workload.build(channels_last)
    _loss(_compiled(model.train(not workload.is_text), backend)(*inputs)).backward()
    return np.concatenate([to_array(each.grad).ravel() for each in model.parameters()])


def train(name: str, workload: Workload, options: Options) -> Training:
    """The compilers get the layout in which eager PyTorch is faster."""
    with ExitStack() as stack:

        def started(backend: str, channels_last: bool) -> tuple[Start, ProcessPoolExecutor]:
            cache = stack.enter_context(TemporaryDirectory(prefix="wingrad-bench-"))
            process = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            start = process.submit(
                _start, workload, backend, channels_last, get_num_threads(), cache
            )
            return start.result(), process

        def contender(backend: str) -> Contender:
            process = runs[backend][1]
            return SelfTimed(
                WINGRAD if backend == WINGRAD else Peer.PYTORCH,
                lambda: process.submit(_next_step).result(),
                setting=backend,
                read=lambda _: process.submit(_gradients, workload, backend, last).result(),
            )

        layouts = (False,) if workload.is_text else (False, True)
        eager = {each: started(EAGER, each) for each in layouts}
        last = min(eager, key=lambda each: eager[each][0].later_seconds)
        runs = {WINGRAD: started(WINGRAD, last), EAGER: eager[last]}
        runs[DEFAULT_COMPILER] = started(DEFAULT_COMPILER, last)
        trial = Trial([*map(contender, runs)], contender(EAGER).read(None))
        result = measure(Case("compiled training step", name, lambda: trial, TOLERANCE), options)
    return Training(result, last, {backend: start for backend, (start, _) in runs.items()})


def inference_case(name: str, workload: Workload) -> Case:
    return Case("compiled inference", name, partial(_prepare_inference, workload))


def _prepare_inference(workload: Workload) -> Trial:
    torch.set_num_threads(get_num_threads())
    torch.compiler.reset()
    model, inputs = workload.build(channels_last=False, batch=1)
    with TemporaryDirectory(prefix="wingrad-bench-") as folder:
        with warnings.catch_warnings(action="ignore"):  # of tracing, and of this exporter's age
            torch.onnx.export(model.eval(), inputs, path := Path(folder, "m.onnx"), dynamo=False)
        imported = predictor(function(load(path)), [*map(to_array, inputs)])

    def contender(runtime: str, backend: str) -> Contender:
        run = torch.no_grad()(partial(_compiled(model, backend), *inputs))
        return Contender(runtime, run, read=to_array)

    from_onnx = Contender(FROM_ONNX, imported, read=lambda y: outputs(y)[0])
    eager = contender(Peer.PYTORCH, EAGER)
    return Trial([contender(WINGRAD, WINGRAD), from_onnx, eager], eager.read(eager.run()))
