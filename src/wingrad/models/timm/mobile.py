"""Networks of inverted residual blocks: EfficientNet, MobileNet and their kin."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from wingrad import nn
from wingrad.core.tensor import Tensor
from wingrad.models.timm.design import (
    ACTIVATIONS,
    Accepts,
    Design,
    head,
    is_positive,
    one_of,
    rounded,
)
from wingrad.nn import functional as F


class Block(NamedTuple):
    """A "separable" block is a depthwise convolution and a 1x1 one. An "inverted" one expands
    with another 1x1 before them, and a "fused" one does both first steps in one convolution."""

    kind: Literal["plain", "separable", "inverted", "fused"]
    kernel: int
    expansion: float
    channels: int
    stride: int = 1  # which only the first block of a stage takes
    se: bool = False  # squeeze-and-excite
    relu: bool = False  # in place of the network's activation
    shortcut: bool = True  # where it keeps the shape
    expands_outputs: bool = False  # `expansion` multiplies its own channels, not its input's


@dataclass(frozen=True)
class MobileDesign(Design):
    stages: Sequence[Sequence[Block]]
    stem: int
    features: int
    act_layer: str
    is_v3: bool = False  # MobileNetV3 pools before its last convolution, and has cheaper gates
    bn_eps: float = 1e-5
    pad_type: str = ""

    settable: ClassVar[Mapping[str, Accepts]] = {
        "act_layer": one_of(*ACTIVATIONS),
        "bn_eps": is_positive,
        "pad_type": one_of("", "same"),
    }

    @property
    def heads(self) -> tuple[str, ...]:
        return ("classifier",)

    @property
    def num_features(self) -> int:
        return self.features

    @property
    def implied(self) -> dict[str, object]:
        return {"output_stride": 32}

    def build(self) -> MobileNet:
        return MobileNet(self)

    def conv(
        self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1
    ) -> nn.Conv2d:
        if self.pad_type == "same" and stride > 1:
            return _HalvingConv(inputs, outputs, kernel, stride, groups=groups, bias=False)
        return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)

    def norm(self, channels: int) -> nn.BatchNorm2d:
        return nn.BatchNorm2d(channels, self.bn_eps)


class _HalvingConv(nn.Conv2d):
    """TensorFlow's SAME padding at a stride of 2: an even side gets one pixel less at its start."""

    def forward(self, input: Tensor) -> Tensor:
        reach = self.kernel_size[0] // 2
        top, left = (reach - 1 + side % 2 for side in input.shape[-2:])
        return super().forward(F.pad(input, (left, reach, top, reach)))


class _SqueezeExcite(nn.Module):
    def __init__(self, channels: int, squeezed: int, act: nn.Module, gate: nn.Module) -> None:
        super().__init__()
        self.conv_reduce = nn.Conv2d(channels, squeezed, 1)
        self.act = act
        self.conv_expand = nn.Conv2d(squeezed, channels, 1)
        self.gate = gate

    def forward(self, x: Tensor) -> Tensor:
        squeezed = self.act(self.conv_reduce(x.mean((2, 3), keepdim=True)))
        return x * self.gate(self.conv_expand(squeezed))


class MobileBlock(nn.Sequential):
    """Its layers in turn, beside a shortcut if they keep the shape."""

    def __init__(self, design: MobileDesign, block: Block, inputs: int) -> None:
        super().__init__()
        kind, kernel, expansion, outputs, stride, *_ = block
        self.has_shortcut = block.shortcut and stride == 1 and inputs == outputs
        act = ACTIVATIONS["relu" if block.relu else design.act_layer]
        wide = rounded((outputs if block.expands_outputs else inputs) * expansion)
        match kind:
            case "plain":
                convs = {"conv": design.conv(inputs, outputs, kernel, stride)}
            case "fused":
                convs = {"conv_exp": design.conv(inputs, wide, kernel, stride)}
            case "separable" | "inverted":
                convs = {"conv_pw": design.conv(inputs, wide)} if kind == "inverted" else {}
                convs["conv_dw"] = design.conv(wide, wide, kernel, stride, groups=wide)
        for number, (name, conv) in enumerate(convs.items(), 1):
            self.add_module(name, conv)
            self.add_module(f"bn{number}", design.norm(conv.out_channels))
            self.add_module(f"act{number}", act())
        if block.se and design.is_v3:
            self.se = _SqueezeExcite(wide, rounded(wide / 4), nn.ReLU(), nn.Hardsigmoid())
        elif block.se:
            self.se = _SqueezeExcite(wide, inputs // 4, act(), nn.Sigmoid())
        if kind != "plain":
            name = "conv_pw" if kind == "separable" else "conv_pwl"
            self.add_module(name, design.conv(wide, outputs))
            self.add_module(f"bn{len(convs) + 1}", design.norm(outputs))

    def forward(self, input: Tensor) -> Tensor:
        y: Tensor = super().forward(input)
        return y + input if self.has_shortcut else y


class MobileNet(nn.Module):
    """Maps images (batch, 3, height, width) to logits, or with no classes to features."""

    def __init__(self, design: MobileDesign) -> None:
        super().__init__()
        self.pools_first, channels = design.is_v3, design.stem
        self.conv_stem = design.conv(3, channels, 3, 2)
        self.bn1 = design.norm(channels)
        self.act = ACTIVATIONS[design.act_layer]()
        self.blocks = nn.Sequential()
        for stage in design.stages:
            blocks = nn.Sequential()
            for block in stage:
                blocks.append(MobileBlock(design, block, channels))
                channels = block.channels
            self.blocks.append(blocks)
        self.conv_head = nn.Conv2d(channels, design.features, 1, bias=design.is_v3)
        if not design.is_v3:
            self.bn2 = design.norm(design.features)
        self.classifier = head(design.features, design.num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(self.act(self.bn1(self.conv_stem(x))))
        if self.pools_first:
            x = self.act(self.conv_head(F.adaptive_avg_pool2d(x, 1)))
        else:
            x = F.adaptive_avg_pool2d(self.act(self.bn2(self.conv_head(x))), 1)
        return self.classifier(x.flatten(1))
