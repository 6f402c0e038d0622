"""VGG, with torchvision's parameter names."""

from collections.abc import Sequence
from functools import partial

from wingrad import nn
from wingrad.core.tensor import Tensor

_WIDTHS = (64, 128, 256, 512, 512)


class VGG(nn.Module):
    """Maps images (batch, 3, height, width) to logits (batch, num_classes).

    `layers` counts the 3x3 convolutions of each of the five stages.
    """

    def __init__(
        self, layers: Sequence[int], num_classes: int = 1000, dropout: float = 0.5
    ) -> None:
        super().__init__()
        features: list[nn.Module] = []
        channels = 3
        for width, depth in zip(_WIDTHS, layers, strict=True):
            for _ in range(depth):
                conv = nn.Conv2d(channels, width, 3, padding=1)
                nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
                features += [conv, nn.ReLU()]
                channels = width
            features.append(nn.MaxPool2d(2))
        self.features = nn.Sequential(*features)
        self.avgpool = nn.AdaptiveAvgPool2d(7)
        self.classifier = nn.Sequential(
            *(nn.Linear(channels * 7 * 7, 4096), nn.ReLU(), nn.Dropout(dropout)),
            *(nn.Linear(4096, 4096), nn.ReLU(), nn.Dropout(dropout)),
            nn.Linear(4096, num_classes),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


vgg16 = partial(VGG, (2, 2, 3, 3, 3))
vgg16.__doc__ = "An untrained `VGG` of 13 convolutions and 3 linear layers: 138 million weights."
