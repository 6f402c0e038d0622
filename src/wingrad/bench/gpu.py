"""Layers and networks on a GPU beside PyTorch with cuDNN, in strict float32 and in TF32.

The inputs already lie on the GPU, the clock is the GPU's, and every error is against float64.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wingrad import cuda
from wingrad.backends.cuda import gpu_at
from wingrad.backends.cuda.ops.convolution import algorithm_for
from wingrad.bench import layers, training
from wingrad.bench.frameworks import Framework, frameworks, random_array, to_array
from wingrad.bench.layers import Layer, Pass
from wingrad.bench.method import Answer, Case, Contender, Trial
from wingrad.bench.networks import NETWORKS, Network
from wingrad.bench.options import GPU_SUITES, Options, Peer, Suite
from wingrad.core.device import as_device
from wingrad.core.dtype import float32
from wingrad.core.op import Array
from wingrad.core.precision import get_float32_matmul_precision, set_float32_matmul_precision
from wingrad.errors import ArgumentError, DeviceError
from wingrad.graph import function


class Precision(NamedTuple):
    name: str
    allows_tf32: bool
    tolerance: float
    step_tolerance: float


# TF32 rounds each factor by up to 5e-4, where float32 does so by 6e-8.
PRECISIONS = (
    Precision("float32", False, 1e-4, training.TOLERANCE),
    Precision("TF32", True, 1e-2, 0.3),
)

_LAYER_BATCH = 32
_BATCH_FACTOR = 4  # of a training step, over the CPU's
_CALLS = 10  # for each reading of the clock, so that the GPU's queue fills as in real work

LAYERS = {
    "3x3": [
        Layer(_LAYER_BATCH, side, width, width)
        for side, width in layers.VGG_STAGES + layers.RESNET_STAGES
    ],
    "other": [
        layer._replace(batch=_LAYER_BATCH) for layer in layers.LAYERS["other"] if layer.batch == 1
    ],
}


@dataclass
class _OnGpu(Contender):
    def time(self) -> float:
        return gpu_at(as_device("cuda")).seconds_for(super().time) / self.calls


def cases(options: Options) -> Iterator[Case]:
    _require_supported(options)
    for precision in PRECISIONS:
        if Suite.LAYERS in options.suites:
            for family, members in LAYERS.items():
                for pass_ in Pass:
                    yield from (layer_case(family, x, pass_, precision, options) for x in members)
        for suite, case in ((Suite.INFERENCE, inference_case), (Suite.TRAINING, training_case)):
            if suite in options.suites:
                yield from (case(x, NETWORKS[x], precision, options) for x in options.networks)


def _require_supported(options: Options) -> None:
    as_device(options.device)
    if suites := [each for each in options.suites if each not in GPU_SUITES]:
        raise ArgumentError(f"{suites[0]} cannot be timed on a GPU; {', '.join(GPU_SUITES)} can")
    if others := [peer for peer in options.peers if peer is not Peer.PYTORCH]:
        raise ArgumentError(f"on a GPU the only peer is pytorch, not {others[0]}")
    if options.peers:
        import torch

        if not torch.cuda.is_available():
            raise DeviceError("this PyTorch cannot use the GPU; reinstall it, or give --no-peers")


@contextmanager
def _settings(precision: Precision, options: Options) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(cuda.device(options.device))
        stack.callback(cuda.empty_cache)  # the two frameworks cannot use each other's spare memory
        stack.callback(set_float32_matmul_precision, get_float32_matmul_precision())
        set_float32_matmul_precision("high" if precision.allows_tf32 else "highest")
        if options.peers:
            import torch

            stack.callback(torch.cuda.empty_cache)
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision(get_float32_matmul_precision())
            cudnn = torch.backends.cudnn
            stack.enter_context(cudnn.flags(True, benchmark=True, allow_tf32=precision.allows_tf32))
        yield


def _contender(
    framework: Framework, run: Callable[[], Any], read: Callable[[Any], Array] = to_array
) -> Contender:
    return _OnGpu(framework.runtime, run, setting=framework.setting, read=read, calls=_CALLS)


def layer_case(
    family: str, layer: Layer, pass_: Pass, precision: Precision, options: Options
) -> Case:
    def prepare() -> Trial:
        arrays, everyone = layer.arrays(), frameworks(options)
        doubles = [array.astype(np.float64) for array in arrays]
        expected = to_array(layers.work_of(everyone[0], layer, pass_, doubles)())
        contenders = [_contender(x, layers.work_of(x, layer, pass_, arrays)) for x in everyone]
        algorithm = algorithm_for(layer.input_shape, layer.weight_shape, layer.geometry, float32)
        return Trial(contenders, expected, algorithm.name)

    group = f"{family} {pass_} in {precision.name}"
    settings = partial(_settings, precision, options)
    return Case(group, str(layer), prepare, precision.tolerance, layer.flops, settings)


def _model_for(framework: Framework, network: Network, model: Any) -> Any:
    own = deepcopy(model) if framework.is_ours else network.twin(model, framework)
    return own.to(framework.device)


def inference_case(name: str, network: Network, precision: Precision, options: Options) -> Case:
    def predictor(framework: Framework, model: Any, image: Array) -> Callable[[], Any]:
        run = function(model.eval()) if framework.is_ours else model.eval()
        return partial(framework.no_grad()(run), framework.tensor(image))

    def prepare() -> Trial:
        model, image = network.build(), random_array(1, 3, network.side, network.side)
        ours, *_ = everyone = frameworks(options)
        exact = predictor(ours, _model_for(ours, network, model).double(), image.astype(np.float64))
        contenders = [
            _contender(each, predictor(each, _model_for(each, network, model), image))
            for each in everyone
        ]
        return Trial(contenders, to_array(exact()))

    settings = partial(_settings, precision, options)
    return Case(
        f"inference in {precision.name}", name, prepare, precision.tolerance, None, settings
    )


def training_case(name: str, network: Network, precision: Precision, options: Options) -> Case:
    network = replace(network, training_batch=network.training_batch * _BATCH_FACTOR)

    def trainer(framework: Framework, model: Any, images: Array, labels: Array) -> Contender:
        step = training.step_of(framework, model.train(), labels)
        weights = partial(training.sample_of_weights, model)
        initial = weights()
        return _contender(
            framework, partial(step, framework.tensor(images)), lambda _: weights() - initial
        )

    def exact_update(ours: Framework, model: Any, images: Array, labels: Array) -> Answer:
        doubled = _model_for(ours, network, model).double()
        exact = trainer(ours, doubled, images.astype(np.float64), labels)
        return exact.read(exact.run())

    def prepare() -> Trial:
        model, everyone = network.build(), frameworks(options)
        batch = training.batch_for(network, model)
        expected = exact_update(everyone[0], model, *batch)
        cuda.empty_cache()
        return Trial(
            [trainer(x, _model_for(x, network, model), *batch) for x in everyone], expected
        )

    group, title = f"training step in {precision.name}", f"{name}, batch {network.training_batch}"
    settings = partial(_settings, precision, options)
    return Case(group, title, prepare, precision.step_tolerance, None, settings)
