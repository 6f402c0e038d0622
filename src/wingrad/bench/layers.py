"""Single convolutions: the forward pass and the two gradients."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from wingrad.bench.frameworks import OURS, Framework, frameworks, random_array, to_array
from wingrad.bench.method import Case, Contender, Trial
from wingrad.bench.options import Options
from wingrad.core.op import Array
from wingrad.ops.convolution import Geometry


class Pass(StrEnum):
    FORWARD = "forward"
    DATA = "data gradient"
    WEIGHT = "weight gradient"


class Layer(NamedTuple):
    """A square convolution, padded by half its kernel."""

    batch: int
    side: int
    inputs: int
    outputs: int
    kernel: int = 3
    stride: int = 1
    groups: int = 1

    def __str__(self) -> str:
        kernel = f"{self.kernel}x{self.kernel}" + (f"/{self.stride}" if self.stride > 1 else "")
        outputs = f" to {self.outputs}" if self.outputs != self.inputs else ""
        kind = "depthwise " if self.groups > 1 else ""
        return f"{kind}{kernel} ({self.batch},{self.side},{self.inputs}){outputs}"

    @property
    def padding(self) -> int:
        return self.kernel // 2

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.batch, self.inputs, self.side, self.side

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return self.outputs, self.inputs // self.groups, self.kernel, self.kernel

    @property
    def output_shape(self) -> tuple[int, ...]:
        side = (self.side + 2 * self.padding - self.kernel) // self.stride + 1
        return self.batch, self.outputs, side, side

    @property
    def geometry(self) -> Geometry:
        return Geometry(
            (self.stride,) * 2, ((self.padding, self.padding),) * 2, (1, 1), self.groups
        )

    def arrays(self) -> list[Array]:
        """An input, a weight and the gradient of the output."""
        shapes = self.input_shape, self.weight_shape, self.output_shape
        return [random_array(*shape, seed=seed) for seed, shape in enumerate(shapes)]

    @property
    def flops(self) -> int:
        return 2 * prod(self.output_shape) * prod(self.weight_shape[1:])


_TRAINING_BATCH = 16
VGG_STAGES = ((224, 64), (112, 128), (56, 256), (28, 512), (14, 512))  # (side, channels)
RESNET_STAGES = ((56, 64), (28, 128), (14, 256), (7, 512))

LAYERS = {
    "3x3": [
        *(Layer(1, side, width, width) for side, width in VGG_STAGES + RESNET_STAGES),
        *(Layer(_TRAINING_BATCH, side, width, width) for side, width in RESNET_STAGES),
    ],
    "other": [
        layer
        for batch in (1, _TRAINING_BATCH)
        for layer in (
            Layer(batch, 224, 3, 64, kernel=7, stride=2),
            Layer(batch, 28, 128, 256, stride=2),
            Layer(batch, 56, 256, 64, kernel=1),
            Layer(batch, 7, 512, 2048, kernel=1),
            Layer(batch, 56, 144, 144, groups=144),
        )
    ],
}


def cases(options: Options) -> Iterator[Case]:
    for family, layers in LAYERS.items():
        for pass_ in Pass:
            for layer in layers:
                if pass_ is Pass.FORWARD or layer.batch == _TRAINING_BATCH:
                    yield case(family, layer, pass_, options)


def case(family: str, layer: Layer, pass_: Pass, options: Options) -> Case:
    prepare = partial(_prepare, layer, pass_, options)
    return Case(f"{family} {pass_}", str(layer), prepare, flops=layer.flops)


def _prepare(layer: Layer, pass_: Pass, options: Options) -> Trial:
    arrays = layer.arrays()
    contenders = [
        Contender(
            each.runtime, work_of(each, layer, pass_, arrays), setting=each.setting, read=to_array
        )
        for each in frameworks(options)
    ]
    # In float64 Wingrad runs its plain reference, which the check of PyTorch confirms in turn.
    exact = work_of(OURS, layer, pass_, [array.astype(np.float64) for array in arrays])
    return Trial(contenders, to_array(exact()), _algorithm(layer) if pass_ is Pass.FORWARD else "")


def work_of(
    framework: Framework, layer: Layer, pass_: Pass, arrays: list[Array]
) -> Callable[[], Any]:
    api = framework.api
    x, weight, output_gradient = map(framework.tensor, arrays)
    forward = partial(
        api.nn.functional.conv2d, x, weight, None, layer.stride, layer.padding, 1, layer.groups
    )
    if pass_ is Pass.FORWARD:
        return forward
    target = (x if pass_ is Pass.DATA else weight).requires_grad_()
    y = forward()
    return lambda: api.autograd.grad(y, target, output_gradient, retain_graph=True)[0]


def _algorithm(layer: Layer) -> str:
    from wingrad.backends.cpu.convolution import algorithm_for

    stride, padding, dilation, groups, *_ = layer.geometry
    return algorithm_for(layer.input_shape, layer.weight_shape, stride, padding, dilation, groups)
