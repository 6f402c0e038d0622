"""ResNet as transformers builds it: with any widths, and with other names than timm's."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from wingrad import nn
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.models.pretrained import Tuning
from wingrad.models.transformers.architecture import ACTIVATIONS, Activation, Architecture


@dataclass(frozen=True)
class ResNet(Architecture):
    takes = "photos"
    classifier_class = "ResNetForImageClassification"
    prefix = "resnet"
    head = "classifier.1"

    embedding_size: int = 64
    hidden_sizes: Sequence[int] = (256, 512, 1024, 2048)
    depths: Sequence[int] = (3, 4, 6, 3)
    layer_type: str = "bottleneck"
    hidden_act: Activation = "relu"
    downsample_in_first_stage: bool = False
    downsample_in_bottleneck: bool = False

    def __post_init__(self) -> None:
        if self.layer_type not in ("basic", "bottleneck"):
            raise ArgumentError(f"layer_type is basic or bottleneck, not {self.layer_type!r}")
        if len(self.depths) != len(self.hidden_sizes):
            raise ArgumentError("depths and hidden_sizes must each have a number for every stage")

    @property
    def tuning(self) -> Tuning:
        return Tuning()

    def backbone(self) -> nn.Module:
        """It maps images to their pooled features (batch, channels)."""
        channels = self.embedding_size
        stages: list[nn.Module] = []
        stem = _conv(3, channels, 7, 2, ACTIVATIONS[self.hidden_act]())
        for outputs, depth in zip(self.hidden_sizes, self.depths, strict=True):
            stride = 2 if stages or self.downsample_in_first_stage else 1
            first = ResidualBlock(self, channels, outputs, stride)
            rest = (ResidualBlock(self, outputs, outputs, 1) for _ in range(depth - 1))
            stages.append(_sequence(layers=nn.Sequential(first, *rest)))
            channels = outputs
        return _sequence(
            embedder=_sequence(embedder=stem, pooler=nn.MaxPool2d(3, stride=2, padding=1)),
            encoder=_sequence(stages=nn.Sequential(*stages)),
            pooler=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        )

    def classifier(self, num_classes: int) -> nn.Module:
        head = nn.Sequential(nn.Identity(), nn.Linear(self.hidden_sizes[-1], num_classes))
        return _sequence(resnet=self.backbone(), classifier=head)


class ResidualBlock(nn.Module):
    def __init__(self, config: ResNet, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        keeps_shape = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if keeps_shape else _conv(inputs, outputs, 1, stride)
        # Inside a block, transformers has ReLU whatever the config's activation is.
        if config.layer_type == "basic":
            convs = [_conv(inputs, outputs, 3, stride, nn.ReLU()), _conv(outputs, outputs, 3)]
        else:
            width = outputs // 4
            first, second = (stride, 1) if config.downsample_in_bottleneck else (1, stride)
            convs = [
                _conv(inputs, width, 1, first, nn.ReLU()),
                _conv(width, width, 3, second, nn.ReLU()),
                _conv(width, outputs, 1),
            ]
        self.layer = nn.Sequential(*convs)
        self.activation = ACTIVATIONS[config.hidden_act]()

    def forward(self, x: Tensor) -> Any:
        y = self.layer(x)
        y += self.shortcut(x)
        return self.activation(y)


def _conv(
    inputs: int, outputs: int, kernel: int, stride: int = 1, activation: nn.Module | None = None
) -> nn.Module:
    return _sequence(
        convolution=nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        normalization=nn.BatchNorm2d(outputs),
        activation=activation,
    )


def _sequence(**layers: nn.Module | None) -> nn.Sequential:
    return nn.Sequential(OrderedDict((name, x) for name, x in layers.items() if x is not None))
